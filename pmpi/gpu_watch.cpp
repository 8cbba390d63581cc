#include "pmpi/gpu_watch.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/environment.hpp"
#include "pmpi/functions.h"

namespace qpchain::pmpi {
namespace {

// CUDA, ROCm and Level Zero. Some programs bring a copy with a hash in its name.
constexpr std::array<std::string_view, 7> gpu_runtimes{
    "libcuda.",         "libcuda-",     "libcudart",      "libamdhip64",
    "libhsa-runtime64", "libze_loader", "libze_intel_gpu"};

bool library_is_gpu_aware() {
    // Open MPI's extensions, which MPICH has adopted.
    for (const char* name : {"MPIX_Query_cuda_support", "MPIX_Query_rocm_support",
                             "MPIX_Query_hip_support", "MPIX_Query_ze_support"}) {
        const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, name));
        if (query != nullptr && query() != 0) return true;
    }
    // MPICH's own takes a number for each of the three.
    const auto query =
        reinterpret_cast<int (*)(int, int*)>(dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support"));
    for (int kind = 0, is_supported = 0; query != nullptr && kind < 3; ++kind) {
        if (query(kind, &is_supported) == MPI_SUCCESS && is_supported != 0) return true;
    }
    // Open MPI 4.1 may have no answer, and still take GPU buffers through UCX's modules for them.
    // UCX loads those on a node with no GPU too.
    for (const auto& [name, driver] :
         {std::pair{"libuct_cuda.so.0", "/dev/nvidiactl"}, {"libuct_rocm.so.0", "/dev/kfd"}}) {
        void* module = access(driver, F_OK) == 0 ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
        if (module != nullptr) return dlclose(module) == 0;
    }
    // The switches of Cray MPICH, MVAPICH and Intel MPI.
    constexpr std::array switches{"MPICH_GPU_SUPPORT_ENABLED",
                                  "MV2_USE_CUDA",
                                  "MV2_USE_ROCM",
                                  "MVP_USE_CUDA",
                                  "MVP_ENABLE_GPU",
                                  "I_MPI_OFFLOAD"};
    return std::ranges::any_of(
        switches, [](const char* name) { return environment_variable(name).value_or("0") != "0"; });
}

bool is_gpu_runtime(std::string_view path) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    return std::ranges::any_of(gpu_runtimes,
                               [file](std::string_view name) { return file.starts_with(name); });
}

}  // namespace

GpuWatch::GpuWatch(bool buffers_are_on_host)
    : is_watching_(!buffers_are_on_host && library_is_gpu_aware()) {}

bool GpuWatch::look() {
    if (!is_watching_ || suspects_buffers()) return suspects_buffers();
    struct Search {
        unsigned long long loads_before;
        unsigned long long loads = 0;
        bool found = false;
    } search{loads_.load(std::memory_order_acquire)};
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t /*bytes*/, void* state) -> int {
            auto& search = *static_cast<Search*>(state);
            search.loads = library->dlpi_adds;
            if (search.loads == search.loads_before) return 1;
            search.found = is_gpu_runtime(library->dlpi_name);
            return search.found ? 1 : 0;
        },
        &search);
    if (search.found) has_runtime_.store(true, std::memory_order_relaxed);
    // Release and acquire: a thread that skips the search must see what this one has found.
    loads_.store(search.loads, std::memory_order_release);
    return suspects_buffers();
}

}  // namespace qpchain::pmpi

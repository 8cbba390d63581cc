// Programs with signal handlers, floating-point traps and tight limits: what runs on stock Open MPI
// must run here too.
#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "test/mpi/calls.hpp"
#include "test/mpi/harness.hpp"
#include "test/mpi/process.hpp"

namespace qpchain::mpi_test {
namespace {

// Connects every pair of ranks.
void exchange_with_all(int count = 1) {
    const int size = world_size();
    std::vector<int> sent(static_cast<std::size_t>(size) * count);
    std::vector<int> received(sent.size());
    for (std::size_t i = 0; i < sent.size(); ++i)
        sent[i] = world_rank() * size + static_cast<int>(i) / count;
    alltoall(sent.data(), count, MPI_INT, received.data(), count, MPI_INT, MPI_COMM_WORLD);
    int wrong = 0;
    for (std::size_t i = 0; i < sent.size(); ++i)
        wrong += received[i] != static_cast<int>(i) / count * size + world_rank();
    expect(wrong == 0, cat(wrong, " numbers are wrong after the alltoall"));
}

bool is_ucx_loaded() {
    return dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

const Case ucx_absent("ucx_absent", [] { expect(!is_ucx_loaded(), "UCX has been loaded"); });

// As a plugin of the program's might. UCX then patches munmap and its kin over Open MPI's patches.
const Case load_ucx("load_ucx", [] {
    require(!is_ucx_loaded(), "a process without UCX");
    require(dlopen("libucp.so.0", RTLD_NOW) != nullptr, "UCX");
});

using MachineCode = std::array<unsigned char, 16>;

MachineCode start_of_munmap() {
    MachineCode code{};
    std::memcpy(code.data(), dlsym(RTLD_NEXT, "munmap"), code.size());
    return code;
}

// Must be the first case of its job, which UCX joins in the middle of it.
const Case process_state("process_state", [] {
    require(!is_ucx_loaded(), "UCX to be loaded by the first collective");
    constexpr std::array signals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGHUP};
    const auto handler = +[](int) { std::abort(); };
    for (const int number : signals) std::signal(number, handler);
    static std::array<char, 64 * KiB> memory;
    stack_t stack{.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
    sigaltstack(&stack, nullptr);
    const MachineCode code = start_of_munmap();
    char** const environment = environ;
    const std::vector<std::string> listeners = threads_open_to(SIGUSR2);
    std::fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    const int traps = fegetexcept();

    exchange_with_all(100'000);

    expect(fegetexcept() == traps && std::fegetround() == FE_UPWARD,
           "the floating-point modes have changed");
    std::fesetenv(FE_DFL_ENV);
    for (const int number : signals)
        expect(std::signal(number, SIG_DFL) == handler,
               cat("the handler of signal ", number, " was replaced"));
    sigaltstack(nullptr, &stack);
    expect(stack.ss_sp == memory.data(), "the signal stack was replaced");
    expect(environ == environment && std::getenv("UCX_HANDLE_ERRORS") == nullptr,
           "the environment has changed");
    expect(access("/dev/infiniband", F_OK) == 0 || start_of_munmap() == code, "munmap was patched");
    expect(threads_open_to(SIGUSR2) == listeners, "other threads now take the program's signals");
});

void exchange_under_limit(int resource, rlim_t limit) {
    rlimit before{};
    getrlimit(resource, &before);
    const rlimit tight{limit, before.rlim_max};
    require(setrlimit(resource, &tight) == 0, "to lower a limit");
    exchange_with_all();
    setrlimit(resource, &before);
}

// The amounts are MiB, MiB and descriptors.
const Case spare_address_space("spare_address_space", 8, [](int spare) {
    exchange_under_limit(RLIMIT_AS, status_bytes("VmSize") + spare * MiB);
});
const Case spare_data("spare_data", 8, [](int spare) {
    exchange_under_limit(RLIMIT_DATA, status_bytes("VmData") + spare * MiB);
});
const Case spare_files("spare_files", 6, [](int spare) {
    exchange_under_limit(RLIMIT_NOFILE, open_descriptors() + spare);
});

// The MPI library touches its shared memory only as it needs it. After qpchain has connected every
// pair, all of that must still find room.
const Case room_for_the_library("room_for_the_library", [] {
    exchange_with_all(2000);
    meet();
    expect(populate_mpi_segments(), "the MPI library's segments no longer fit");
});

// Erroneous, but stock Open MPI ends quietly. The buffers outlive MPI_Finalize.
const Case never_waited("never_waited", [] {
    constexpr int count = 4'000'000;
    exchange_with_all(count / 16);
    static std::vector<int> sent(std::size_t{count} * world_size());
    static std::vector<int> received(sent.size());
    static std::vector<int> sums(count);
    static std::array<MPI_Request, 2> requests;
    MPI_Iallreduce(MPI_IN_PLACE, sums.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                   &requests[0]);
    MPI_Ialltoall(sent.data(), count, MPI_INT, received.data(), count, MPI_INT, MPI_COMM_WORLD,
                  &requests[1]);
});

// The last two are for jobs under memcheck, which reports a branch on bytes that it holds to be
// undefined. These really are, and must not taint the buffers that they pass through.
const Case undefined_data("undefined_data", [] {
    for (int bytes = 1024; bytes <= 1 << 20; bytes *= 4) {
        const auto buffer = std::make_unique_for_overwrite<char[]>(bytes);
        for (int turn = 0; turn < 20; ++turn)
            bcast(buffer.get(), bytes, MPI_CHAR, 1, MPI_COMM_WORLD);
    }
});

const Case defined_results("defined_results", [] {
    for (int bytes = 1024; bytes <= 1 << 20; bytes *= 4) {
        for (int root = 0; root < 2; ++root) {
            const auto buffer = std::make_unique_for_overwrite<char[]>(bytes);
            if (world_rank() == root) std::fill_n(buffer.get(), bytes, 7);
            bcast(buffer.get(), bytes, MPI_CHAR, root, MPI_COMM_WORLD);
            expect(std::count(buffer.get(), buffer.get() + bytes, 7) == bytes,
                   "the broadcast is wrong");
        }
        const int count = bytes / static_cast<int>(sizeof(int));
        const std::vector<int> ones(static_cast<std::size_t>(count) * world_size(), 1);
        const auto sums = std::make_unique_for_overwrite<int[]>(count);
        allreduce(ones.data(), sums.get(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        expect(std::count(sums.get(), sums.get() + count, world_size()) == count,
               "the sum is wrong");
        const auto blocks = std::make_unique_for_overwrite<int[]>(ones.size());
        alltoall(ones.data(), count, MPI_INT, blocks.get(), count, MPI_INT, MPI_COMM_WORLD);
        expect(std::equal(ones.begin(), ones.end(), blocks.get()), "the alltoall is wrong");
    }
});

}  // namespace
}  // namespace qpchain::mpi_test

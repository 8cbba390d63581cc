#include "transport/ucx/library.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <array>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::ucx {
namespace {

// UCX acts on these in its constructors, so only the environment can set them in time. Its memory
// hooks would hide Open MPI's, and are not safe to install while other threads run.
constexpr std::array load_settings{"UCX_HANDLE_ERRORS=none", "UCX_DEBUG_SIGNO=0",
                                   "UCX_MEM_MMAP_HOOK_MODE=none"};

// Puts load_settings in front of the environment. setenv could free the array while another thread
// is in getenv, so this swaps in a second array, and never frees it.
class LoadEnvironment {
public:
    LoadEnvironment() {
        static auto& variables = *new std::vector<char*>;
        variables.clear();
        for (const char* setting : load_settings) variables.push_back(const_cast<char*>(setting));
        for (char** next = original_; next != nullptr && *next != nullptr; ++next)
            variables.push_back(*next);
        variables.push_back(nullptr);
        environ = extended_ = variables.data();
    }
    LoadEnvironment(const LoadEnvironment&) = delete;
    LoadEnvironment& operator=(const LoadEnvironment&) = delete;
    // If someone has added a variable meanwhile, the C library has copied this array and may have
    // freed the original.
    ~LoadEnvironment() {
        if (environ == extended_) environ = original_;
    }

private:
    char** original_ = environ;
    char** extended_ = nullptr;
};

template <class Function>
void resolve(void* handle, const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    if (function == nullptr) throw Error(cat("UCX lacks ", name, "; qpchain needs 1.13 or later"));
}

void load_once() {
    const LoadEnvironment environment;
    void* const handle = dlopen("libucp.so.0", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (handle == nullptr) throw Error(cat("cannot load UCX: ", dlerror()));
#define QPCHAIN_RESOLVE(name) resolve(handle, #name, library.name);
    QPCHAIN_UCX_FUNCTIONS(QPCHAIN_RESOLVE)
#undef QPCHAIN_RESOLVE

    unsigned major = 0;
    unsigned minor = 0;
    unsigned release = 0;
    library.ucp_get_version(&major, &minor, &release);
    if (major == 1 && minor < 13)
        throw Error(cat("UCX is ", major, '.', minor, "; qpchain needs 1.13 or later"));
}

}  // namespace

void load_library() {
    // A failure is tried again by the next call.
    [[maybe_unused]] static const bool is_loaded = (load_once(), true);
}

}  // namespace qpchain::ucx

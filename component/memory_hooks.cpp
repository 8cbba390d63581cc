#include "component/memory_hooks.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <utility>

#include "component/glue.h"

namespace qpchain {
namespace {

// Open MPI keeps one entry for each hook function, so one function serves all the caches.
struct ReleaseSubscriber {
    std::atomic<MemoryWatcher::Callback> callback = nullptr;
    void* context = nullptr;
};
std::array<ReleaseSubscriber, 16> release_subscribers;
std::atomic<int> releases_running = 0;

// The operations are sequentially consistent: either unwatch sees this call running, or this call
// sees that the subscriber has gone.
void on_release(void* address, std::size_t length, void* /*unused*/, bool /*from_alloc*/) {
    ++releases_running;
    for (const ReleaseSubscriber& subscriber : release_subscribers) {
        if (const MemoryWatcher::Callback callback = subscriber.callback)
            callback(subscriber.context, address, length);
    }
    --releases_running;
}

bool has_release_subscribers() {
    return std::any_of(
        release_subscribers.begin(), release_subscribers.end(),
        [](const ReleaseSubscriber& subscriber) { return subscriber.callback != nullptr; });
}

// From ucm.h. Open MPI may have loaded UCX even if qpchain was built without it.
constexpr int ucm_unmapped = 1 << 17;
constexpr int ucm_patch_nothing = 1 << 24;
struct UcmUnmapped {
    void* address;
    std::size_t bytes;
};
using UcmHandler = void(int kind, const UcmUnmapped* event, void* argument);

void relay_release(int /*kind*/, const UcmUnmapped* event, void* /*argument*/) {
    // Some of Open MPI's hooks tell UCX in turn. This model needs no allocation, which matters
    // inside free().
    [[gnu::tls_model("initial-exec")]] static thread_local bool is_relaying = false;
    if (std::exchange(is_relaying, true)) return;
    qpchain_ompi_announce_release(event->address, event->bytes);
    is_relaying = false;
}

template <class Function>
Function* function_in(void* library, const char* name) {
    return reinterpret_cast<Function*>(dlsym(library, name));
}

// Grows with every library that the process loads.
std::uint64_t libraries_loaded() {
    std::uint64_t count = 0;
    const auto read_count = [](dl_phdr_info* first, std::size_t /*size*/, void* result) {
        *static_cast<std::uint64_t*>(result) = first->dlpi_adds;
        return 1;
    };
    dl_iterate_phdr(read_count, &count);
    return count;
}

}  // namespace

bool OmpiMemoryWatcher::watch(Callback callback, void* context) {
    for (ReleaseSubscriber& subscriber : release_subscribers) {
        if (subscriber.callback != nullptr) continue;
        if (!has_release_subscribers() && !qpchain_ompi_watch_memory(on_release)) return false;
        subscriber.context = context;
        subscriber.callback = callback;
        return true;
    }
    return false;
}

void OmpiMemoryWatcher::unwatch(void* context) {
    if (!has_release_subscribers()) return;
    for (ReleaseSubscriber& subscriber : release_subscribers) {
        if (subscriber.context == context) subscriber.callback = nullptr;
    }
    if (!has_release_subscribers()) qpchain_ompi_unwatch_memory(on_release);
    while (releases_running > 0) sched_yield();
}

void OmpiMemoryWatcher::catch_up() {
    const std::uint64_t loads = libraries_loaded();
    if (ucm_ != nullptr || std::exchange(loads_seen_, loads) == loads) return;
    ucm_ = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (ucm_ == nullptr) return;
    // It fails if UCX has been told to patch nothing, and then there is nothing to relay.
    function_in<int(int, int, UcmHandler*, void*)>(ucm_, "ucm_set_event_handler")(
        ucm_unmapped | ucm_patch_nothing, 0, relay_release, nullptr);
    // Any page may have gone unseen since UCX was loaded.
    on_release(nullptr, std::numeric_limits<std::ptrdiff_t>::max(), nullptr, false);
}

bool OmpiMemoryWatcher::serves_ucx() {
    catch_up();
    if (qpchain_ompi_memory_is_watched()) return true;
    // Open MPI's patches would hide those of a UCX that is here already, and without an RDMA device
    // there are no registrations to cache.
    return ucm_ == nullptr && access("/dev/infiniband", F_OK) == 0;
}

OmpiMemoryWatcher::~OmpiMemoryWatcher() {
    if (ucm_ == nullptr) return;
    function_in<void(int, UcmHandler*, void*)>(ucm_, "ucm_unset_event_handler")(
        ucm_unmapped, relay_release, nullptr);
    dlclose(ucm_);
}

}  // namespace qpchain

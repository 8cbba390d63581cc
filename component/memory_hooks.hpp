// How the process learns that pages have been released.
#pragma once

#include <cstdint>

#include "transport/memory_watcher.hpp"

namespace qpchain {

// Open MPI's release hooks, for the transports' registration caches.
//
// The ucx transport loads UCX with its memory hooks off. When Open MPI or the program loads it, UCX
// patches the C library, and its patches hide some or all of Open MPI's: at least the trimming of
// the heap. Every cache on those hooks would go stale, Open MPI's own included, so this relays to
// them the releases that UCX sees.
class OmpiMemoryWatcher final : public MemoryWatcher {
public:
    OmpiMemoryWatcher() { OmpiMemoryWatcher::catch_up(); }
    OmpiMemoryWatcher(const OmpiMemoryWatcher&) = delete;
    OmpiMemoryWatcher& operator=(const OmpiMemoryWatcher&) = delete;
    ~OmpiMemoryWatcher() override;

    bool watch(Callback callback, void* context) override;
    void unwatch(void* context) override;
    // If UCX has been loaded since the last call, starts the relay and reports all pages released.
    void catch_up() override;
    // Whether the ucx transport should be given this watcher.
    bool serves_ucx();

private:
    void* ucm_ = nullptr;
    std::uint64_t loads_seen_ = 0;
};

}  // namespace qpchain

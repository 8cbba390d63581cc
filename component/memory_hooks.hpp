// How the process learns that pages have been released.
#pragma once

#include "transport/memory_watcher.hpp"

namespace qpchain {

// Open MPI's release hooks, for the transports' registration caches.
class OmpiMemoryWatcher final : public MemoryWatcher {
public:
    bool watch(Callback callback, void* context) override;
    void unwatch(void* context) override;
};

// Passes the releases that UCX sees on to Open MPI's hooks, if UCX is in the process.
//
// Merely loading UCX patches the C library, and its patches hide some or all of Open MPI's: at
// least the trimming of the heap. Without the relay, every cache on those hooks would go stale,
// Open MPI's own included.
class UcxReleaseRelay {
public:
    UcxReleaseRelay();
    UcxReleaseRelay(const UcxReleaseRelay&) = delete;
    UcxReleaseRelay& operator=(const UcxReleaseRelay&) = delete;
    ~UcxReleaseRelay();

private:
    void* library_;
};

}  // namespace qpchain

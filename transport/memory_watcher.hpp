#pragma once

#include <cstddef>

namespace qpchain {

// Tells a registration cache when pages leave the address space. Without a watcher, or if it
// declines, nothing may be cached.
class MemoryWatcher {
public:
    // Runs on any thread, inside munmap and its kin, before the pages go. It must not allocate,
    // free, or take a lock that is held across either.
    using Callback = void (*)(void* context, const void* address, std::size_t bytes);

    virtual ~MemoryWatcher() = default;

    // False if releases cannot be seen in this process.
    virtual bool watch(Callback callback, void* context) = 0;
    // No call for `context` is running or will start once this returns.
    virtual void unwatch(void* context) = 0;
    // Call before trusting a cached registration: it reports releases that may have been missed.
    virtual void catch_up() {}
};

}  // namespace qpchain

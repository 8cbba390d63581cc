// Counts, and can fail, the product's allocations. It works in a program that links heap.cpp.
#pragma once

#include <cstdint>
#include <utility>

namespace qpchain::unit {

// Of one thread.
struct Heap {
    bool watched = false;
    std::uint64_t allocations = 0;  // while watched
    std::uint64_t fail_at = 0;      // the allocation that makes the count this throws
    std::int64_t live_bytes = 0;    // watched or not
    // True in code that cannot use a HeapScope.
    bool (*is_exempt)() = nullptr;
};

inline thread_local Heap heap;

// The harness watches when it calls the product, and stops when the product calls back.
class HeapScope {
public:
    explicit HeapScope(bool watched) : saved_(std::exchange(heap.watched, watched)) {}
    HeapScope(const HeapScope&) = delete;
    HeapScope& operator=(const HeapScope&) = delete;
    ~HeapScope() { heap.watched = saved_; }

private:
    bool saved_;
};

}  // namespace qpchain::unit

#include "test/unit/harness/heap.hpp"

#include <malloc.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

using qpchain::unit::heap;

bool heap_is_exempt() {
    return heap.is_exempt != nullptr && heap.is_exempt();
}

void* take_from_heap(std::size_t bytes, std::size_t alignment) {
    const bool exempt = heap_is_exempt();
    if (heap.watched && !exempt && ++heap.allocations == heap.fail_at) throw std::bad_alloc();
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes) != 0)
        throw std::bad_alloc();
    if (!exempt) heap.live_bytes += static_cast<std::int64_t>(malloc_usable_size(memory));
    return memory;
}

void return_to_heap(void* memory) {
    if (!heap_is_exempt()) heap.live_bytes -= static_cast<std::int64_t>(malloc_usable_size(memory));
    std::free(memory);
}

}  // namespace

void* operator new(std::size_t bytes) {
    return take_from_heap(bytes, 1);
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
    return take_from_heap(bytes, static_cast<std::size_t>(alignment));
}

// A sanitizer's own version would not go through the one above.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
    const qpchain::unit::HeapScope unwatched(false);
    return take_from_heap(bytes, 1);
}

void operator delete(void* memory) noexcept {
    return_to_heap(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
    return_to_heap(memory);
}

void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
    return_to_heap(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
    return_to_heap(memory);
}

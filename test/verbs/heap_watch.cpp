#include "test/verbs/heap_watch.hpp"

#include <cstdlib>
#include <new>

#include "test/device-model/device_model.hpp"

qpchain::verbs_test::HeapWatch& qpchain::verbs_test::heap_watch() {
    thread_local HeapWatch watch;
    return watch;
}

void* operator new(std::size_t bytes) {
    const bool watched = !qpchain::device_model::inside_call();
    auto& watch = qpchain::verbs_test::heap_watch();
    if (watched && ++watch.allocations == watch.fail_at) throw std::bad_alloc();
    void* memory = std::malloc(bytes == 0 ? 1 : bytes);
    if (memory == nullptr) throw std::bad_alloc();
    watch.live += watched ? 1 : 0;
    return memory;
}

// Where this is inlined, GCC takes the free for a mismatch with operator new.
[[gnu::noinline]] void operator delete(void* memory) noexcept {
    if (memory != nullptr && !qpchain::device_model::inside_call()) {
        --qpchain::verbs_test::heap_watch().live;
    }
    std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
    operator delete(memory);
}

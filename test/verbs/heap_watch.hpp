// Counts, and can fail, this thread's calls of operator new outside the device model.
#pragma once

#include <cstdint>

namespace qpchain::verbs_test {

struct HeapWatch {
    std::uint64_t allocations = 0;
    std::uint64_t fail_at = 0;  // the allocation that makes the count this throws
    std::int64_t live = 0;
};

HeapWatch& heap_watch();

}  // namespace qpchain::verbs_test

// Who last wrote each byte of a chain's buffers, and who has read it since.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory_resource>
#include <vector>

#include "chain/builder/region.hpp"

namespace qpchain {

class AccessHistory {
public:
    // Notes an access, and appends to `earlier` the tasks that it must follow: by a fragment edge
    // those that touched exactly the same range, and by a whole edge the others.
    void record(TaskId task, const Region& region, bool writes, std::vector<Dependency>& earlier);

private:
    static constexpr std::uint32_t none = UINT32_MAX;

    struct Access {
        std::uint64_t offset;
        std::uint64_t bytes;
        TaskId task;
        std::uint32_t next;
    };
    // Two lists in `accesses_`. They only grow at the head, so both halves of a segment that is
    // cut can keep the same tail.
    struct Segment {
        std::uint32_t writer = none;
        std::uint32_t readers = none;
    };
    // By first byte; each segment reaches to the next.
    using Segments = std::pmr::map<std::uint64_t, Segment>;

    static Segments::iterator cut(Segments& segments, std::uint64_t offset);

    std::pmr::monotonic_buffer_resource memory_;
    std::array<Segments, buffer_count> buffers_{Segments(&memory_), Segments(&memory_),
                                                Segments(&memory_)};
    std::vector<Access> accesses_;
};

}  // namespace qpchain

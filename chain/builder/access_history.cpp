#include "chain/builder/access_history.hpp"

#include <iterator>

namespace qpchain {

AccessHistory::Segments::iterator AccessHistory::cut(Segments& segments, std::uint64_t offset) {
    const auto next = segments.upper_bound(offset);
    return segments.try_emplace(next, offset,
                                next == segments.begin() ? Segment{} : std::prev(next)->second);
}

void AccessHistory::record(TaskId task, const Region& region, bool writes,
                           std::vector<Dependency>& earlier) {
    // Nothing writes the send buffer, so its readers follow nobody.
    if (region.buffer == Buffer::send) return;

    const auto push = [&](std::uint32_t list) {
        accesses_.push_back({region.offset, region.bytes, task, list});
        return static_cast<std::uint32_t>(accesses_.size() - 1);
    };
    const auto follow = [&](std::uint32_t list) {
        for (; list != none; list = accesses_[list].next) {
            const Access& access = accesses_[list];
            const bool same = access.offset == region.offset && access.bytes == region.bytes;
            if (access.task != task) {
                earlier.push_back({access.task, same ? Edge::fragment : Edge::whole});
            }
        }
    };

    Segments& segments = buffers_[static_cast<std::size_t>(region.buffer)];
    const auto first = cut(segments, region.offset);
    const auto last = cut(segments, region.end());
    for (auto at = first; at != last; ++at) {
        Segment& segment = at->second;
        // The readers already follow the writer.
        follow(writes && segment.readers != none ? segment.readers : segment.writer);
        if (!writes) segment.readers = push(segment.readers);
    }
    if (writes) {
        segments.erase(std::next(first), last);
        first->second = {push(none), none};
    }
}

}  // namespace qpchain

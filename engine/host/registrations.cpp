#include "engine/host/registrations.hpp"

#include <algorithm>
#include <tuple>

namespace qpchain {
namespace {

bool lies_before(const Place& a, const Place& b) {
    return std::tie(a.buffer, a.offset) < std::tie(b.buffer, b.offset);
}

}  // namespace

Extents::Extents(const Chain& chain) {
    constexpr std::uint64_t page = 4 * KiB;
    std::vector<Extent> ranges;
    for (const Task& task : chain.tasks) {
        if (task.bytes == 0 || task.kind >= TaskKind::bundle) continue;
        const bool stores = task.kind == TaskKind::wait && task.combine == Combine::store;
        if (!stores) ranges.push_back({task.source, task.bytes});
        if (task.kind != TaskKind::send) ranges.push_back({task.target, task.bytes, stores});
    }
    std::sort(ranges.begin(), ranges.end(),
              [](const Extent& a, const Extent& b) { return lies_before(a.start, b.start); });
    for (const Extent& range : ranges) {
        if (extents_.empty() || extents_.back().start.buffer != range.start.buffer ||
            range.start.offset >= extents_.back().start.offset + extents_.back().bytes + page) {
            extents_.push_back(range);
        }
        Extent& last = extents_.back();
        last.bytes = std::max(last.bytes, range.start.offset + range.bytes - last.start.offset);
        last.is_stored_to = last.is_stored_to || range.is_stored_to;
    }
}

std::size_t Extents::index_of(const Place& place) const {
    const auto after =
        std::partition_point(extents_.begin(), extents_.end(),
                             [&](const Extent& each) { return !lies_before(place, each.start); });
    return static_cast<std::size_t>(after - extents_.begin()) - 1;
}

MemoryHandle Registrations::find_or_add(Transport& transport, const Extents& extents,
                                        std::size_t index, std::byte* start, Access access) {
    if (by_extent_.size() < extents.size()) by_extent_.resize(extents.size());
    is_empty_ = false;
    const auto with_access = [&](Access wanted) {
        std::vector<Entry>& entries = by_extent_[index];
        for (const Entry& entry : entries) {
            if (entry.transport == &transport && entry.access == wanted) return entry.handle;
        }
        entries.push_back(
            {&transport, wanted, transport.register_memory({start, extents[index].bytes}, wanted)});
        return entries.back().handle;
    };
    if (access == Access::local_read && extents[index].is_stored_to) {
        MemoryHandle target = with_access(Access::remote_write);
        if (target && target->serves_as_source()) return target;
    }
    return with_access(access);
}

}  // namespace qpchain

#pragma once

#include <cstdint>

#include "chain/chain.hpp"

namespace qpchain {

// A run of bytes in one of a chain's buffers.
struct Region {
    Buffer buffer = Buffer::send;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;

    Place place() const { return {buffer, offset}; }
    std::uint64_t end() const { return offset + bytes; }
    Region part(std::uint64_t skip, std::uint64_t length) const {
        return {buffer, offset + skip, length};
    }
    bool overlaps(const Region& other) const {
        return buffer == other.buffer && bytes != 0 && other.bytes != 0 && offset < other.end() &&
               other.offset < end();
    }

    bool operator==(const Region&) const = default;
};

// Calls visit(region, writes) for all that a task touches, reads first.
template <class Visit>
void for_each_access(const Chain& chain, const Task& task, Visit visit) {
    if (task.bytes == 0) return;
    const auto at = [&task](Place place) { return Region{place.buffer, place.offset, task.bytes}; };
    const bool stores = task.kind == TaskKind::wait && task.combine == Combine::store;
    if (!stores && task.kind != TaskKind::bundle) visit(at(task.source), false);
    if (task.kind == TaskKind::reduce) visit(at(task.operand), false);
    for (const auto& [rank, place, bytes] : chain.parcels_of(task)) {
        if (bytes <= chain.longest_parcel)
            visit(Region{place.buffer, place.offset, bytes}, task.kind == TaskKind::unbundle);
    }
    if (task.kind != TaskKind::send && task.kind != TaskKind::unbundle)
        visit(at(task.target), true);
}

}  // namespace qpchain

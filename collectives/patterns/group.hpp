// The ranks that play one pattern together, and ways to cut ranks and vectors into parts.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "collectives/call.hpp"

namespace qpchain::patterns {

// Consecutive members of a group, or consecutive pieces of a vector.
struct Span {
    Rank first = 0;
    Rank count = 0;

    Rank end() const { return first + count; }
    bool contains(Rank index) const { return index >= first && index < end(); }
};

// Members are numbered from 0, and `me` is this rank's number. A group lists nobody: it computes
// a member's rank on demand, so that a chain with few tasks is cheap to build in a large job.
struct Group {
    Rank size = 1;
    Rank me = 0;
    std::function<Rank(Rank)> rank_of;

    Rank operator[](Rank member) const { return rank_of(member); }
    // The number of the member `distance` places on, around the ring.
    Rank around(std::int64_t distance) const {
        return static_cast<Rank>(((me + distance) % size + size) % size);
    }
    Rank ahead(std::int64_t distance) const { return rank_of(around(distance)); }
    Rank behind(std::int64_t distance) const { return rank_of(around(-distance)); }

    Group part(Span span) const {
        return {span.count, me - span.first,
                [whole = rank_of, span](Rank member) { return whole(span.first + member); }};
    }
};

inline Group everyone(const Call& call) {
    return {call.size, call.rank, [](Rank member) { return member; }};
}

// `ranks` must outlive the group.
inline Group group_of(std::span<const Rank> ranks, Rank me) {
    return {static_cast<Rank>(ranks.size()), me,
            [ranks](Rank member) { return ranks[static_cast<std::size_t>(member)]; }};
}

inline Rank power_of_two_within(Rank size) {
    return static_cast<Rank>(std::bit_floor(static_cast<std::uint32_t>(size)));
}

// `total` things in `parts` runs whose lengths differ by at most one, the longer ones first.
template <class Count>
struct EvenSplit {
    Count total;
    Count parts;

    Count start(Count part) const { return part * (total / parts) + std::min(part, total % parts); }
};

struct Subgroups : EvenSplit<Rank> {
    Span operator[](Rank subgroup) const {
        return {start(subgroup), start(subgroup + 1) - start(subgroup)};
    }
    Rank holding(Rank member) const {
        const Rank shorter = total / parts;
        const Rank longer_ones = total % parts;
        return member < start(longer_ones) ? member / (shorter + 1)
                                           : (member - longer_ones) / shorter;
    }
};

}  // namespace qpchain::patterns

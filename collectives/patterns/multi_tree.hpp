// Several trees over one group, each for an equal part of a message. The root has one child in
// each, and no other member has children in more than one. So every member receives the message
// once, and sends about as much. One tree is a chain; with a tree for each other member, the root
// scatters and the others pass their parts to each other.
#pragma once

#include <algorithm>

#include "collectives/patterns/tree.hpp"

namespace qpchain::patterns {

struct MultiTree {
    // `trees` is from 1 to members - 1, which must be at least 1.
    MultiTree(Rank members, Rank trees)
        : others(members - 1),
          inner(others / trees),
          arity(std::max(1, (others - 1 + inner - 1) / inner)) {}

    // Hops from the root to the farthest member.
    int depth() const {
        if (arity == 1) return others;
        int hops = 1;
        for (Rank position = others - 1; position > 0; position = (position - 1) / arity) ++hops;
        return hops;
    }

    // Each is a heap over the other members, whose first `inner` positions have the children.
    Tree tree(const Group& group, Rank root, Rank number) const {
        const auto rank_at = [&](std::int64_t position) {
            return group[static_cast<Rank>((root + 1 + (number * inner + position) % others) %
                                           group.size)];
        };
        if (group.me == root) return {no_rank, {}, {{rank_at(0), {}, false}}};
        const Rank index = (group.me + others - root) % group.size;
        const std::int64_t position = (index + others - number * inner) % others;
        Tree made{position == 0 ? group[root] : rank_at((position - 1) / arity), {}, {}};
        for (std::int64_t child = position * arity + 1;
             child <= (position + 1) * arity && child < others; ++child) {
            made.children.push_back({rank_at(child), {}, false});
        }
        return made;
    }

    Rank others;
    Rank inner;
    Rank arity;
};

}  // namespace qpchain::patterns

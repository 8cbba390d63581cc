// A tier stands between a group and a pattern that only some of it should play: the members form
// subgroups, each subgroup works up a tree to its head, the heads play, and the outcome comes back
// down.
#pragma once

#include "collectives/patterns/tree.hpp"
#include "collectives/topology.hpp"

namespace qpchain::patterns {

struct Tier {
    Tree up;
    Tree down;
    // One member a subgroup; `me` is this rank's subgroup, whether or not it is the head.
    Group heads;
    // The subgroup of the root, which is its head. Other subgroups are headed by their first
    // member.
    Rank root = 0;

    bool is_head() const { return up.is_root(); }
};

// Fits any group to a pattern that needs, say, a power of two.
Tier fold(const Group& group, Subgroups subgroups, Rank root = 0);

inline Subgroups power_of_two_subgroups(const Group& group) {
    return {{group.size, power_of_two_within(group.size)}};
}

inline Tier fold_to_power_of_two(const Group& group, Rank root = 0) {
    return fold(group, power_of_two_subgroups(group), root);
}

// The nodes are the subgroups, and their trees cross between domains once for each domain.
Tier by_node(const Call& call, Rank root = 0);

// A tree over the heads of the nodes, fit for a message of this length.
Tree tree_between_nodes(const Tier& nodes, std::uint64_t bytes);

// The ranks of this rank's node.
Group node_group(const Call& call);

// Reduces to the heads, where among_heads(partial) must leave the outcome in `result`, and hands
// that down.
template <class AmongHeads>
void allreduce_through(ChainBuilder& chain, const Tier& tier, Region input, Region result,
                       AmongHeads among_heads) {
    const Region partial = reduce_up(chain, tier.up, input, result);
    if (tier.is_head()) among_heads(partial);
    broadcast_down(chain, tier.down, result);
}

}  // namespace qpchain::patterns

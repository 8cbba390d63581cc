#include "collectives/patterns/tier.hpp"

#include "support/bytes.hpp"

namespace qpchain::patterns {
namespace {

// Readers of one shared copy. More would cost the writer more in notices and connections than a
// second copy costs.
constexpr Rank readers_in_domain = 32;
constexpr Rank readers_across_domains = 8;
// From here on, a tree is limited by the bandwidth of its widest member and not by its depth.
constexpr std::uint64_t binary_tree_bytes = 512 * KiB;

Tree tree_for(const Group& group, Rank root, std::uint64_t bytes) {
    return bytes < binary_tree_bytes ? knomial_tree(group, root, default_radix)
                                     : kary_tree(group, root, 2);
}

Tier one_subgroup(const Group& subgroup, Rank head, std::uint64_t bytes = 0) {
    return {tree_for(subgroup, head, bytes),
            kary_tree(subgroup, head, readers_in_domain),
            {1, 0, [rank = subgroup[head]](Rank) { return rank; }}};
}

}  // namespace

Tier fold(const Group& group, Subgroups subgroups, Rank root) {
    const Rank subgroup = subgroups.holding(group.me);
    const Rank root_subgroup = subgroups.holding(root);
    const Span members = subgroups[subgroup];
    Tier tier =
        one_subgroup(group.part(members), subgroup == root_subgroup ? root - members.first : 0);
    tier.heads = {subgroups.parts, subgroup, [group, subgroups, root, root_subgroup](Rank index) {
                      return group[index == root_subgroup ? root : subgroups.start(index)];
                  }};
    tier.root = root_subgroup;
    return tier;
}

Tree tree_between_nodes(const Tier& nodes, std::uint64_t bytes) {
    return tree_for(nodes.heads, nodes.root, bytes);
}

Group node_group(const Call& call) {
    if (!call.topology) return everyone(call);
    const Topology::Seat& seat = call.topology->seat(call.rank);
    return group_of(call.topology->node(seat.node).ranks, seat.index_in_node);
}

Tier by_node(const Call& call, Rank root) {
    if (!call.topology) return one_subgroup(everyone(call), root, call.bytes);
    const Topology& topology = *call.topology;
    const Rank root_node = topology.seat(root).node;
    const Topology::Seat& me = topology.seat(call.rank);
    const Topology::Node& node = topology.node(me.node);
    const Group heads{topology.node_count(), me.node, [&topology, root, root_node](Rank index) {
                          return index == root_node ? root : topology.node(index).ranks.front();
                      }};
    const Rank head = heads[me.node];
    const Topology::Seat& head_seat = topology.seat(head);

    Tier tier;
    if (call.commutative || node.domains_in_rank_order) {
        const Group domain =
            group_of(node.domains[static_cast<std::size_t>(me.domain)], me.index_in_domain);
        const Group domain_heads{
            static_cast<Rank>(node.domains.size()), me.domain, [&](Rank index) {
                return index == head_seat.domain
                           ? head
                           : node.domains[static_cast<std::size_t>(index)].front();
            }};
        tier = one_subgroup(domain, me.domain == head_seat.domain ? head_seat.index_in_domain : 0,
                            call.bytes);
        stack(tier.up, tree_for(domain_heads, head_seat.domain, call.bytes));
        stack(tier.down, kary_tree(domain_heads, head_seat.domain, readers_across_domains));
    } else {
        // Going by domain would break rank order. Only this node's ranks need to know.
        tier = one_subgroup(node_group(call), head_seat.index_in_node, call.bytes);
    }
    tier.heads = heads;
    tier.root = root_node;
    return tier;
}

}  // namespace qpchain::patterns

// Allgather and allgatherv. Displacements are each rank's own business, so where messages begin
// and end never depends on them.
#include "collectives/builders/builders.hpp"
#include "collectives/patterns/allgathers.hpp"
#include "collectives/patterns/ring.hpp"
#include "collectives/patterns/tier.hpp"
#include "support/bytes.hpp"

namespace qpchain::builders {
namespace {

// Once the blocks of a node's consecutive ranks make messages this long, the heads of nodes use a
// ring and share blocks as they come.
constexpr std::uint64_t streamed_run_bytes = 16 * KiB;

Region gathered_block(const Call& call, Rank rank) {
    return in_receive(block_of(call, call.receive_blocks, rank));
}

Region own_block(const Call& call) {
    const Region place = gathered_block(call, call.rank);
    return call.in_place ? place : in_send({0, place.bytes});
}

// Runs a pattern that needs the blocks side by side: in the receive buffer if they lie so there.
template <class Pattern>
void allgather_packed(ChainBuilder& chain, const Call& call, Pattern pattern) {
    if (call.size <= 2) return allgather_ring(chain, call);  // the same messages, and no packing
    const Pieces pieces = pieces_of(call, call.receive_blocks);
    const std::uint64_t total = pieces.start(call.size);
    if (const auto offset = packed_offset(call.receive_blocks)) {
        return pattern(pieces, in_receive({*offset, total}));
    }
    const View packed = chain.scratch(total);
    pattern(pieces, packed);
    for (Rank rank = 0; rank < call.size; ++rank) {
        if (rank != call.rank || !call.in_place) {
            chain.copy(gathered_block(call, rank), packed[pieces[rank]]);
        }
    }
}

// Calls visit(ranks, index of the first in the node) for each run of consecutive ranks of a node.
template <class Visit>
void for_each_run(const Topology& topology, Rank node, Visit visit) {
    const Group ranks = group_of(topology.node(node).ranks, 0);
    if (topology.nodes_in_rank_order()) return visit(Span{ranks[0], ranks.size}, 0);
    for (Rank first = 0, end = 1; first < ranks.size; first = end++) {
        while (end < ranks.size && ranks[end] == ranks[end - 1] + 1) ++end;
        visit(Span{ranks[first], end - first}, first);
    }
}

// The heads gather the blocks node by node, put them in rank order if that differs, and share the
// result in one message.
void allgather_nodes_at_once(ChainBuilder& chain, const Call& call, const Tier& nodes) {
    const Topology& topology = *call.topology;
    const Pieces blocks = equal_pieces(call.bytes);
    const Pieces by_nodes{[&](Rank node) { return blocks.start(topology.ranks_before(node)); }};
    const Region result = in_receive(blocks[Span{0, call.size}]);
    const Group node = node_group(call);
    const Tree tree = knomial_tree(node, 0, default_radix);

    if (nodes.is_head()) {
        const bool in_order = topology.nodes_in_rank_order();
        const View all = in_order ? result : chain.scratch(result.bytes);
        const Region ours = all[by_nodes[nodes.heads.me]];
        gather_up(chain, tree, blocks, 0, own_block(call), ours);
        bruck_allgather(chain, nodes.heads, by_nodes, ours, all);
        for (Rank other = 0; !in_order && other < nodes.heads.size; ++other) {
            const View theirs = all[by_nodes[other]];
            for_each_run(topology, other, [&](Span ranks, Rank index) {
                chain.copy(in_receive(blocks[ranks]), theirs[blocks[Span{index, ranks.count}]]);
            });
        }
    } else {
        const Block subtree = blocks[tree.subtree];
        const View storage(chain.scratch(tree.children.empty() ? 0 : subtree.bytes),
                           subtree.offset);
        gather_up(chain, tree, blocks, node.me, own_block(call), storage);
    }
    broadcast_down(chain, nodes.down, result);
}

// The heads pass each node's blocks around a ring, and share them as they pass.
void allgather_nodes_streamed(ChainBuilder& chain, const Call& call, const Tier& nodes) {
    const Pieces blocks = equal_pieces(call.bytes);
    const Group node = node_group(call);
    if (nodes.is_head()) {
        chain.copy(gathered_block(call, call.rank), own_block(call));
        for (Rank i = 1; i < node.size; ++i) chain.wait(node[i], gathered_block(call, node[i]));
    } else {
        chain.send(node[0], own_block(call));
    }

    Ring ring(chain, nodes.heads);
    Throttle from_parent(Ring::active_steps);
    const auto for_each_region = [&](Rank steps_behind, auto visit) {
        for_each_run(*call.topology, nodes.heads.around(-steps_behind),
                     [&](Span ranks, Rank) { visit(in_receive(blocks[ranks])); });
    };
    for (Rank step = 0; step < nodes.heads.size; ++step) {
        for_each_region(step, [&](Region run) {
            if (nodes.is_head() && step > 0) ring.take(run);
            if (nodes.is_head() && step + 1 < nodes.heads.size) ring.pass_on(run);
            broadcast_down(chain, nodes.down, run, from_parent);
        });
    }
}

}  // namespace

void allgather_bruck(ChainBuilder& chain, const Call& call) {
    allgather_packed(chain, call, [&](const Pieces& pieces, View all) {
        bruck_allgather(chain, everyone(call), pieces, own_block(call), all);
    });
}

void allgather_recursive_doubling(ChainBuilder& chain, const Call& call) {
    allgather_packed(chain, call, [&](const Pieces& pieces, View all) {
        doubling_allgather(chain, everyone(call), pieces, own_block(call), all);
    });
}

void allgather_ring(ChainBuilder& chain, const Call& call) {
    Ring(chain, everyone(call)).allgather(own_block(call), [&call](Rank rank) {
        return gathered_block(call, rank);
    });
}

// Each rank writes its block once, for all others to read.
void allgather_direct(ChainBuilder& chain, const Call& call) {
    const Group group = everyone(call);
    std::vector<Rank> others;
    for (Rank i = 1; i < call.size; ++i) others.push_back(group.ahead(i));
    chain.multicast(others, own_block(call));
    chain.copy(gathered_block(call, call.rank), own_block(call));
    for (Rank i = 1; i < call.size; ++i) {
        chain.wait(group.behind(i), gathered_block(call, group.behind(i)));
    }
}

void allgather_hierarchical(ChainBuilder& chain, const Call& call) {
    if (!call.topology || call.size <= 2) return allgather_direct(chain, call);
    const Tier nodes = by_node(call);
    const Rank run = call.topology->nodes_in_rank_order() ? call.size / nodes.heads.size : 1;
    if (call.bytes * static_cast<std::uint64_t>(run) < streamed_run_bytes) {
        allgather_nodes_at_once(chain, call, nodes);
    } else {
        allgather_nodes_streamed(chain, call, nodes);
    }
}

}  // namespace qpchain::builders

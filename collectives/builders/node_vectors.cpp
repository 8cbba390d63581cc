// The node-aware algorithms for a barrier, and for calls with one vector: bcast, reduce, allreduce.
//
// `node_tree` brings a short vector to each node's head, and the heads meet in the fewest rounds.
// `node_slices` cuts a long one up, so that every core and every link has a share of the work.
#include "collectives/builders/builders.hpp"
#include "collectives/model/estimates.hpp"
#include "collectives/patterns/k_ing.hpp"
#include "collectives/patterns/multi_tree.hpp"
#include "collectives/patterns/node.hpp"

namespace qpchain::builders {
namespace {

Tree tree_of_heads(const Node& node, const Call& call, int rounds) {
    const Group heads = node.heads();
    return knomial_tree(heads, node.topology().seat(call.root).node,
                        std::max(2, radix_for(heads.size, rounds)));
}

// A vector as segments, each of which has a slice for each lane.
class Slicing {
public:
    Slicing(const Call& call, const Node& node, const Layout& layout)
        : node_(node),
          lanes_(layout.lanes),
          pieces_(even_pieces(call.bytes, call.element_bytes, layout.segments * layout.lanes)) {
        for (Rank lane = 0; lane < lanes_; ++lane) {
            if (owner(lane) == call.rank) own_lane = lane;
        }
    }

    Rank owner(Rank lane) const { return node_.lane_rank(node_.number(), lane, lanes_); }
    Block block(Rank segment, Rank lane) const { return pieces_[segment * lanes_ + lane]; }

    // Returns where this rank's slice is, if it has one.
    Region reduce(Node& node, Rank segment, View input, Region own_sum) const {
        std::vector<Slice> slices;
        slices.reserve(static_cast<std::size_t>(lanes_));
        for (Rank lane = 0; lane < lanes_; ++lane)
            slices.push_back({owner(lane), input[block(segment, lane)], own_sum});
        node.reduce_slices(slices);
        return own_lane ? slices[static_cast<std::size_t>(*own_lane)].sum : Region{};
    }

    std::optional<Rank> own_lane;

private:
    const Node& node_;
    Rank lanes_;
    Pieces pieces_;
};

// One lane's trees between the nodes. Its sends leave in the order of their segments, since the
// next node can use only the earliest.
class LaneTrees {
public:
    LaneTrees(ChainBuilder& chain, const Call& call, const Node& node, const Group& lane,
              Rank count)
        : chain_(chain), element_bytes_(call.element_bytes), sends_(2 * std::max(count, 4)) {
        for (Rank number = 0; number < count && lane.size > 1; ++number) {
            trees_.push_back(MultiTree(lane.size, count)
                                 .tree(lane, node.topology().seat(call.root).node, number));
        }
    }

    void broadcast(Region data) {
        for_each_tree(data.bytes, [&](const Tree& tree, Block piece) {
            if (!tree.is_root()) chain_.wait(tree.parent, View(data)[piece]);
            for (const Tree::Child& child : tree.children)
                chain_.send(child.rank, View(data)[piece], sends_);
        });
    }

    // The root gets the outcome in `sum`. Another rank's is not used.
    void reduce(Region input, Region sum) {
        if (trees_.empty()) return chain_.copy(sum, input);
        // A leaf's parts go first, since nothing holds them up.
        for (const bool leaves : {true, false}) {
            for_each_tree(input.bytes, [&](const Tree& tree, Block piece) {
                if (tree.children.empty() != leaves) return;
                Region partial = View(input)[piece];
                const Region target = tree.is_root() ? View(sum)[piece]
                                      : leaves       ? Region{}
                                                     : chain_.scratch(piece.bytes);
                for (const Tree::Child& child : tree.children) {
                    chain_.wait(child.rank, {target, partial, false});
                    partial = target;
                }
                if (!tree.is_root())
                    chain_.send(tree.parent, partial, leaves ? After(sends_) : After());
            });
        }
    }

private:
    template <class Visit>
    void for_each_tree(std::uint64_t bytes, const Visit& visit) const {
        const auto count = static_cast<Rank>(trees_.size());
        const Pieces pieces = even_pieces(bytes, element_bytes_, std::max(count, 1));
        for (Rank number = 0; number < count; ++number)
            visit(trees_[static_cast<std::size_t>(number)], pieces[number]);
    }

    ChainBuilder& chain_;
    std::uint64_t element_bytes_;
    Throttle sends_;
    std::vector<Tree> trees_;
};

// Each node reduces a part of the vector, and then gives it to the others.
void allreduce_in_parts(ChainBuilder& chain, const Call& call, const Group& lane, int rounds,
                        Region input, Region result) {
    const Pieces pieces = even_pieces(result.bytes, call.element_bytes, lane.size);
    const KIng k_ing(chain, lane, rounds);
    // What has been added to so far is in the result, and the rest still in the input.
    bool has_sum = false;
    const auto partial = [&](Span span) { return View(has_sum ? result : input)[pieces[span]]; };
    k_ing.reduce_scatter([&](Rank rank, Span span) { chain.send(rank, partial(span)); },
                         [&](Rank rank, Span span) {
                             chain.wait(rank, {View(result)[pieces[span]], partial(span), false});
                             has_sum = true;
                         });
    if (lane.size == 1) chain.copy(result, input);
    k_ing.allgather([&](Rank rank, Span span) { chain.send(rank, View(result)[pieces[span]]); },
                    [&](Rank rank, Span span) { chain.wait(rank, View(result)[pieces[span]]); });
}

}  // namespace

void barrier_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    const Group heads = node.heads();
    TaskId heard = node.signal_up(no_task);
    if (node.is_head())
        heard =
            KIng(chain, heads, estimates::barrier_node_tree(CostModel(call)).rounds).barrier(heard);
    node.signal_down(heard);
}

void bcast_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call, call.root);
    if (node.is_head()) {
        const int rounds = estimates::bcast_node_tree(CostModel(call)).rounds;
        broadcast_down(chain, tree_of_heads(node, call, rounds), result_of(call));
    }
    node.share(result_of(call));
}

void bcast_node_slices(ChainBuilder& chain, const Call& call) {
    const Layout layout = estimates::bcast_node_slices(CostModel(call));
    Node node(chain, call, call.root);
    LaneTrees trees(chain, call, node, node.heads(), node.is_head() ? layout.trees : 0);
    const Pieces segments = even_pieces(call.bytes, 1, layout.segments);
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const Region data = View(result_of(call))[segments[segment]];
        trees.broadcast(data);
        node.share(data);
    }
}

void reduce_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call, call.root);
    const Region result = call.rank == call.root ? result_of(call) : Region{};
    Region partial = node.reduce_up(reduce_input(call), result);
    if (!node.is_head()) return;
    const Tree tree =
        tree_of_heads(node, call, estimates::reduce_node_tree(CostModel(call)).rounds);
    const Region sum =
        tree.is_root() ? result : chain.scratch(tree.children.empty() ? 0 : call.bytes);
    partial = reduce_up(chain, tree, partial, sum);
    if (tree.is_root()) chain.copy(result, partial);
}

void reduce_node_slices(ChainBuilder& chain, const Call& call) {
    const Layout layout = estimates::reduce_node_slices(CostModel(call));
    Node node(chain, call, call.root);
    const Slicing slicing(call, node, layout);
    const Rank lane = slicing.own_lane.value_or(0);
    LaneTrees trees(chain, call, node, node.lane(lane, layout.lanes),
                    slicing.own_lane ? layout.trees : 0);
    const bool has_root = node.holds(call.root);

    std::vector<Region> sums;
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const Block own = slicing.block(segment, lane);
        const Region sum = call.rank == call.root
                               ? View(result_of(call))[own]
                               : chain.scratch(has_root && slicing.own_lane ? own.bytes : 0);
        const Region partial = slicing.reduce(node, segment, reduce_input(call), sum);
        if (slicing.own_lane) trees.reduce(partial, sum);
        sums.push_back(sum);
    }
    for (Rank segment = 0; has_root && segment < layout.segments; ++segment) {
        const Route route{node.take_labels(1)};
        if (lane > 0) chain.send(call.root, sums[static_cast<std::size_t>(segment)], route);
        for (Rank other = 1; call.rank == call.root && other < layout.lanes; ++other)
            chain.wait(slicing.owner(other), View(result_of(call))[slicing.block(segment, other)],
                       route);
    }
}

void allreduce_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    const Group heads = node.heads();
    const Region result = result_of(call);
    const Region partial = node.reduce_up(input_of(call), heads.size == 1 ? result : Region{});
    if (node.is_head()) {
        KIng(chain, heads, estimates::allreduce_node_tree(CostModel(call)).rounds)
            .allreduce(partial, result);
    }
    node.share(result);
}

void allreduce_node_slices(ChainBuilder& chain, const Call& call) {
    const Layout layout = estimates::allreduce_node_slices(CostModel(call));
    Node node(chain, call);
    const Slicing slicing(call, node, layout);
    const Rank lane = slicing.own_lane.value_or(0);
    const View result = result_of(call);
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const Region own = result[slicing.block(segment, lane)];
        const Region partial = slicing.reduce(node, segment, input_of(call), own);
        if (slicing.own_lane)
            allreduce_in_parts(chain, call, node.lane(lane, layout.lanes), layout.rounds, partial,
                               own);
    }
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const std::uint32_t label = node.take_labels(1);
        for (Rank i = 0; i < layout.lanes; ++i) {
            const Rank from = (lane + i) % layout.lanes;
            const Region slice = result[slicing.block(segment, from)];
            node.share_from(slicing.owner(from), slice, slice, label);
        }
    }
}

}  // namespace qpchain::builders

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

// A vector as segments, each of which has a slice for each lane. On a node with fewer ranks than
// lanes, a rank owns several.
class Slicing {
public:
    Slicing(const Call& call, const Node& node, const Layout& layout)
        : node_(node),
          lanes_(layout.lanes),
          pieces_(even_pieces(call.bytes, call.element_bytes, layout.segments * layout.lanes)) {
        for (Rank lane = 0; lane < lanes_; ++lane) {
            if (owner(lane) == call.rank) own_lanes.push_back(lane);
        }
    }

    Rank owner(Rank lane) const { return node_.lane_rank(node_.number(), lane, lanes_); }
    Block block(Rank segment, Rank lane) const { return pieces_[segment * lanes_ + lane]; }

    // Returns each lane's slice. place(block) is where this rank wants the sum of one that it owns.
    template <class Place>
    std::vector<Slice> reduce(Node& node, Rank segment, View input, const Place& place) const {
        std::vector<Slice> slices;
        slices.reserve(static_cast<std::size_t>(lanes_));
        for (Rank lane = 0; lane < lanes_; ++lane)
            slices.push_back({owner(lane), input[block(segment, lane)], {}});
        for (const Rank lane : own_lanes)
            slices[static_cast<std::size_t>(lane)].sum = place(block(segment, lane));
        node.reduce_slices(slices);
        return slices;
    }

    std::vector<Rank> own_lanes;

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
    const std::uint64_t piece_bytes = call.bytes / static_cast<std::uint64_t>(lane.size);
    const View sums = result;
    // What has been added to so far is in the result, and the rest still in the input.
    Span summed{0, 0};
    const auto partial = [&](Span span) {
        return View(summed.contains(span.first) ? result : input)[pieces[span]];
    };
    k_ing.reduce_scatter(
        call.network, piece_bytes,
        [&](Rank rank, Span span, TaskId after) { chain.send(rank, partial(span), after); },
        [&](Rank rank, Span span) {
            const Region local = partial(span);
            if (summed.count == 0) summed = span;
            chain.wait(rank, {sums[pieces[span]], local, false});
        });
    if (lane.size == 1) chain.copy(result, input);
    k_ing.allgather(
        call.network, piece_bytes,
        [&](Rank rank, Span span, TaskId after) { chain.send(rank, sums[pieces[span]], after); },
        [&](Rank rank, Span span) { chain.wait(rank, sums[pieces[span]]); });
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
    std::vector<LaneTrees> trees;
    trees.reserve(slicing.own_lanes.size());
    for (const Rank lane : slicing.own_lanes)
        trees.emplace_back(chain, call, node, node.lane(lane, layout.lanes), layout.trees);
    const bool has_root = node.holds(call.root);
    const View result = result_of(call);

    // For each segment, of each of this rank's lanes.
    std::vector<Region> sums;
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const std::size_t first = sums.size();
        const std::vector<Slice> slices =
            slicing.reduce(node, segment, reduce_input(call), [&](Block own) {
                return sums.emplace_back(
                    call.rank == call.root ? result[own] : chain.scratch(has_root ? own.bytes : 0));
            });
        for (std::size_t i = 0; i < trees.size(); ++i)
            trees[i].reduce(slices[static_cast<std::size_t>(slicing.own_lanes[i])].sum,
                            sums[first + i]);
    }
    auto sum = sums.begin();
    for (Rank segment = 0; has_root && segment < layout.segments; ++segment) {
        for (Rank lane = 0; lane < layout.lanes; ++lane) {
            const Route route{node.take_labels(1)};
            const Rank owner = slicing.owner(lane);
            if (owner == call.root) continue;
            if (owner == call.rank) chain.send(call.root, *sum++, route);
            if (call.rank == call.root)
                chain.wait(owner, result[slicing.block(segment, lane)], route);
        }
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
    const View result = result_of(call);
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const std::vector<Slice> slices =
            slicing.reduce(node, segment, input_of(call), [&](Block own) { return result[own]; });
        for (const Rank lane : slicing.own_lanes) {
            allreduce_in_parts(chain, call, node.lane(lane, layout.lanes), layout.rounds,
                               slices[static_cast<std::size_t>(lane)].sum,
                               result[slicing.block(segment, lane)]);
        }
    }
    const Rank first = slicing.own_lanes.empty() ? 0 : slicing.own_lanes.front();
    for (Rank segment = 0; segment < layout.segments; ++segment) {
        const std::uint32_t label = node.take_labels(static_cast<std::size_t>(layout.lanes));
        for (Rank i = 0; i < layout.lanes; ++i) {
            const Rank lane = (first + i) % layout.lanes;
            const Region slice = result[slicing.block(segment, lane)];
            node.share_from(slicing.owner(lane), slice, slice,
                            label + static_cast<std::uint32_t>(lane));
        }
    }
}

}  // namespace qpchain::builders

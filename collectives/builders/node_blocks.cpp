// The node-aware algorithms for calls with a block for each rank: gather, scatter, allgather and
// reduce_scatter. Between nodes, the blocks of a node travel as one message.
#include "collectives/builders/builders.hpp"
#include "collectives/model/estimates.hpp"
#include "collectives/patterns/k_ing.hpp"
#include "collectives/patterns/node.hpp"

namespace qpchain::builders {
namespace {

// All the ranks' blocks side by side, node after node. That is the caller's buffer if they lie so
// there, and otherwise scratch. Displacements are each rank's own business, so where messages begin
// and end never depends on them.
class NodeOrder {
public:
    NodeOrder(const Call& call, const Node& node, const std::vector<Block>& list, Buffer buffer)
        : call_(call), topology_(node.topology()), list_(list), buffer_(buffer) {
        starts_.reserve(list.size() + 1);
        if (!list.empty()) {
            starts_.push_back(0);
            for_each_rank([&](Rank rank) {
                starts_.push_back(starts_.back() + block_of(call, list, rank).bytes);
            });
        }
    }

    // Where all the blocks are to lie.
    Region storage(ChainBuilder& chain) const {
        const std::uint64_t total = start(call_.size);
        const auto offset = topology_.nodes_in_rank_order() ? packed_offset(list_) : std::nullopt;
        return offset ? Region{buffer_, *offset, total} : chain.scratch(total);
    }

    Block of_nodes(Span nodes) const {
        return between(topology_.ranks_before(nodes.first), topology_.ranks_before(nodes.end()));
    }
    Block of_ranks(Rank node, Span indexes) const {
        const Rank first = topology_.ranks_before(node);
        return between(first + indexes.first, first + indexes.end());
    }
    Block of_rank(Rank rank) const {
        const Topology::Seat& seat = topology_.seat(rank);
        return of_ranks(seat.node, {seat.index_in_node, 1});
    }
    std::uint64_t mean_of_a_node() const {
        return start(call_.size) / static_cast<std::uint64_t>(topology_.node_count());
    }
    Region in_buffer(Rank rank) const {
        const Block block = block_of(call_, list_, rank);
        return {buffer_, block.offset, block.bytes};
    }

    // Both do nothing unless the storage is scratch.
    void sort_into(ChainBuilder& chain, Region all) const {
        if (all.buffer != Buffer::scratch) return;
        for_each_rank([&](Rank rank) { chain.copy(View(all)[of_rank(rank)], in_buffer(rank)); });
    }
    void unsort_from(ChainBuilder& chain, Region all) const {
        if (all.buffer != Buffer::scratch) return;
        for_each_rank([&](Rank rank) {
            if (rank != call_.rank || !call_.in_place)
                chain.copy(in_buffer(rank), View(all)[of_rank(rank)]);
        });
    }

private:
    template <class Visit>
    void for_each_rank(const Visit& visit) const {
        for (Rank node = 0; node < topology_.node_count(); ++node) {
            for (const Rank rank : topology_.node(node).ranks) visit(rank);
        }
    }
    std::uint64_t start(Rank position) const {
        const auto index = static_cast<std::size_t>(position);
        return list_.empty() ? index * call_.bytes : starts_[index];
    }
    Block between(Rank first, Rank end) const { return {start(first), start(end) - start(first)}; }

    const Call& call_;
    const Topology& topology_;
    const std::vector<Block>& list_;
    Buffer buffer_;
    std::vector<std::uint64_t> starts_;
};

// A head's part in a gather or a scatter.
struct RootedTree {
    RootedTree(ChainBuilder& chain, const Call& call, const Node& node, const NodeOrder& order)
        : tree(knomial_tree(
              node.heads(), node.topology().seat(call.root).node,
              std::max(2, radix_for(node.heads().size,
                                    estimates::gather_node_tree(CostModel(call)).rounds)))),
          subtree(order.of_nodes(tree.subtree)),
          storage(!node.is_head()  ? Region{}
                  : tree.is_root() ? order.storage(chain)
                                   : chain.scratch(subtree.bytes),
                  subtree.offset) {}

    Tree tree;
    Block subtree;
    View storage;
};

Region own_input(const Call& call, const NodeOrder& order) {
    const Region place = order.in_buffer(call.rank);
    return call.in_place ? place : in_send({0, place.bytes});
}

void gather_in_node(Node& node, const NodeOrder& order, Region own, const View& storage) {
    node.gather_packed(own, node.is_head() ? storage[order.of_nodes({node.number(), 1})] : Region{},
                       [&](Rank index) {
                           return order.of_ranks(node.number(), {0, index}).bytes;
                       });
}

// The input of a reduce_scatter, node after node.
Region sorted_input(ChainBuilder& chain, const NodeOrder& order) {
    const Region all = order.storage(chain);
    order.sort_into(chain, all);
    return all;
}

Buffer input_buffer(const Call& call) {
    return call.in_place ? Buffer::receive : Buffer::send;
}

}  // namespace

void gather_node_direct(ChainBuilder& chain, const Call& call) {
    Node node(chain, call, call.root);
    if (call.collective == Collective::gather && node.size() == call.size)
        return gather_node_tree(chain, call);
    const Region own = in_send({0, call.bytes});
    if (!node.holds(call.root)) return chain.send(call.root, own);
    const auto place = [&](Rank rank) {
        return in_receive(block_of(call, call.receive_blocks, rank));
    };
    node.gather(call.in_place ? place(call.rank) : own,
                [&](Rank index) { return place(node.ranks()[static_cast<std::size_t>(index)]); });
    Throttle throttle(active_at_root);
    for (Rank rank = 0; call.rank == call.root && rank < call.size; ++rank) {
        if (!node.holds(rank)) chain.wait(rank, place(rank), throttle);
    }
}

void scatter_node_direct(ChainBuilder& chain, const Call& call) {
    Node node(chain, call, call.root);
    if (!node.holds(call.root)) return chain.wait(call.root, result_of(call));
    const auto block = [&](Rank rank) { return in_send(block_of(call, call.send_blocks, rank)); };
    Throttle throttle(active_at_root);
    for (Rank rank = 0; call.rank == call.root && rank < call.size; ++rank) {
        if (!node.holds(rank)) chain.send(rank, block(rank), throttle);
    }
    node.scatter(call.in_place ? Region{} : result_of(call),
                 [&](Rank index) { return block(node.ranks()[static_cast<std::size_t>(index)]); });
}

void gather_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call, call.root);
    const NodeOrder order(call, node, call.receive_blocks, Buffer::receive);
    const auto [tree, subtree, storage] = RootedTree(chain, call, node, order);
    const Region own = own_input(call, order);
    if (!tree.is_root() && subtree.bytes == own.bytes) return chain.send(tree.parent, own);
    gather_in_node(node, order, own, storage);
    if (!node.is_head()) return;
    for (const Tree::Child& child : tree.children)
        chain.wait(child.rank, storage[order.of_nodes(child.subtree)]);
    if (tree.is_root()) return order.unsort_from(chain, storage.region);
    chain.send(tree.parent, storage[subtree]);
}

void scatter_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call, call.root);
    const NodeOrder order(call, node, call.send_blocks, Buffer::send);
    const auto [tree, subtree, storage] = RootedTree(chain, call, node, order);
    if (!tree.is_root() && subtree.bytes == call.bytes)
        return chain.wait(tree.parent, result_of(call));
    if (node.is_head()) {
        if (tree.is_root()) order.sort_into(chain, storage.region);
        const Pieces by_node{[&order](Rank first) { return order.of_nodes({0, first}).bytes; }};
        scatter_down(chain, tree, by_node, storage);
    }
    node.scatter(call.in_place ? Region{} : result_of(call), [&, all = storage](Rank i) {
        return all[order.of_ranks(node.number(), {i, 1})];
    });
}

// The heads gather the blocks, and share them with one post.
void allgather_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    const NodeOrder order(call, node, call.receive_blocks, Buffer::receive);
    const View all = order.storage(chain);
    gather_in_node(node, order, own_input(call, order), all);
    if (const Group heads = node.heads(); node.is_head() && heads.size > 1) {
        KIng(chain, heads, estimates::allgather_node_tree(CostModel(call)).rounds)
            .allgather(
                call.network, order.mean_of_a_node(),
                [&](Rank rank, Span span, TaskId after) {
                    chain.send(rank, all[order.of_nodes(span)], after);
                },
                [&](Rank rank, Span span) { chain.wait(rank, all[order.of_nodes(span)]); });
    }
    node.share(all.region);
    order.unsort_from(chain, all.region);
}

// Each rank posts its block for its node, and a head posts each message as it arrives.
void allgather_node_slices(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    const NodeOrder order(call, node, call.receive_blocks, Buffer::receive);
    const View all = order.storage(chain);
    const Region own = own_input(call, order);
    const std::uint32_t label = node.take_labels(1);
    node.share_from(call.rank, own, {}, label);
    chain.copy(all[order.of_rank(call.rank)], own);
    for (Rank i = 1; i < node.size(); ++i)
        node.share_from(node.ahead(-i), {}, all[order.of_rank(node.ahead(-i))], label);

    if (const Group heads = node.heads(); heads.size > 1) {
        KIng(chain, heads, estimates::allgather_node_slices(CostModel(call)).rounds)
            .allgather(
                call.network, order.mean_of_a_node(),
                [&](Rank rank, Span span, TaskId after) {
                    if (node.is_head()) chain.send(rank, all[order.of_nodes(span)], after);
                },
                [&](Rank rank, Span span) {
                    const Region part = all[order.of_nodes(span)];
                    if (node.is_head()) chain.wait(rank, part);
                    node.share(part);
                });
    }
    order.unsort_from(chain, all.region);
}

// In place, the input fills the receive buffer, and the result goes to its front once that is free.
void reduce_scatter_node_tree(ChainBuilder& chain, const Call& call) {
    Node node(chain, call);
    const NodeOrder order(call, node, call.send_blocks, input_buffer(call));
    const View own_node = node.reduce_up(sorted_input(chain, order));
    // The nodes whose blocks have been added to, and where those are.
    Span summed{0, 0};
    View sum = Region{};
    const auto partial = [&](Rank there) { return summed.contains(there) ? sum : own_node; };
    if (const Group heads = node.heads(); node.is_head()) {
        KIng(chain, heads, estimates::reduce_scatter_node_tree(CostModel(call)).rounds)
            .reduce_scatter(
                call.network, order.mean_of_a_node(),
                [&](Rank rank, Span span, TaskId after) {
                    chain.send(rank, partial(span.first)[order.of_nodes(span)], after);
                },
                [&](Rank rank, Span span) {
                    const Block part = order.of_nodes(span);
                    const Region local = partial(span.first)[part];
                    if (summed.count == 0) {
                        summed = span;
                        sum = View(chain.scratch(part.bytes), part.offset);
                    }
                    chain.wait(rank, {sum[part], local, false});
                });
    }
    node.scatter(in_receive({0, order.of_rank(call.rank).bytes}), [&](Rank index) {
        return partial(node.number())[order.of_ranks(node.number(), {index, 1})];
    });
}

// A lane is a run of each node's ranks. Its first rank reduces the blocks for that run of every
// node, first over its own node and then with the same lane of the others. On a node with fewer
// ranks than lanes, the last runs are empty, and the ranks take those lanes in turn.
void reduce_scatter_node_slices(ChainBuilder& chain, const Call& call) {
    const Layout layout = estimates::reduce_scatter_node_slices(CostModel(call));
    Node node(chain, call);
    const NodeOrder order(call, node, call.send_blocks, input_buffer(call));
    const View input = sorted_input(chain, order);
    const Rank nodes = node.topology().node_count();
    const auto run_of = [&](Rank there, Rank lane) {
        return Subgroups{{static_cast<Rank>(node.ranks_of(there).size()), layout.lanes}}[lane];
    };
    const auto owner_on = [&](Rank there, Rank lane) {
        const std::span<const Rank> ranks = node.ranks_of(there);
        const Span run = run_of(there, lane);
        return ranks[static_cast<std::size_t>(run.count > 0 ? run.first : lane) % ranks.size()];
    };
    const Rank lane = Subgroups{{node.size(), layout.lanes}}.holding(node.index());
    const Span run = run_of(node.number(), lane);
    const Region result = in_receive({0, order.of_rank(call.rank).bytes});
    const Region final_sum = run.count == 1 && !call.in_place ? result : Region{};

    std::vector<Slice> slices;
    for (Rank there = 0; there < nodes; ++there) {
        for (Rank each = 0; each < layout.lanes; ++each) {
            slices.push_back({owner_on(node.number(), each),
                              input[order.of_ranks(there, run_of(there, each))],
                              there == node.number() && each == lane ? final_sum : Region{}});
        }
    }
    node.reduce_slices(slices);
    const auto slice_for = [&](Rank there, Rank each) -> Slice& {
        return slices[static_cast<std::size_t>(std::int64_t{there} * layout.lanes + each)];
    };
    const std::uint32_t label = node.take_labels(node.ranks().size());
    const auto route_to = [label](Rank i) { return Route{label + static_cast<std::uint32_t>(i)}; };
    if (node.index() != run.first)
        return chain.wait(owner_on(node.number(), lane), result, route_to(node.index()));

    for (Rank each = 0; each < layout.lanes; ++each) {
        if (owner_on(node.number(), each) != call.rank) continue;
        const Group owners{nodes, node.number(), [&](Rank there) { return owner_on(there, each); }};
        KIng(chain, owners, layout.rounds)
            .reduce_scatter(
                call.network, order.mean_of_a_node(),
                [&](Rank rank, Span span, TaskId after) {
                    for (Rank there = span.first; there < span.end(); ++there)
                        chain.send(rank, slice_for(there, each).sum, after);
                },
                [&](Rank rank, Span span) {
                    for (Rank there = span.first; there < span.end(); ++there) {
                        Slice& slice = slice_for(there, each);
                        const Region partial = slice.sum;
                        if (partial == slice.input) {
                            slice.sum =
                                there == node.number() && each == lane && final_sum.bytes != 0
                                    ? final_sum
                                    : chain.scratch(partial.bytes);
                        }
                        chain.wait(rank, {slice.sum, partial, false});
                    }
                });
    }
    const View sums(slice_for(node.number(), lane).sum, order.of_ranks(node.number(), run).offset);
    for (Rank index = run.first + 1; index < run.end(); ++index) {
        chain.send(node.ranks()[static_cast<std::size_t>(index)],
                   sums[order.of_ranks(node.number(), {index, 1})], route_to(index));
    }
    chain.copy(result, sums[order.of_rank(call.rank)]);
}

}  // namespace qpchain::builders

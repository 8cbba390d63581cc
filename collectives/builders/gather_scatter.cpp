#include "collectives/builders/builders.hpp"
#include "collectives/patterns/tree.hpp"

namespace qpchain::builders {
namespace {

View scratch_for_subtree(ChainBuilder& chain, const Tree& tree, const Pieces& pieces) {
    const Block subtree = pieces[tree.subtree];
    return {chain.scratch(subtree.bytes), subtree.offset};
}

}  // namespace

void gather_linear(ChainBuilder& chain, const Call& call) {
    const Region own = in_send({0, call.bytes});
    if (call.rank != call.root) return chain.send(call.root, own);

    const Group group = everyone(call);
    const auto place = [&](Rank rank) {
        return in_receive(block_of(call, call.receive_blocks, rank));
    };
    if (!call.in_place) chain.copy(place(call.root), own);
    Throttle throttle(active_at_root);
    for (Rank i = 1; i < call.size; ++i)
        chain.wait(group.ahead(i), place(group.ahead(i)), throttle);
}

void gather_knomial(ChainBuilder& chain, const Call& call) {
    const Tree tree = knomial_tree(everyone(call), call.root, default_radix);
    const Pieces pieces = equal_pieces(call.bytes);
    Region own = in_send({0, call.bytes});
    View storage = in_receive(pieces[tree.subtree]);
    if (tree.is_root()) {
        if (call.in_place) own = storage[pieces[call.rank]];
    } else if (!tree.children.empty()) {
        storage = scratch_for_subtree(chain, tree, pieces);
    }
    gather_up(chain, tree, pieces, call.rank, own, storage);
}

void scatter_linear(ChainBuilder& chain, const Call& call) {
    if (call.rank != call.root) return chain.wait(call.root, result_of(call));

    const Group group = everyone(call);
    const auto block = [&](Rank rank) { return in_send(block_of(call, call.send_blocks, rank)); };
    Throttle throttle(active_at_root);
    for (Rank i = 1; i < call.size; ++i)
        chain.send(group.ahead(i), block(group.ahead(i)), throttle);
    if (!call.in_place) chain.copy(result_of(call), block(call.root));
}

void scatter_knomial(ChainBuilder& chain, const Call& call) {
    const Tree tree = knomial_tree(everyone(call), call.root, default_radix);
    const Pieces pieces = equal_pieces(call.bytes);
    View storage(result_of(call), pieces[call.rank].offset);
    if (tree.is_root()) {
        storage = in_send(pieces[tree.subtree]);
    } else if (!tree.children.empty()) {
        storage = scratch_for_subtree(chain, tree, pieces);
    }
    scatter_down(chain, tree, pieces, storage);
    if (!tree.is_root() || !call.in_place) chain.copy(result_of(call), storage[pieces[call.rank]]);
}

}  // namespace qpchain::builders

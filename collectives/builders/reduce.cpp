#include "collectives/builders/builders.hpp"
#include "collectives/patterns/butterfly.hpp"
#include "collectives/patterns/tier.hpp"

namespace qpchain::builders {
namespace {

// Only the root has a receive buffer, and only a rank with children needs another.
Region accumulator_for(ChainBuilder& chain, const Call& call, const Tree& tree) {
    if (call.rank == call.root) return result_of(call);
    return chain.scratch(tree.children.empty() ? 0 : call.bytes);
}

void reduce_along(ChainBuilder& chain, const Call& call, const Tree& tree) {
    const Region sum =
        reduce_up(chain, tree, reduce_input(call), accumulator_for(chain, call, tree));
    if (tree.is_root()) chain.copy(result_of(call), sum);
}

}  // namespace

void reduce_knomial(ChainBuilder& chain, const Call& call) {
    reduce_along(chain, call, knomial_tree(everyone(call), call.root, default_radix));
}

// The reproducible tree itself: pairs first, until a power of two is left.
void reduce_binomial(ChainBuilder& chain, const Call& call) {
    Tier tier = fold_to_power_of_two(everyone(call), call.root);
    stack(tier.up, knomial_tree(tier.heads, tier.root, 2));
    reduce_along(chain, call, tier.up);
}

void reduce_pipelined(ChainBuilder& chain, const Call& call) {
    reduce_along(chain, call, kary_tree(everyone(call), call.root, 2));
}

// Rabenseifner's algorithm: every rank reduces a piece, and the root gathers them.
void reduce_reduce_scatter_gather(ChainBuilder& chain, const Call& call) {
    if (call.size == 1) return reduce_binomial(chain, call);
    const Tier tier = fold_to_power_of_two(everyone(call), call.root);
    const Region accumulator = accumulator_for(chain, call, tier.up);
    const Region partial = reduce_up(chain, tier.up, reduce_input(call), accumulator);
    if (!tier.is_head()) return;

    const Pieces pieces = even_pieces(call.bytes, call.element_bytes, tier.heads.size);
    const View work =
        accumulator.bytes != 0 ? accumulator : scratch_for_halving(chain, tier.heads, pieces);
    reduce_by_halving(chain, tier.heads, pieces, partial, work);
    gather_halves(chain, tier.heads, pieces, work, tier.root);
}

void reduce_hierarchical(ChainBuilder& chain, const Call& call) {
    Tier nodes = by_node(call, call.root);
    stack(nodes.up, tree_between_nodes(nodes, call.bytes));
    reduce_along(chain, call, nodes.up);
}

}  // namespace qpchain::builders

#include "collectives/builders/builders.hpp"
#include "collectives/patterns/allgathers.hpp"
#include "collectives/patterns/tier.hpp"

namespace qpchain::builders {

void bcast_knomial(ChainBuilder& chain, const Call& call) {
    broadcast_down(chain, knomial_tree(everyone(call), call.root, default_radix), result_of(call));
}

void bcast_pipelined(ChainBuilder& chain, const Call& call) {
    broadcast_down(chain, kary_tree(everyone(call), call.root, 2), result_of(call));
}

// Van de Geijn's algorithm: scatter a piece to each rank, then allgather the pieces. The root
// takes no part in receiving them, since its buffer may be read-only.
void bcast_scatter_allgather(ChainBuilder& chain, const Call& call) {
    const Group group = everyone(call);
    const Pieces pieces = even_pieces(call.bytes, 1, call.size);
    const View message = result_of(call);
    scatter_down(chain, knomial_tree(group, call.root, 2), pieces, message);
    bruck_allgather(chain, group, pieces, message[pieces[call.rank]], message, call.root);
}

void bcast_hierarchical(ChainBuilder& chain, const Call& call) {
    Tier nodes = by_node(call, call.root);
    stack(nodes.down, tree_between_nodes(nodes, call.bytes));
    broadcast_down(chain, nodes.down, result_of(call));
}

}  // namespace qpchain::builders

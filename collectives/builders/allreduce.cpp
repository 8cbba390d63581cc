#include "collectives/builders/builders.hpp"
#include "collectives/patterns/butterfly.hpp"
#include "collectives/patterns/ring.hpp"
#include "collectives/patterns/tier.hpp"

namespace qpchain::builders {
namespace {

// Ranks of a node that read a stripe from one shared copy.
constexpr Rank stripe_sharers = 16;

// One round for each bit, each moving the whole vector.
void double_among(ChainBuilder& chain, const Group& group, Region input, Region result) {
    const Tier tier = fold_to_power_of_two(group);
    allreduce_through(chain, tier, input, result, [&](Region partial) {
        reduce_by_doubling(chain, tier.heads, partial, result);
    });
}

// Rabenseifner's algorithm: twice the rounds, but they move only twice the vector in all. Between
// the two phases each head holds one reduced piece; finish(piece, target) stores it.
template <class Finish>
void halve_and_regather(ChainBuilder& chain, const Tier& tier, Region input, Region result,
                        std::uint64_t element_bytes, Rank sharers, Finish finish) {
    allreduce_through(chain, tier, input, result, [&](Region partial) {
        const Group& heads = tier.heads;
        const Pieces pieces = even_pieces(result.bytes, element_bytes, heads.size);
        const Region mine = View(result)[pieces[pieces_kept(heads.size, heads.me, heads.size)]];
        finish(reduce_by_halving(chain, heads, pieces, partial, result), mine);
        allgather_halves(chain, heads, pieces, result, sharers);
    });
}

void halve_among(ChainBuilder& chain, const Group& group, Region input, Region result,
                 std::uint64_t element_bytes) {
    halve_and_regather(chain, fold_to_power_of_two(group), input, result, element_bytes, 1,
                       [&chain](Region piece, Region target) { chain.copy(target, piece); });
}

}  // namespace

void allreduce_recursive_doubling(ChainBuilder& chain, const Call& call) {
    double_among(chain, everyone(call), input_of(call), result_of(call));
}

void allreduce_reduce_scatter_allgather(ChainBuilder& chain, const Call& call) {
    halve_among(chain, everyone(call), input_of(call), result_of(call), call.element_bytes);
}

void allreduce_ring(ChainBuilder& chain, const Call& call) {
    const Pieces pieces = even_pieces(call.bytes, call.element_bytes, call.size);
    const auto input = [&](Rank piece) { return View(input_of(call))[pieces[piece]]; };
    const auto result = [&](Rank piece) { return View(result_of(call))[pieces[piece]]; };
    Ring ring(chain, everyone(call));
    ring.reduce_scatter(input, result);
    ring.allgather(result(call.rank), result);
}

// Each node reduces to its head, the heads double, and each shares the result with its node.
// Every task covers the whole vector, so all levels work on a long one at once.
void allreduce_hierarchical(ChainBuilder& chain, const Call& call) {
    const Tier nodes = by_node(call);
    const Region result = result_of(call);
    allreduce_through(chain, nodes, input_of(call), result,
                      [&](Region partial) { double_among(chain, nodes.heads, partial, result); });
}

// Each node halves the vector into as many stripes as the smallest node can staff. The ranks that
// hold the same stripe on all nodes then reduce it among themselves, so that every core reduces and
// a node's link carries the vector only twice, whatever the placement. The finished stripes are
// shared within the node.
void allreduce_hierarchical_lanes(ChainBuilder& chain, const Call& call) {
    const Topology* topology = call.topology.get();
    const Rank stripes = power_of_two_within(topology ? topology->smallest_node() : call.size);
    const Group node = node_group(call);
    const Tier tier = fold(node, {{node.size, stripes}});
    Group stripe = node.part({node.me, 1});
    if (topology) {
        stripe = {topology->node_count(), topology->seat(call.rank).node, [&](Rank index) {
                      const Group there = group_of(topology->node(index).ranks, 0);
                      return there[Subgroups{{there.size, stripes}}.start(tier.heads.me)];
                  }};
    }
    halve_and_regather(chain, tier, input_of(call), result_of(call), call.element_bytes,
                       stripe_sharers, [&](Region piece, Region target) {
                           halve_among(chain, stripe, piece, target, call.element_bytes);
                       });
}

}  // namespace qpchain::builders

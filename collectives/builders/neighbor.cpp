// The neighbourhood collectives. Between two ranks that are neighbours several times over, the
// n-th block sent meets the n-th expected. Nothing is throttled: a graph has no order of its
// edges that all ranks know, so waiting for one neighbour before another could deadlock.
#include "collectives/builders/builders.hpp"

namespace qpchain::builders {
namespace {

void wait_for_sources(ChainBuilder& chain, const Call& call) {
    for (std::size_t i = 0; i < call.sources.size(); ++i) {
        // In a periodic dimension of one or two ranks, both neighbours are the same rank, and the
        // block it sends first, downwards, is the one that comes from above.
        const std::size_t source = call.cartesian ? i ^ 1 : i;
        if (call.sources[source] == no_rank) continue;
        chain.wait(call.sources[source], in_receive(call.receive_blocks[source]));
    }
}

}  // namespace

void neighbor_allgather_direct(ChainBuilder& chain, const Call& call) {
    std::vector<Rank> readers = call.destinations;
    std::erase(readers, no_rank);
    chain.multicast(readers, in_send({0, call.bytes}));
    wait_for_sources(chain, call);
}

void neighbor_alltoall_direct(ChainBuilder& chain, const Call& call) {
    for (std::size_t i = 0; i < call.destinations.size(); ++i) {
        if (call.destinations[i] == no_rank) continue;
        chain.send(call.destinations[i], in_send(call.send_blocks[i]));
    }
    wait_for_sources(chain, call);
}

}  // namespace qpchain::builders

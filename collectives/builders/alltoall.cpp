#include "collectives/builders/builders.hpp"

namespace qpchain::builders {
namespace {

// Rounds of the pairwise exchange that are active at once. In place, each holds a window aside.
constexpr Rank active_rounds = 8;

}  // namespace

// In round r, the two ranks whose numbers add up to r (modulo the size) swap blocks. Since they
// swap with each other, the exchange works in place with no scratch.
void alltoall_pairwise(ChainBuilder& chain, const Call& call) {
    const auto partner = [&call](Rank round) {
        return round >= call.rank ? round - call.rank : round - call.rank + call.size;
    };
    Throttle sends(active_rounds);
    Throttle waits(active_rounds);
    const auto send_in = [&](Rank round) {
        if (round >= call.size || partner(round) == call.rank) return;
        chain.send(partner(round), outgoing_block(call, partner(round)), sends);
    };

    for (Rank round = 0; round < active_rounds; ++round) send_in(round);
    chain.copy(incoming_block(call, call.rank), outgoing_block(call, call.rank));
    for (Rank round = 0; round < call.size; ++round) {
        if (partner(round) != call.rank) {
            chain.wait_swapping(partner(round), incoming_block(call, partner(round)), waits);
        }
        send_in(round + active_rounds);
    }
}

// Bruck's algorithm: a block that must travel d ranks ahead makes a hop of 2^k for each bit k of
// d, and all that hop in one round travel as one message. Blocks stay where they land until their
// next hop, so each hop costs one copy.
void alltoall_bruck(ChainBuilder& chain, const Call& call) {
    if (call.size <= 3) return alltoall_pairwise(chain, call);  // no two blocks share a hop
    const Group group = everyone(call);
    const auto size = static_cast<std::size_t>(call.size);
    const Pieces blocks = equal_pieces(call.bytes);
    const View outgoing = chain.scratch(blocks.start(call.size / 2));

    std::vector<Region> travelling(size);  // by d
    for (std::size_t d = 0; d < size; ++d) {
        travelling[d] = outgoing_block(call, group.ahead(static_cast<Rank>(d)));
    }
    for (std::size_t hop = 1; hop < size; hop *= 2) {
        std::vector<std::size_t> hopping;
        for (std::size_t d = hop; d < size; d = (d + 1) | hop) hopping.push_back(d);
        const Block message = blocks[Span{0, static_cast<Rank>(hopping.size())}];
        const View landed = chain.scratch(message.bytes);
        Rank position = 0;
        for (const std::size_t d : hopping) {
            chain.copy(outgoing[blocks[position]], travelling[d]);
            travelling[d] = landed[blocks[position++]];
        }
        chain.send(group.ahead(static_cast<Rank>(hop)), outgoing[message]);
        chain.wait(group.behind(static_cast<Rank>(hop)), landed[message]);
    }
    for (std::size_t d = 0; d < size; ++d) {
        chain.copy(incoming_block(call, group.behind(static_cast<Rank>(d))), travelling[d]);
    }
}

}  // namespace qpchain::builders

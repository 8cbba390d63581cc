// Reduce_scatter and reduce_scatter_block. In place, the input fills the receive buffer and the
// result goes to its front; the rest of it is left alone.
#include <array>

#include "collectives/builders/builders.hpp"
#include "collectives/patterns/butterfly.hpp"
#include "collectives/patterns/ring.hpp"
#include "collectives/patterns/tier.hpp"

namespace qpchain::builders {
namespace {

struct Scattering {
    explicit Scattering(const Call& call)
        : pieces(pieces_of(call, call.send_blocks)),
          input{call.in_place ? Buffer::receive : Buffer::send, 0, pieces.start(call.size)},
          own_input(View(input)[pieces[call.rank]]),
          result(in_receive({0, own_input.bytes})) {}

    // A reduction may not write part of what it reads.
    bool can_reduce_into_result() const {
        return result == own_input || !result.overlaps(own_input);
    }

    Pieces pieces;
    Region input;
    Region own_input;
    Region result;
};

}  // namespace

// Halving from the lowest bit up keeps rank order, but leaves each head with the blocks of the
// subgroup whose number is its own reversed. One more message takes each block home.
void reduce_scatter_recursive_halving(ChainBuilder& chain, const Call& call) {
    const Scattering vector(call);
    const Group group = everyone(call);
    const Subgroups subgroups = power_of_two_subgroups(group);
    const Tier tier = fold(group, subgroups);
    const Group& heads = tier.heads;
    const Rank reversed = pieces_kept(heads.size, heads.me, heads.size).first;

    const bool paired = !tier.up.children.empty();
    const Region accumulator = chain.scratch(paired ? vector.input.bytes : 0);
    const Region partial = reduce_up(chain, tier.up, vector.input, accumulator);
    if (tier.is_head()) {
        const Pieces shares = vector.pieces.by_subgroup(subgroups);
        std::optional<Region> last;
        if (reversed == heads.me && !paired && vector.can_reduce_into_result())
            last = vector.result;
        View work = accumulator;
        if (!paired && (heads.size > 2 || !last)) work = scratch_for_halving(chain, heads, shares);

        const View reduced(reduce_by_halving(chain, heads, shares, partial, work, last),
                           shares.start(reversed));
        for (Rank rank = subgroups[reversed].first; rank < subgroups[reversed].end(); ++rank) {
            chain.send(rank, reduced[vector.pieces[rank]]);
        }
    }
    chain.wait(heads[reversed], vector.result);
}

void reduce_scatter_ring(ChainBuilder& chain, const Call& call) {
    const Scattering vector(call);
    std::uint64_t longest = 0;
    for (Rank rank = 0; rank < call.size; ++rank) {
        longest = std::max(longest, vector.pieces[rank].bytes);
    }

    // Partial sums take turns in two buffers: one is being passed on while the other fills.
    std::array<Region, 2> buffers{};
    std::size_t turn = 0;
    Region partial;
    Ring(chain, everyone(call))
        .reduce_scatter([&](Rank piece) { return View(vector.input)[vector.pieces[piece]]; },
                        [&](Rank piece) {
                            if (piece == call.rank && vector.can_reduce_into_result()) {
                                return partial = vector.result;
                            }
                            Region& buffer = buffers[turn++ % buffers.size()];
                            if (buffer.bytes == 0) buffer = chain.scratch(longest);
                            return partial = buffer.part(0, vector.pieces[piece].bytes);
                        });
    chain.copy(vector.result, partial);
}

}  // namespace qpchain::builders

// Patterns in which a power of two of members pair off by one bit of their numbers at a time.
//
// Reductions take the lowest bit first. That keeps rank order, follows the reproducible tree, and
// has the nearest ranks exchange the most bytes.
#pragma once

#include <optional>

#include "chain/builder/chain_builder.hpp"
#include "collectives/patterns/pieces.hpp"

namespace qpchain::patterns {

// Partners swap whole vectors, and both compute lower op upper.
void reduce_by_doubling(ChainBuilder& chain, const Group& group, Region input, Region result);

// The pieces that `member` is left with once it has halved with all partners nearer than
// `distance`. In the end that is one piece, whose number is the member's with the bits reversed.
Span pieces_kept(Rank size, Rank member, Rank distance);

// Partners give each other half of what they still hold, and reduce the half they keep into
// `work`; the last round goes into `last` if that is given. Returns where the reduced piece is.
Region reduce_by_halving(ChainBuilder& chain, const Group& group, const Pieces& pieces, View input,
                         View work, std::optional<Region> last = {});

// Retraces the halving, to bring the reduced pieces to all members. The last rounds, which carry
// the most, become one in which each of `sharers` (a power of two) neighbours multicasts its part.
void allgather_halves(ChainBuilder& chain, const Group& group, const Pieces& pieces, View work,
                      Rank sharers);
// Likewise, to one member.
void gather_halves(ChainBuilder& chain, const Group& group, const Pieces& pieces, View work,
                   Rank root);

// Scratch for the half that this member keeps in the first round, which holds all later ones.
View scratch_for_halving(ChainBuilder& chain, const Group& group, const Pieces& pieces);

}  // namespace qpchain::patterns

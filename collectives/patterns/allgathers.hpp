// Allgathers in a logarithmic number of rounds, for any number of members.
#pragma once

#include "chain/builder/chain_builder.hpp"
#include "collectives/patterns/pieces.hpp"

namespace qpchain::patterns {

// In both, member i brings piece i in `own`, which may be its place in `all`.

// Bruck's algorithm: holding the pieces of `distance` members from itself on, each member hands
// them to the one `distance` behind. Pieces go straight to their places: a run that wraps around
// the end travels as two messages, which saves the usual rotation. The member `sated`, if any,
// has all pieces already and receives nothing.
void bruck_allgather(ChainBuilder& chain, const Group& group, const Pieces& pieces, Region own,
                     View all, Rank sated = no_rank);

// Partners swap all that they hold. Members beyond a power of two pair up with one that plays.
void doubling_allgather(ChainBuilder& chain, const Group& group, const Pieces& pieces, Region own,
                        View all);

}  // namespace qpchain::patterns

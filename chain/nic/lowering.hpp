// Rewrites a chain so that its sends and waits only move bytes, which is all that a NIC can do.
#pragma once

#include "chain/nic/work_program.hpp"

namespace qpchain {

// A wait that combines becomes a wait and a reduce. A send whose source is later overwritten goes
// from a copy. With `slot_ranks`, so does every send, and every wait ends in its sender's slot.
// Edges that only pace a chain are dropped. Throws an Error if it has bundles, or does not fit the
// slots.
Chain lower(const Chain& chain, Rank self, std::optional<Rank> slot_ranks);

}  // namespace qpchain

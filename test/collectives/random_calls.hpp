// Seeded calls of every collective: all ranks' views of one call, consistent with each other.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/call.hpp"

namespace qpchain::testing {

// Draws the root, the counts, the layout of blocks, the placement, the neighbours and the flags.
std::vector<Call> random_calls(Collective collective, Rank size, std::uint64_t seed);

}  // namespace qpchain::testing

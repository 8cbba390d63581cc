// Seeded calls of every collective: all ranks' views of one call, consistent with each other.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/call.hpp"
#include "support/bytes.hpp"

namespace qpchain::testing {

struct CallSizes {
    std::vector<std::uint64_t> element_bytes{1, 4, 12, 3 * MiB};
    // In a block. By default, offsets pass 4 GiB.
    std::uint64_t most_elements = 5000;
    // The call will be run, so no block may exceed that, however many ranks there are.
    bool is_strict = false;
};

// Draws the root, the counts, the layout of blocks, the placement, the neighbours and the flags.
std::vector<Call> random_calls(Collective collective, Rank size, std::uint64_t seed,
                               const CallSizes& sizes = {});

}  // namespace qpchain::testing

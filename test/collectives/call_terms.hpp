// The contract of a call, for tests that run it. They cannot include the checker's types, whose
// Region is not the transports'.
#pragma once

#include <vector>

#include "collectives/call.hpp"

namespace qpchain::testing {

struct RankTerms {
    // A block of the receive buffer that holds the inputs of ranks `first` to `last` from `origin`.
    struct Result {
        Block block;
        Rank first = 0;
        Rank last = 0;
        std::uint64_t origin = 0;
    };

    Buffer input_buffer = Buffer::send;
    std::uint64_t input_end = 0;
    std::vector<Result> results;  // none is empty
};

std::vector<RankTerms> terms_of(const std::vector<Call>& calls);

}  // namespace qpchain::testing

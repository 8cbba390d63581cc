#pragma once

#include <span>

#include "chain/check/checker.hpp"
#include "collectives/call.hpp"

namespace qpchain {

// What the MPI standard, and for reproducible calls the documented tree, ask of the chains for one
// call, given by rank. Written from those alone: it shares nothing with the builders.
Contract contract_of(std::span<const Call> calls);

}  // namespace qpchain

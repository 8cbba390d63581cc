#pragma once

#include "collectives/algorithms.hpp"

namespace qpchain {

// The algorithm that runs when no rule names one.
Choice default_choice(const Call& call);

}  // namespace qpchain

// Open MPI ignores a parameter that nobody has registered, so a typing error would go unseen.
#pragma once

#include "support/parameter.hpp"

namespace qpchain {

// Prints a line for each name in the environment or a parameter file that begins like qpchain's,
// in any letter case, and is not among `known`.
void warn_of_unknown_parameters(const Parameters& known);

}  // namespace qpchain

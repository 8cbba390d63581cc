#pragma once

#include "tools/command_line.hpp"

namespace qpchain::tools {

// The mpirun command that runs `arguments` with qpchain loaded in every rank. May change the
// environment for it.
Words mpirun_command(Words arguments);

}  // namespace qpchain::tools

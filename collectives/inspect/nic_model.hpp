// A LogGP model of all ranks' NICs running their work programs, from a common start.
//
// Every request crosses its node's port, even to a rank of the same node. No gate is ever found
// closed for longer than its receiver takes to post.
#pragma once

#include "chain/nic/work_program.hpp"
#include "collectives/inspect/machine.hpp"
#include "collectives/topology.hpp"

namespace qpchain {

// Nanoseconds until the last rank is done.
double simulate_programs(std::span<const WorkProgram> programs, const Machine& machine,
                         const Topology& topology);

}  // namespace qpchain

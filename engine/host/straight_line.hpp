// The fast path: a short chain run task by task in the caller, polling only the awaited queue.
//
// It builds nothing, allocates nothing and makes no system call. When a message is not the
// expected one, or does not come within the spin budget, it stops where it is and the general
// engine carries on from there.
#pragma once

#include "engine/host/plan.hpp"
#include "engine/host/workspace.hpp"

namespace qpchain {

// Tasks before `task` are finished, and `bytes` of that one have moved.
struct Position {
    TaskId task = 0;
    std::uint64_t bytes = 0;
    // A send has been charged to the run-ahead, or a signal posted.
    bool begun = false;
    // Nothing was amiss but that a wait's message had not come, so the line can be run again.
    bool resumable = false;
};

// The stream must have no unfinished call and nothing set aside. The caller advances its sequence.
// `spins` is how often to poll in vain, over the whole call. True if the call is done.
bool run_straight(Workspace& workspace, const Plan& plan, const Addresses& addresses,
                  std::uint32_t spins, Position& position);

}  // namespace qpchain

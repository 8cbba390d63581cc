// Where a rank's progress thread runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/host/progress_thread.hpp"

struct hwloc_topology;

namespace qpchain {

struct NodeAssignment {
    // For each rank of the node, the logical indexes of its hardware threads as an hwloc list
    // ("0-3,8"); empty if it is not bound.
    std::vector<std::string> bindings;
    std::size_t own = 0;
    // The hardware threads near the network card, by the system's numbers; empty if unknown.
    std::string near_card{};
};

// Prefers, in this order: room in the rank's own binding, a core that no rank is assigned, a
// hardware thread that none is. Among free ones it prefers those near the card, then those near
// the rank. Unless `always`, there is no thread without a spare core.
std::optional<ThreadPlacement> place_thread(hwloc_topology* machine,
                                            const NodeAssignment& assignment, bool always);

// The same on this machine. `card` names an RDMA device, or is empty.
std::optional<ThreadPlacement> place_thread_here(NodeAssignment assignment, const std::string& card,
                                                 bool always);

}  // namespace qpchain

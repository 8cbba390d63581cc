// Prepares a team's calls for the NIC executor.
#pragma once

#include "collectives/offload.hpp"
#include "core/plan_cache.hpp"
#include "core/settings.hpp"
#include "engine/nic/nic_executor.hpp"

namespace qpchain {

// Whether the ranks need confer at all. Depends only on what is equal on all of them.
bool may_offload(const Settings& settings, Collective collective, Rank ranks, Form form);

// Compiles the call for each mechanism that could run it, and gives those programs and the host's
// plan to the NIC executor. A nonblocking call is staged if need be, and so always lies packed.
void offer_to_nic(Prepared& prepared, NicExecutor& nic, const Shape& shape, Form form,
                  const Settings& settings, Statistics& statistics, TeamProfile* profile,
                  bool lies_packed);

}  // namespace qpchain

// Which calls a NIC may run, and by which algorithm.
#pragma once

#include "chain/nic/work_program.hpp"
#include "collectives/algorithms.hpp"

namespace qpchain {

// Whether any call of the collective, on so many ranks, may run on a NIC.
bool has_offload(Collective collective, Rank ranks, Form form);

struct NicChoice {
    // Depends only on what is equal on all ranks. Null if the call is not for a NIC.
    const Algorithm* algorithm = nullptr;
    // None if the mechanism cannot run this rank's chain.
    std::optional<WorkProgram> program{};
    // Why that algorithm, or why there is no program.
    std::string reason{};
};

NicChoice compile_for_nic(const Call& call, Form form, const AlgorithmRules& rules,
                          Mechanism mechanism);

}  // namespace qpchain

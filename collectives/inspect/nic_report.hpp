// What `explain` and `simulate` say about the NIC executor.
#pragma once

#include "collectives/inspect/machine.hpp"
#include "collectives/inspect/scenario.hpp"
#include "collectives/offload.hpp"

namespace qpchain {

// The job that they imagine: every rank's device has the mechanism, and room for the request.
struct NicScenario {
    Form form = Form::blocking;
    // None unless the offload parameter is nic.
    std::optional<Mechanism> mechanism{};
};

// As the ranks would agree: `rank`'s program, or none if any rank has none. Wait-on-data falls back
// on the gate.
NicChoice agreed_choice(const Scenario& scenario, const NicScenario& nic, Rank rank,
                        const AlgorithmRules& rules);

// One line for each work request, by queue.
std::string work_requests_text(const WorkProgram& program);

// A line with the predicted time, or with why there is none.
std::string nic_prediction_text(const Scenario& scenario, const NicScenario& nic,
                                const AlgorithmRules& rules, const Machine& machine);

}  // namespace qpchain

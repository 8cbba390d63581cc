#pragma once

#include <cstdint>
#include <string>

#include "collectives/algorithms.hpp"
#include "collectives/inspect/nic_report.hpp"

namespace qpchain {

enum class ExplainFormat : std::uint8_t { text, dot };

// The algorithm that the scenario gets, why, and the chain of one rank: for people or for Graphviz.
// Throws an Error if the scenario or the rank is out of range.
std::string explain(const Scenario& scenario, Rank rank, const AlgorithmRules& rules,
                    ExplainFormat format, const NicScenario& nic = {});

}  // namespace qpchain

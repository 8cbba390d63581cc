// Turns the timings of `qpchain tune` into a parameter file.
#pragma once

#include <map>

#include "collectives/algorithms.hpp"

namespace qpchain::tools {

// One score for each round; higher is faster. The null algorithm is qpchain's own choice.
using Scores = std::map<const Algorithm*, std::vector<double>>;
using ScoresBySize = std::map<std::uint64_t, Scores>;
using ScoresByRanks = std::map<std::uint64_t, ScoresBySize>;
using Timings = std::map<Collective, ScoresByRanks>;

// An algorithm gets a rule only where it beat the built-in choice clearly and in every round, so
// noise leaves the defaults alone. A timing speaks for the sizes and rank counts nearest to it on
// a logarithmic scale, but for no rank count outside those timed.
std::vector<Rule> rules_from(const ScoresByRanks& scores);

std::string parameter_file_from(const Timings& timings);

}  // namespace qpchain::tools

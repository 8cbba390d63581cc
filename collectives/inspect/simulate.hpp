// Predicts what a call would cost on a machine that is not at hand, from the real builders' chains.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "collectives/algorithms.hpp"
#include "collectives/inspect/machine.hpp"
#include "collectives/inspect/scenario.hpp"

namespace qpchain {

// The memory that one peer costs a rank, on its own node and on another.
struct ConnectionCost {
    std::uint64_t local_bytes = 0;
    std::uint64_t remote_bytes = 0;
};

// All but the time are the most that any one rank needs.
struct Prediction {
    double nanoseconds = 0;
    std::uint64_t peers = 0;
    std::uint64_t remote_peers = 0;
    std::uint64_t scratch_bytes = 0;
    // Connections, scratch and the chain itself.
    std::uint64_t memory_bytes = 0;
    // Fragments were modelled this many times too long, to bound the work.
    std::uint64_t coarseness = 1;
    // Ranks that were modelled, if they stood for the others too.
    Rank folded_into = 0;
};

// Bounds the simulator's time and memory.
inline constexpr std::uint64_t max_simulated_tasks = 6'000'000;

// Nothing if all ranks' chains together would exceed that bound, and the job cannot be folded.
// Throws an Error if the scenario is out of range or the algorithm cannot serve it.
std::optional<Prediction> simulate(const Scenario& scenario, const Algorithm& algorithm,
                                   const Machine& machine, ConnectionCost cost = {});
// With one part of the job for all. Nothing if the parts do not behave alike.
std::optional<Prediction> simulate_folded(const Scenario& scenario, const Algorithm& algorithm,
                                          const Machine& machine, ConnectionCost cost = {});

// A table with a row for each algorithm of the collective, or for `only` that one.
std::string simulation_report(const Scenario& scenario, const Machine& machine, ConnectionCost cost,
                              const Algorithm* only = nullptr);

}  // namespace qpchain

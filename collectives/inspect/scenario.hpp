// A call on an imagined job, described by a handful of numbers.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "collectives/call.hpp"

namespace qpchain {

// Vector collectives get equal blocks, and neighbourhood collectives a periodic line of ranks.
struct Scenario {
    static constexpr Rank max_ranks = 65536;
    static constexpr std::uint64_t max_bytes = std::uint64_t{1} << 40;

    Collective collective = Collective::barrier;
    Rank ranks = 2;
    // As message_bytes() counts it: the vector or message, else one block.
    std::uint64_t bytes = 0;
    Rank nodes = 1;
    Rank domains = 1;  // in each node
    // Ranks are dealt to the nodes in turn, and not in runs.
    bool round_robin = false;
    Rank root = 0;
    std::uint64_t element_bytes = 4;
    bool in_place = false;
    bool commutative = true;
    bool reproducible = false;
    NetworkCosts network{};
};

// Throws an Error that names the figure that is out of range.
std::shared_ptr<const Topology> topology_of(const Scenario& scenario);

Call call_of(const Scenario& scenario, std::shared_ptr<const Topology> topology, Rank rank);

// "allreduce of 1 MiB on 6 ranks, 2 nodes"
std::string describe(const Scenario& scenario);

}  // namespace qpchain

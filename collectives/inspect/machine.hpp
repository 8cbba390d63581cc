// The machine that the simulator models. docs/simulation.md gives the sources of the defaults.
#pragma once

#include <cstdint>

#include "support/bytes.hpp"
#include "support/parameter.hpp"

namespace qpchain {

// LogGP figures for two ranks. Times are nanoseconds, and bandwidths (1/G) are MB/s.
struct LinkCosts {
    std::uint64_t latency;   // L
    std::uint64_t overhead;  // o: CPU time for a fragment, at each end
    std::uint64_t bandwidth;
    std::uint64_t fragment;  // bytes
};

struct Machine {
    // In shared memory each end copies the bytes, at the link's bandwidth.
    LinkCosts domain{80, 10, 12800, 64 * KiB};
    LinkCosts node{160, 10, 8000, 64 * KiB};
    // A node's ranks share one port, which carries this much in each direction.
    LinkCosts network{950, 135, 25000, 512 * KiB};
    std::uint64_t network_gap = 60;  // g: the least time for which a fragment holds a port
    // A reader waits this long for a cache line that a rank of its own, or another, domain wrote.
    std::uint64_t domain_line = 25;
    std::uint64_t node_line = 50;
    std::uint64_t line_gap = 10;  // a writer's cache serves its readers one at a time
    // All that a node's ranks and its port read and write passes through this.
    std::uint64_t memory_bandwidth = 300000;
    std::uint64_t copy_bandwidth = 12800;
    std::uint64_t reduce_bandwidth = 12800;
    std::uint64_t task_overhead = 10;  // of a copy or a reduce
    // A longer send starts after an RTS and a CTS.
    std::uint64_t eager_bytes = 8 * KiB;
    // For the NIC executor: a CPU writes a work request, and a waiting queue sees its flag.
    std::uint64_t nic_post = 25;
    std::uint64_t nic_wake = 500;
};

// One for each figure: domain_latency, network_bandwidth and so on.
void declare_parameters(Machine& machine, Parameters& parameters);

}  // namespace qpchain

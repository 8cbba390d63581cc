// Proves things about all ranks' chains for one call, without running them. It reads only the
// finished chains, and shares none of the builder's reasoning.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "chain/builder/region.hpp"
#include "chain/nic/work_graph.hpp"

namespace qpchain {

// `region` must end up holding the inputs of the ranks `first` to `last` from byte `origin` on,
// each exactly once; with one rank, that is a plain copy.
struct Output {
    Region region;
    Rank first = 0;
    Rank last = 0;
    std::uint64_t origin = 0;
};

// What one rank starts with and must end with. It may read nothing else that it has not written,
// and write nothing else but scratch. All of a rank's inputs lie in one buffer.
struct RankContract {
    std::vector<Region> inputs;
    std::vector<Output> outputs;
};

struct Contract {
    std::vector<RankContract> ranks;
    std::uint64_t element_bytes = 1;
    bool rank_order = false;
    // If set, the reduction of ranks first..last must be (first..split-1) op (split..last).
    std::function<Rank(Rank first, Rank last)> split;
    // All ranks' outputs must come from the very same expressions.
    bool same_bits = false;
    // No rank may finish before all have started.
    bool synchronises = false;
};

// Makes all the checks below. Each throws an Error that names the rank, the task and the fault.
void check_chains(std::span<const Chain> chains, const Contract& contract);

// The same for a series of calls compiled for a NIC, each with its contract, of which a host has at
// most `window` posted at once. Beyond check_chains on their lowered chains: the in-order queues
// cannot deadlock, nothing is written before its target is free or read before it has come, no call
// ends before all its data has, and no counter moves on while it is awaited.
void check_programs(std::span<const WorkGraph::Programs> calls,
                    std::span<const Contract* const> contracts, std::uint32_t window);

namespace check {

// The invariants of chain.hpp, and that every send has a wait of the same length. The other
// checks rely on this one.
void structure(std::span<const Chain> chains, std::uint64_t element_bytes);
// The chains complete, however many fragments each task has, even if no send is buffered.
void freedom_from_deadlock(std::span<const Chain> chains);
// Edges order every two tasks that touch the same bytes, unless both only read.
void freedom_from_races(const Chain& chain, Rank rank);
// The chains complete in list order with buffered sends, and then fulfil the contract.
void values(std::span<const Chain> chains, const Contract& contract);

}  // namespace check
}  // namespace qpchain

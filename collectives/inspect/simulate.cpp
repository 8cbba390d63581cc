#include "collectives/inspect/simulate.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "chain/builder/chain_builder.hpp"
#include "collectives/inspect/event_model.hpp"
#include "collectives/inspect/table.hpp"

namespace qpchain {
namespace {

constexpr std::uint64_t max_simulated_edges = 4 * max_simulated_tasks;
constexpr std::uint64_t max_extra_fragments = 4'000'000;

// What it takes to build a rank's chain, in tasks. An empty transfer costs time too, and so,
// though much less, does each entry of a vector collective's lists.
std::uint64_t building_effort(const Call& call, const Algorithm& algorithm) {
    ChainBuilder builder(call.rank);
    algorithm.build(builder, call);
    return builder.tasks() +
           (builder.dropped() + call.send_blocks.size() + call.receive_blocks.size()) / 16;
}

std::uint64_t bytes_in(const Chain& chain) {
    return chain.tasks.size() * (sizeof(Task) + sizeof(TaskId)) +
           2 * chain.dependencies.size() * sizeof(Dependency) +
           chain.peers.size() * sizeof(ChainPeer);
}

void note_resources(Prediction& most, const Call& call, const Chain& chain, ConnectionCost cost) {
    const Topology& topology = *call.topology;
    // The board needs no connection.
    const auto has_no_label = [&chain](TaskId id) { return chain.tasks[id].label == 0; };
    std::uint64_t remote = 0;
    std::uint64_t connections = 0;
    for (const ChainPeer& peer : chain.peers) {
        if (topology.seat(peer.rank).node != topology.seat(call.rank).node) {
            ++remote;
            connections += cost.remote_bytes;
        } else if (std::ranges::any_of(peer.sends, has_no_label) ||
                   std::ranges::any_of(peer.waits, has_no_label)) {
            connections += cost.local_bytes;
        }
    }
    most.peers = std::max<std::uint64_t>(most.peers, chain.peers.size());
    most.remote_peers = std::max(most.remote_peers, remote);
    most.scratch_bytes = std::max(most.scratch_bytes, chain.scratch_bytes);
    most.memory_bytes =
        std::max(most.memory_bytes, connections + chain.scratch_bytes + bytes_in(chain));
}

}  // namespace

std::optional<Prediction> simulate(const Scenario& scenario, const Algorithm& algorithm,
                                   const Machine& machine, ConnectionCost cost) {
    const std::shared_ptr<const Topology> topology = topology_of(scenario);
    EventModel model(machine, *topology);
    Prediction prediction;
    std::uint64_t least_effort = UINT64_MAX;
    for (Rank rank = 0; rank < scenario.ranks; ++rank) {
        const Call call = call_of(scenario, topology, rank);
        const Chain chain = build_chain(call, algorithm);
        // Give up early if even the least busy of the first ranks foretells too much.
        constexpr Rank sampled = 4;
        if (rank < sampled) least_effort = std::min(least_effort, building_effort(call, algorithm));
        if (rank == sampled &&
            least_effort * static_cast<std::uint64_t>(scenario.ranks) > max_simulated_tasks)
            return std::nullopt;
        if (model.tasks() + chain.tasks.size() > max_simulated_tasks ||
            model.edges() > max_simulated_edges)
            return std::nullopt;
        model.add(chain);
        note_resources(prediction, call, chain, cost);
    }
    prediction.coarseness = model.coarsen(max_extra_fragments);
    prediction.nanoseconds = model.run();
    return prediction;
}

std::string simulation_report(const Scenario& scenario, const Machine& machine, ConnectionCost cost,
                              const Algorithm* only) {
    const Call call = call_of(scenario, topology_of(scenario), 0);
    const Algorithm* usual = choose(call, {}).algorithm;
    Table rows{{"algorithm", "time/us", "peers", "off-node", "scratch", "memory", ""}};
    for (const Algorithm& algorithm :
         only ? std::span(only, 1) : algorithms_of(scenario.collective)) {
        const std::string name = cat(algorithm.name, &algorithm == usual ? " *" : "");
        if (algorithm.build == nullptr) {
            rows.push_back({name, "runs in the MPI library, which is not modelled"});
        } else if (!can_serve(algorithm, call)) {
            rows.push_back({name, "does not keep the operand order that this call needs"});
        } else if (const auto p = simulate(scenario, algorithm, machine, cost)) {
            rows.push_back({name, microseconds_text(p->nanoseconds), cat(p->peers),
                            cat(p->remote_peers), format_bytes(p->scratch_bytes),
                            format_bytes(p->memory_bytes),
                            p->coarseness == 1 ? "" : cat("(fragments x", p->coarseness, ")")});
        } else {
            rows.push_back({name, "out of reach: its work grows with the square of the ranks"});
        }
    }
    return cat(describe(scenario), ": simulated (LogGP), not measured\n\n", format_table(rows),
               "\n* the default. Peers and memory are the most on any rank.\n");
}

}  // namespace qpchain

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

std::optional<Prediction> predict(const Scenario& scenario, Folding folding,
                                  const Algorithm& algorithm, const Machine& machine,
                                  ConnectionCost cost) {
    const std::shared_ptr<const Topology> topology = topology_of(scenario);
    EventModel model(machine, *topology, folding);
    Prediction prediction{.folded_into = folding.parts > 1 ? folding.seats : 0};
    std::uint64_t least_effort = UINT64_MAX;
    for (Rank seat = 0; seat < folding.seats; ++seat) {
        const Call call = call_of(scenario, topology, folding.rank_at(seat, 0));
        const Chain chain = build_chain(call, algorithm);
        // Give up early if even the least busy of the first ranks foretells too much.
        constexpr Rank sampled = 4;
        if (seat < sampled) least_effort = std::min(least_effort, building_effort(call, algorithm));
        if (seat == sampled &&
            least_effort * static_cast<std::uint64_t>(folding.seats) > max_simulated_tasks)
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

std::string remarks_on(const Prediction& prediction) {
    std::vector<std::string> remarks;
    if (prediction.coarseness != 1) remarks.push_back(cat("fragments x", prediction.coarseness));
    if (prediction.folded_into != 0) remarks.push_back(cat("folded into ", prediction.folded_into));
    return remarks.empty() ? "" : cat("(", join(remarks), ")");
}

}  // namespace

std::optional<Prediction> simulate(const Scenario& scenario, const Algorithm& algorithm,
                                   const Machine& machine, ConnectionCost cost) {
    const auto whole = predict(scenario, Folding::none(scenario.ranks), algorithm, machine, cost);
    return whole ? whole : simulate_folded(scenario, algorithm, machine, cost);
}

std::optional<Prediction> simulate_folded(const Scenario& scenario, const Algorithm& algorithm,
                                          const Machine& machine, ConnectionCost cost) {
    std::optional<Folding> folding = Folding::of(scenario);
    if (!folding) return std::nullopt;
    for (const bool swaps : {false, true}) {
        folding->swaps = swaps;
        try {
            return predict(scenario, *folding, algorithm, machine, cost);
        } catch (const Error&) {
            // Folded this way, part 0 does not await what it sends.
        }
    }
    return std::nullopt;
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
                            format_bytes(p->memory_bytes), remarks_on(*p)});
        } else {
            rows.push_back({name, "out of reach: its work grows with the square of the ranks"});
        }
    }
    return cat(describe(scenario), ": simulated (LogGP), not measured\n\n", format_table(rows),
               "\n* the default. Peers and memory are the most on any rank.\n");
}

}  // namespace qpchain

#include "collectives/algorithms.hpp"
#include "collectives/model/cost_model.hpp"
#include "collectives/topology.hpp"
#include "support/bytes.hpp"

namespace qpchain {

namespace {

// Two ranks have their rings to themselves, and those beat the board. These defaults are measured.
Choice default_for_two(const Call& call) {
    const bool has_two_nodes = call.topology && call.topology->node_count() == 2;
    if (call.collective == Collective::allreduce && has_two_nodes && call.bytes >= 2 * MiB) {
        return {&find_algorithm(call.collective, "reduce_scatter_allgather"),
                "long message between two nodes: each reduces half"};
    }
    return {&algorithms_of(call.collective).front(),
            "at most two ranks: one message is all it takes"};
}

Choice default_choice(const Call& call) {
    const std::span<const Algorithm> algorithms = algorithms_of(call.collective);
    if (algorithms.size() == 1) return {&algorithms.front(), "the only algorithm"};
    if (call.size <= 2) return default_for_two(call);
    const CostModel model(call);
    const Algorithm* best = &algorithms.front();
    Picoseconds least = never;
    for (const Algorithm& algorithm : algorithms) {
        if (algorithm.estimate == nullptr || !can_serve(algorithm, call)) continue;
        if (const Picoseconds time = algorithm.estimate(model).time; time < least) {
            least = time;
            best = &algorithm;
        }
    }
    return {best, "the least estimated time"};
}

// Null if no rule matches, or the first that does says `auto`.
const Algorithm* named_by_rule(const Call& call, const AlgorithmRules& rules) {
    const std::uint64_t bytes = message_bytes(call);
    for (const Rule& rule : rules[call.collective]) {
        if (rule.bytes.contains(bytes) &&
            rule.ranks.contains(static_cast<std::uint64_t>(call.size)))
            return rule.algorithm;
    }
    return nullptr;
}

}  // namespace

bool ranks_agree_on_bytes(Collective collective) {
    return collective < Collective::neighbor_allgather && collective != Collective::gatherv &&
           collective != Collective::scatterv && collective != Collective::alltoallv &&
           collective != Collective::alltoallw;
}

std::uint64_t message_bytes(const Call& call) {
    const auto mean = [](const std::vector<Block>& blocks) {
        std::uint64_t total = 0;
        for (const Block& block : blocks) total += block.bytes;
        return blocks.empty() ? 0 : total / blocks.size();
    };
    if (call.collective == Collective::allgatherv) return mean(call.receive_blocks);
    if (call.collective == Collective::reduce_scatter) return mean(call.send_blocks);
    return ranks_agree_on_bytes(call.collective) ? call.bytes : 0;
}

const Algorithm* set_by_parameter(const Call& call, const AlgorithmRules& rules) {
    const Algorithm* named = named_by_rule(call, rules);
    return named != nullptr && can_serve(*named, call) ? named : nullptr;
}

Choice choose(const Call& call, const AlgorithmRules& rules) {
    const Algorithm* named = named_by_rule(call, rules);
    if (named == nullptr) return default_choice(call);
    if (can_serve(*named, call)) return {named, "set by parameter"};
    return {default_choice(call).algorithm,
            call.reproducible
                ? "the algorithm set by parameter does not follow the reproducible tree"
                : "the algorithm set by parameter does not keep the rank order that a "
                  "non-commutative operation needs"};
}

}  // namespace qpchain

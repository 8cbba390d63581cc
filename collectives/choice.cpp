#include "collectives/algorithms.hpp"
#include "collectives/defaults.hpp"

namespace qpchain {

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

Choice choose(const Call& call, const AlgorithmRules& rules) {
    const std::uint64_t bytes = message_bytes(call);
    for (const Rule& rule : rules[call.collective]) {
        if (!rule.bytes.contains(bytes) ||
            !rule.ranks.contains(static_cast<std::uint64_t>(call.size))) {
            continue;
        }
        if (!rule.algorithm) break;
        if (can_serve(*rule.algorithm, call)) return {rule.algorithm, "set by parameter"};
        return {default_choice(call).algorithm,
                call.reproducible
                    ? "the algorithm set by parameter does not follow the reproducible tree"
                    : "the algorithm set by parameter does not keep the rank order that a "
                      "non-commutative operation needs"};
    }
    return default_choice(call);
}

}  // namespace qpchain

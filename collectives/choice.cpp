// Which algorithm runs when no rule names one.
#include "collectives/algorithms.hpp"
#include "collectives/topology.hpp"
#include "support/bytes.hpp"

namespace qpchain {
namespace {

// All that a default may depend on. It is the same on every rank.
struct Shape {
    explicit Shape(const Call& call)
        : bytes(message_bytes(call)),
          ranks(static_cast<std::uint64_t>(call.size)),
          nodes(call.topology ? static_cast<std::uint64_t>(call.topology->node_count()) : 1) {}

    std::uint64_t bytes;
    std::uint64_t ranks;
    std::uint64_t nodes;
};

struct Preference {
    bool applies;
    std::string_view name;
    std::string_view reason;
};

Choice first_that_serves(const Call& call, std::initializer_list<Preference> preferences) {
    for (const Preference& preference : preferences) {
        for (const Algorithm& algorithm : algorithms_of(call.collective)) {
            if (preference.applies && algorithm.name == preference.name &&
                can_serve(algorithm, call)) {
                return {&algorithm, preference.reason};
            }
        }
    }
    return {&algorithms_of(call.collective).front(), "the only algorithm"};
}

Choice default_choice(const Call& call) {
    const Shape s(call);
    const bool levels = s.nodes > 1 && s.nodes < s.ranks;
    const bool pair = s.ranks <= 2;
    constexpr std::string_view few = "a short message: the fewest rounds";
    constexpr std::string_view least = "a long message: the fewest bytes";
    switch (call.collective) {
        case Collective::barrier:
            return first_that_serves(call,
                                     {{levels, "hierarchical", few}, {true, "dissemination", few}});
        case Collective::allreduce:
            return first_that_serves(
                call, {{!pair && s.bytes >= 16 * KiB, "reduce_scatter_allgather", least},
                       {levels, "hierarchical", few},
                       {true, "recursive_doubling", few}});
        case Collective::reduce:
            return first_that_serves(call,
                                     {{levels, "hierarchical", few}, {true, "binomial", few}});
        case Collective::alltoall: return first_that_serves(call, {{true, "pairwise", least}});
        default: return first_that_serves(call, {});
    }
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

#include "tools/cluster_verdict.hpp"

#include <algorithm>

#include "tools/profile_view.hpp"

namespace qpchain::tools {

std::vector<std::vector<NodePair>> ring_rounds(std::size_t nodes) {
    std::vector<std::vector<NodePair>> rounds(3);
    for (std::size_t node = 0; node < (nodes > 2 ? nodes : nodes / 2); ++node)
        rounds[node + 1 == nodes && node % 2 == 0 ? 2 : node % 2].push_back(
            {node, (node + 1) % nodes});
    std::erase_if(rounds, [](const std::vector<NodePair>& round) { return round.empty(); });
    return rounds;
}

NodePair typical_of(const std::vector<NodePair>& pairs) {
    NodePair typical;
    for (double NodePair::*seconds : {&NodePair::short_seconds, &NodePair::long_seconds}) {
        std::vector<double> times;
        for (const NodePair& pair : pairs) {
            if (pair.failure.empty()) times.push_back(pair.*seconds);
        }
        std::ranges::sort(times);
        if (!times.empty()) typical.*seconds = times[(times.size() - 1) / 4];
    }
    return typical;
}

// Pairs that cross more switches have longer latencies, so those get more room.
std::string fault_of(const NodePair& pair, const NodePair& typical) {
    const auto slow = [](const char* what, double time, double usual) {
        return cat("slow: a ", what, " message takes ", seconds_text(time), ", and ",
                   seconds_text(usual), " between good nodes");
    };
    if (!pair.failure.empty()) return pair.failure;
    if (pair.long_seconds > 1.5 * typical.long_seconds)
        return slow("long", pair.long_seconds, typical.long_seconds);
    if (pair.short_seconds > 3 * typical.short_seconds)
        return slow("short", pair.short_seconds, typical.short_seconds);
    return {};
}

std::vector<NodeFault> faults_among(const Words& names, const std::vector<NodePair>& pairs) {
    const NodePair typical = typical_of(pairs);
    std::vector<const NodePair*> bad;
    std::vector<int> bad_pairs(names.size());
    for (const NodePair& pair : pairs) {
        if (fault_of(pair, typical).empty()) continue;
        bad.push_back(&pair);
        ++bad_pairs[pair.first];
        ++bad_pairs[pair.second];
    }
    if (bad.size() == pairs.size() && pairs.size() > 1)
        return {{{}, "every pair of nodes: " + fault_of(pairs.front(), typical)}};
    std::vector<NodeFault> faults;
    std::vector<bool> is_named(names.size());
    // First those beside a good node. One between two of these may be good itself.
    for (const NodePair* pair : bad) {
        for (const auto& [node, other] :
             {std::pair{pair->first, pair->second}, {pair->second, pair->first}}) {
            if (bad_pairs[node] < 2 || bad_pairs[other] == 2 || is_named[node]) continue;
            is_named[node] = true;
            faults.push_back({{node}, cat("node ", names[node], " is ", fault_of(*pair, typical))});
        }
    }
    for (const NodePair* pair : bad) {
        if (is_named[pair->first] || is_named[pair->second]) continue;
        faults.push_back({{pair->first, pair->second},
                          cat("the pair ", names[pair->first], " and ", names[pair->second], " is ",
                              fault_of(*pair, typical))});
    }
    return faults;
}

}  // namespace qpchain::tools

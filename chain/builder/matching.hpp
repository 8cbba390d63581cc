// Finding one's way between the chains of all ranks.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "chain/chain.hpp"

namespace qpchain {

struct TaskOfRank {
    Rank rank = 0;
    TaskId task = 0;
};

// The wait that a send or signal meets, or the other way round.
inline std::optional<TaskOfRank> other_end(std::span<const Chain> chains, Rank rank,
                                           const Task& task) {
    const Rank peer = chains[static_cast<std::size_t>(rank)].peers[task.peer].rank;
    const std::vector<ChainPeer>& theirs = chains[static_cast<std::size_t>(peer)].peers;
    const auto entry = std::partition_point(theirs.begin(), theirs.end(),
                                            [rank](const ChainPeer& p) { return p.rank < rank; });
    if (entry == theirs.end() || entry->rank != rank) return std::nullopt;
    const std::vector<TaskId>& steps = is_outgoing(task) ? entry->waits : entry->sends;
    if (task.step >= steps.size()) return std::nullopt;
    return TaskOfRank{peer, steps[task.step]};
}

}  // namespace qpchain

#include "chain/engine/plan.hpp"

#include <algorithm>
#include <bit>

namespace qpchain {
namespace {

// Beyond these, overlapping the tasks gains more than the general engine costs.
constexpr std::uint64_t longest_straight_task = 64 * KiB;
constexpr std::uint64_t most_straight_bytes = 512 * KiB;
// Fits the smallest regular buffer, so the straight line never meets a split element.
constexpr std::uint64_t largest_straight_element = 64;

}  // namespace

Plan::Plan(Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on, Network& network)
    : chain(std::move(tasks)),
      traits(call),
      stream(std::move(on)),
      signature{call.agreed_bytes, static_cast<std::uint64_t>(call.collective),
                static_cast<std::uint64_t>(call.operation)} {
    if (std::has_single_bit(traits.element_bytes))
        element_shift = std::countr_zero(traits.element_bytes);
    for (const Task& task : chain.tasks) {
        work_bytes += task.bytes;
        const bool reduces = task.kind == TaskKind::reduce || task.combine != Combine::store;
        if (task.bytes > longest_straight_task || (reduces && traits.kernel == nullptr))
            straight = false;
    }
    if (work_bytes > most_straight_bytes || traits.element_bytes > largest_straight_element)
        straight = false;

    for (const ChainPeer& chain_peer : chain.peers) {
        const PeerId peer = stream->members->peer_of(chain_peer.rank);
        Link& link = network.link_to(peer);
        Lane& lane = stream->lanes[peer];
        lane.link = &link;
        peer_indices.emplace_back(peer, static_cast<std::uint32_t>(lanes.size()));
        lanes.push_back(&lane);
    }
    std::sort(peer_indices.begin(), peer_indices.end());
    if (stream->form == Form::persistent) pinned.resize(chain.tasks.size());
}

std::size_t Plan::index_of(PeerId peer) const {
    const auto found =
        std::lower_bound(peer_indices.begin(), peer_indices.end(), std::pair{peer, 0U});
    return found != peer_indices.end() && found->first == peer ? found->second : lanes.size();
}

}  // namespace qpchain

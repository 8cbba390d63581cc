#include "engine/host/plan.hpp"

#include <algorithm>
#include <bit>

namespace qpchain {
namespace {

// Beyond this, overlapping the tasks gains more than the general engine costs.
constexpr std::uint64_t most_straight_bytes = 512 * KiB;
// Fits the smallest regular buffer, so the straight line never meets a split element.
constexpr std::uint64_t largest_straight_element = 64;

// A result this long has left the caches by the time the caller reads it.
constexpr std::uint64_t shortest_uncached_result = 6 * MiB;

ResolvedTask resolve(const Plan& plan, const Task& task) {
    using Action = ResolvedTask::Action;
    if (task.kind == TaskKind::copy || task.kind == TaskKind::reduce)
        return {Action::local, nullptr, nullptr, {}, task};
    const bool waits = task.kind == TaskKind::wait;
    Lane& lane = plan.lane_of(task);
    if (task.bytes == 0) {
        return {waits ? Action::await_signal : Action::signal,
                &lane,
                &lane.endpoint->channel(Role::barrier),
                {},
                task};
    }
    return {waits ? Action::receive : Action::send, &lane, &lane.endpoint->channel(Role::regular),
            plan.envelope_for(task, 0, MessageKind::eager, 0), task};
}

}  // namespace

Plan::Plan(Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on, Network& network)
    : chain(std::move(tasks)),
      traits(call),
      stream(std::move(on)),
      signature{call.agreed_bytes, static_cast<std::uint64_t>(call.collective),
                static_cast<std::uint64_t>(call.operation)} {
    if (std::has_single_bit(traits.element_bytes))
        element_shift = std::countr_zero(traits.element_bytes);
    std::uint64_t result_bytes = 0;
    for (const Task& task : chain.tasks) {
        work_bytes += task.bytes;
        if (task.target.buffer == Buffer::receive && task.successor_count == 0)
            result_bytes += task.bytes;
        const bool reduces = task.kind == TaskKind::reduce || task.combine != Combine::store;
        if (task.bytes > most_eager_bytes || (reduces && traits.kernel == nullptr))
            straight = false;
    }
    long_result = result_bytes >= shortest_uncached_result;
    if (work_bytes > most_straight_bytes || traits.element_bytes > largest_straight_element)
        straight = false;

    for (const ChainPeer& chain_peer : chain.peers) {
        const PeerId peer = stream->members->peer_of(chain_peer.rank);
        Endpoint& endpoint = network.endpoint_to(peer);
        Lane& lane = stream->lanes[peer];
        lane.endpoint = &endpoint;
        peer_indices.emplace_back(peer, static_cast<std::uint32_t>(lanes.size()));
        lanes.push_back(&lane);
    }
    std::sort(peer_indices.begin(), peer_indices.end());
    if (straight) {
        resolved.reserve(chain.tasks.size());
        for (const Task& task : chain.tasks) resolved.push_back(resolve(*this, task));
    }
    if (stream->form == Form::persistent) pinned.resize(chain.tasks.size());
}

void Plan::apply_past_cache(const Task& task, const Addresses& addresses, std::uint64_t offset,
                            Bytes incoming) const {
    std::byte* target = addresses.at(task.target, offset);
    if (task.combine == Combine::store) {
        copy_past_cache(target, incoming);
    } else {
        // Short steps, so that the processor overlaps one's stores with the next one's loads.
        alignas(cache_line) std::array<std::byte, 512> result;
        const std::byte* own = addresses.at(task.source, offset);
        const std::byte* left = task.combine == Combine::incoming_left ? incoming.data() : own;
        const std::byte* right = task.combine == Combine::incoming_left ? own : incoming.data();
        const std::uint64_t step = whole_elements(result.size());
        for (std::uint64_t at = 0; at < incoming.size(); at += step) {
            const std::uint64_t bytes = std::min(step, incoming.size() - at);
            traits.kernel(result.data(), left + at, right + at, elements_in(bytes));
            copy_past_cache(target + at, {result.data(), bytes});
        }
    }
    order_stores_past_cache();
}

std::size_t Plan::index_of(PeerId peer) const {
    const auto found =
        std::lower_bound(peer_indices.begin(), peer_indices.end(), std::pair{peer, 0U});
    return found != peer_indices.end() && found->first == peer ? found->second : lanes.size();
}

}  // namespace qpchain

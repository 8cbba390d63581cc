#include "engine/host/host_plan.hpp"

#include <algorithm>
#include <bit>

namespace qpchain {
namespace {

// Beyond this, overlapping the tasks gains more than the scheduler costs.
constexpr std::uint64_t most_inline_bytes = 512 * KiB;
// Fits the smallest regular buffer, so the inline path never meets a split element.
constexpr std::uint64_t largest_inline_element = 64;
constexpr std::uint64_t shortest_uncached_result = 6 * MiB;

InlineTask resolve(const HostPlan& plan, const Task& task) {
    using Action = InlineTask::Action;
    if (task.kind == TaskKind::copy || task.kind == TaskKind::reduce)
        return {Action::local, nullptr, nullptr, {}, task};
    const bool waits = task.kind == TaskKind::wait;
    Flow* flow = plan.flows[task.peer];
    Endpoint& endpoint = flow->peer->endpoint;
    if (task.bytes == 0) {
        const Action action = waits ? Action::await_signal : Action::signal;
        return {action, flow, &endpoint.channel(Role::barrier), {}, task};
    }
    return {waits ? Action::receive : Action::send, flow, &endpoint.channel(Role::regular),
            plan.envelope_for(task, MessageKind::eager), task};
}

}  // namespace

HostPlan::HostPlan(Executor& owner, Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on,
                   ExecutorState& state)
    : Plan(owner, std::move(tasks), call),
      stream(std::move(on)),
      signature{call.agreed_bytes, static_cast<std::uint64_t>(call.collective),
                static_cast<std::uint64_t>(call.operation)} {
    if (std::has_single_bit(traits.element_bytes))
        element_shift = std::countr_zero(traits.element_bytes);
    is_inline = traits.element_bytes <= largest_inline_element;
    std::uint64_t result_bytes = 0;
    for (const Task& task : chain.tasks) {
        work_bytes += task.bytes;
        if (task.target.buffer == Buffer::receive && task.successor_count == 0)
            result_bytes += task.bytes;
        const bool reduces = task.kind == TaskKind::reduce || task.combine != Combine::store;
        if (task.bytes > most_eager_bytes || work_bytes > most_inline_bytes ||
            (reduces && traits.kernel == nullptr)) {
            is_inline = false;
        }
    }
    has_long_result = result_bytes >= shortest_uncached_result;

    for (const ChainPeer& chain_peer : chain.peers) {
        const PeerId peer = stream->members->peer_of(chain_peer.rank);
        Peer& shared = state.flow_control.peer_of(state.network.endpoint_to(peer));
        peer_indices.emplace_back(peer, static_cast<std::uint32_t>(flows.size()));
        flows.emplace_back(&stream->flows[peer])->peer = &shared;
    }
    std::sort(peer_indices.begin(), peer_indices.end());
    if (!is_inline) return;
    inline_tasks.reserve(chain.tasks.size());
    for (const Task& task : chain.tasks) inline_tasks.push_back(resolve(*this, task));
}

std::size_t HostPlan::index_of(PeerId peer) const {
    const auto found =
        std::lower_bound(peer_indices.begin(), peer_indices.end(), std::pair{peer, 0U});
    return found != peer_indices.end() && found->first == peer ? found->second : flows.size();
}

}  // namespace qpchain

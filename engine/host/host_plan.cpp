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

constexpr std::uint64_t shortest_announced = 4 * KiB;
// The inline path takes its tasks in turn, so one peer that has no room would hold up the others.
constexpr std::size_t most_inline_long_sends = 4;

InlineTask resolve(const HostPlan& plan, TaskId id) {
    using Action = InlineTask::Action;
    const Task& task = plan.chain.tasks[id];
    if (!has_peer(task)) return {Action::local, nullptr, nullptr, {}, task, id};
    const bool waits = task.kind == TaskKind::wait;
    if (task.label != 0 && plan.uses_board) {
        const auto index =
            waits ? plan.board_indexes[task.peer] : static_cast<std::uint32_t>(plan.post_of(id));
        return {waits ? Action::read : Action::post,
                nullptr,
                nullptr,
                {},
                task,
                id,
                index,
                plan.address_of(task)};
    }
    Flow* flow = plan.flows[task.peer];
    Endpoint& endpoint = flow->peer->endpoint;
    if (task.bytes == 0) {
        const Action action = waits ? Action::await_signal : Action::signal;
        return {action, flow, &endpoint.channel(Role::barrier), {}, task, id};
    }
    return {waits ? Action::receive : Action::send,      flow, &endpoint.channel(Role::regular),
            plan.envelope_for(task, MessageKind::eager), task, id};
}

void plan_posts(HostPlan& plan, const NodeBoard& board) {
    const Chain& chain = plan.chain;
    plan.reader_words = board.layout().words();
    for (TaskId id = 0; id < chain.tasks.size(); ++id) {
        const Task& task = chain.tasks[id];
        if (task.label == 0 || !is_outgoing(task)) continue;
        if (plan.posts.empty() || chain.tasks[plan.posts.back().first].label != task.label) {
            plan.posts.push_back({id, 0});
            plan.readers.resize(plan.readers.size() + plan.reader_words);
        }
        ++plan.posts.back().count;
        const std::uint32_t index = plan.board_indexes[task.peer];
        plan.readers[plan.readers.size() - plan.reader_words + index / 64] |= std::uint64_t{1}
                                                                              << index % 64;
    }
}

}  // namespace

HostPlan::HostPlan(Executor& owner, Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on,
                   ExecutorState& state)
    : Plan(owner, std::move(tasks), call),
      stream(std::move(on)),
      signature{call.agreed_bytes, static_cast<std::uint64_t>(call.collective),
                static_cast<std::uint64_t>(call.operation)},
      flows(chain.peers.size()),
      post_seed(mix(mix(stream->key, std::bit_cast<std::uint64_t>(signature)), call.root)) {
    if (std::has_single_bit(traits.element_bytes))
        element_shift = std::countr_zero(traits.element_bytes);

    peer_indices.reserve(flows.size());
    board_indexes.reserve(flows.size());
    for (const ChainPeer& chain_peer : chain.peers) {
        const PeerId peer = stream->members->peer_of(chain_peer.rank);
        peer_indices.emplace_back(peer, static_cast<std::uint32_t>(peer_indices.size()));
        board_indexes.push_back(state.board ? state.board->index_of(peer) : NodeBoard::none);
    }
    std::sort(peer_indices.begin(), peer_indices.end());

    const auto has_label = [](const Task& task) { return task.label != 0; };
    uses_board = state.board && std::any_of(chain.tasks.begin(), chain.tasks.end(), has_label) &&
                 std::none_of(chain.tasks.begin(), chain.tasks.end(), [&](const Task& task) {
                     return has_label(task) && board_indexes[task.peer] == NodeBoard::none;
                 });
    if (uses_board) plan_posts(*this, *state.board);
    for (const Task& task : chain.tasks) {
        has_bundles = has_bundles || handles_bundles(task);
        if (has_peer(task) &&
            !(uses_board && has_label(task) && state.board->reaches(board_indexes[task.peer])))
            open_flow(task.peer, state);
    }
    measure();
}

Flow& HostPlan::open_flow(std::size_t peer, ExecutorState& state) {
    if (flows[peer] != nullptr) return *flows[peer];
    const PeerId process = process_of(peer);
    Peer& shared = state.flow_control.peer_of(state.network.endpoint_to(process));
    Flow& flow = stream->flows[process];
    flow.peer = &shared;
    return *(flows[peer] = &flow);
}

void HostPlan::measure() {
    is_inline = traits.element_bytes <= largest_inline_element && !has_bundles && !is_traced;
    work_bytes = 0;
    long_sends.clear();
    inline_tasks.clear();
    extents.reset();
    // Calls visit(id) for every task but the later ones of a post.
    const auto for_each_step = [this](const auto& visit) {
        auto post = posts.begin();
        for (TaskId id = 0; id < chain.tasks.size();) {
            visit(id);
            id += post != posts.end() && post->first == id ? post++->count : 1;
        }
    };
    std::uint64_t result_bytes = 0;
    std::size_t steps = 0;
    for_each_step([&](TaskId id) {
        const Task& task = chain.tasks[id];
        ++steps;
        work_bytes += task.bytes;
        if (task.target.buffer == Buffer::receive && task.successor_count == 0)
            result_bytes += task.bytes;
        const bool reduces = task.kind == TaskKind::reduce || task.combine != Combine::store;
        const bool on_board = uses_board && task.label != 0;
        if (task.bytes > (on_board ? shm::board_slot_bytes : most_eager_bytes) ||
            work_bytes > most_inline_bytes || (reduces && traits.kernel == nullptr)) {
            is_inline = false;
        }
        if (task.kind == TaskKind::send && task.bytes >= shortest_announced && !on_board &&
            !task.is_bundle && !flows[task.peer]->peer->endpoint.same_node()) {
            long_sends.push_back(id);
        }
    });
    has_long_result = result_bytes >= shortest_uncached_result;
    if (long_sends.size() > most_inline_long_sends) is_inline = false;
    if (!is_inline) return;
    inline_tasks.reserve(steps);
    for_each_step([this](TaskId id) { inline_tasks.push_back(resolve(*this, id)); });
}

std::size_t HostPlan::post_of(TaskId id) const {
    const auto after = std::partition_point(posts.begin(), posts.end(),
                                            [id](PlannedPost post) { return post.first <= id; });
    return static_cast<std::size_t>(after - posts.begin()) - 1;
}

std::size_t HostPlan::index_of(PeerId peer) const {
    const auto found =
        std::lower_bound(peer_indices.begin(), peer_indices.end(), std::pair{peer, 0U});
    return found != peer_indices.end() && found->first == peer ? found->second : flows.size();
}

}  // namespace qpchain

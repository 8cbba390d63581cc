// Both ends of a long message that the host's point-to-point layer moves between the two buffers.
//
// The chunks follow the offer at once. The host's own rendezvous holds each back until its receive
// is posted, so there is no grant, and no round trip beyond the host's.
#include <algorithm>

#include "engine/host/run.hpp"

namespace qpchain {

bool Run::try_tagged(TaskId id, Offer& offer) {
    Rendezvous& rendezvous = *states_[id].rendezvous;
    if (!endpoint_of(task_of(id)).channel(Role::large_buffer).queue_pair().matches_tags())
        return false;
    if (!rendezvous.tag) rendezvous.tag = workspace_.network.oob().take_tag();
    if (!rendezvous.tag) return false;
    std::uint64_t chunk = workspace_.network.table().bulk_fragment;
    if (plan_->traits.element_bytes <= chunk) chunk = plan_->whole_elements(chunk);
    offer.flags = Offer::tagged;
    offer.tag = *rendezvous.tag;
    offer.chunk_bytes = static_cast<std::uint32_t>(chunk);
    return true;
}

Activity Run::send_chunks(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    const std::uint64_t before = state.done + state.moved;
    for (; !rendezvous.chunks.empty() && rendezvous.chunks.front()->is_done();
         rendezvous.chunks.pop()) {
        set_done(id, state.done + rendezvous.chunks.front()->bytes);
    }
    if (state.done == task.bytes) {
        finish(id);
        return Activity::worked;
    }
    while (state.moved < task.bytes && rendezvous.chunks.size() < writes_in_flight) {
        const std::uint64_t bytes =
            std::min<std::uint64_t>(rendezvous.offer.chunk_bytes, task.bytes - state.moved);
        if (state.moved + bytes > frontier(task)) break;
        rendezvous.chunks.push(nullptr);
        rendezvous.chunks.back() =
            workspace_.network.oob().send_tagged(endpoint_of(task).peer(), rendezvous.tag,
                                                 {addresses_.at(task.source, state.moved), bytes});
        endpoint_of(task).channel(Role::large_buffer).count_attached(bytes);
        ++rendezvous.chunks_posted;
        state.moved += bytes;
    }
    if (state.done + state.moved != before) return Activity::worked;
    return rendezvous.chunks.empty() ? Activity::asleep : Activity::polling;
}

bool Run::receive_chunks(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    const Offer& offer = rendezvous.offer;
    const bool splits_elements = plan_->whole_elements(offer.chunk_bytes) != offer.chunk_bytes;
    const bool bounces = task.combine == Combine::store
                             ? has_exchange_edge(task)
                             : needs_host(task) || splits_elements || frontier(task) < task.bytes ||
                                   addresses_.at(task.source) == addresses_.at(task.target);
    OobQueue& oob = workspace_.network.oob();
    const std::uint64_t before = state.granted;
    while (state.granted < task.bytes && rendezvous.chunks.size() < writes_in_flight) {
        const std::uint64_t bytes =
            std::min<std::uint64_t>(offer.chunk_bytes, task.bytes - state.granted);
        if (!bounces && state.granted + bytes > frontier(task)) break;
        const std::shared_ptr<Pages> bounce = bounces ? oob.bounce_buffer(bytes) : nullptr;
        rendezvous.chunks.push(nullptr);
        rendezvous.chunks.back() = oob.receive_tagged(
            endpoint_of(task).peer(), offer.tag,
            bounce ? bounce->data() : addresses_.at(task.target, state.granted), bytes, bounce);
        ++rendezvous.chunks_posted;
        state.granted += bytes;
    }
    return state.granted > before;
}

bool Run::apply_chunk(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    if (rendezvous.chunks.empty()) return false;
    const TaggedTransfer& chunk = *rendezvous.chunks.front();
    // A short chunk's sender has failed, and its notice is on the way.
    if (!chunk.is_done() || chunk.moved != chunk.bytes) return false;
    const Bytes data{chunk.address, chunk.bytes};
    const bool is_bounced = chunk.memory != nullptr;
    if (task.combine != Combine::store &&
        (needs_host(task) ||
         plan_->whole_elements(rendezvous.offer.chunk_bytes) != rendezvous.offer.chunk_bytes)) {
        if (state.inbox.contents().size() >= std::max(data.size(), plan_->traits.element_bytes))
            return false;
        state.inbox.add(data);
    } else if (is_bounced) {
        const Bytes rest = data.subspan(state.done - state.moved);
        const std::uint64_t bytes = applicable(task, state, rest.size());
        if (bytes == 0) return false;
        apply(id, rest.first(bytes));
        if (bytes < rest.size()) return true;
    } else {
        if (task.combine != Combine::store) plan_->apply(task, addresses_, state.done, data);
        set_done(id, state.done + data.size());
    }
    state.moved += data.size();
    rendezvous.chunks.pop();
    return true;
}

// For a call that has failed. True once the host has let go of this task's memory.
bool Run::settle_chunks(TaskId id) {
    if (states_[id].phase != Phase::tagged) return true;
    const Task& task = task_of(id);
    Rendezvous& rendezvous = *states_[id].rendezvous;
    const Endpoint& endpoint = endpoint_of(task);
    const bool sends = task.kind == TaskKind::send;
    if (!endpoint.failed() && rendezvous.chunks_posted < rendezvous.offer.chunks()) {
        if (!sends)
            workspace_.discard(endpoint, bytes_of(rendezvous.offer), rendezvous.chunks_posted);
        for (; sends && rendezvous.chunks_posted < rendezvous.offer.chunks();
             ++rendezvous.chunks_posted)
            workspace_.network.oob().send_tagged(endpoint.peer(), rendezvous.tag, {});
        rendezvous.chunks_posted = rendezvous.offer.chunks();
    }
    // A peer that has lost the endpoint receives no more, and a send cannot be cancelled.
    if (sends && endpoint.failed()) return true;
    for (; !rendezvous.chunks.empty(); rendezvous.chunks.pop()) {
        const std::shared_ptr<TaggedTransfer>& chunk = rendezvous.chunks.front();
        if (!chunk || chunk->is_done()) continue;
        if (endpoint.failed()) chunk->cancel();
        return false;
    }
    return true;
}

}  // namespace qpchain

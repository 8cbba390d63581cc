// The sending end of a message.
#include <algorithm>

#include "engine/host/run.hpp"

namespace qpchain {

bool Run::post(const Task& task, Channel& channel, MessageKind kind, std::uint64_t offset,
               Bytes payload) {
    Lane& lane = plan_->lane_of(task);
    const Envelope envelope = plan_->envelope_for(task, sequence_, kind, offset, lane.consumed);
    Send message{
        .header = bytes_of(envelope),
        .payload = payload,
        .share_token = kind == MessageKind::offer ? 0 : share_token(serial_, task, offset)};
    if (!channel.try_send(message)) return false;
    lane.consumed_told = lane.consumed;
    return true;
}

Activity Run::stall(TaskId id) {
    if (!std::exchange(states_[id].stalled, true)) ++workspace_.counters.credit_stalls;
    return Activity::polling;
}

// A call must not end while a peer still needs this rank to push a message out.
Activity Run::see_off(TaskId id, std::uint64_t amount) {
    TaskState& state = states_[id];
    Channel& channel = endpoint_of(task_of(id)).channel(state.role);
    if (state.retirement.update(channel.queue_pair(), amount) < amount) return Activity::polling;
    finish(id);
    return Activity::worked;
}

Activity Run::advance_signal(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    if (state.phase != Phase::fresh) return see_off(id, 1);

    const Lane& lane = plan_->lane_of(task);
    Endpoint& endpoint = *lane.endpoint;
    const bool connected = endpoint.connect(Role::barrier);
    if (!endpoint.connect(Role::regular) || !connected) return Activity::polling;
    const bool compact = lane.can_compact(sequence_, task.step);
    state.role = compact ? Role::barrier : Role::regular;
    Channel& channel = endpoint.channel(state.role);
    if (compact
            ? !channel.try_signal(CompactSignal::encode(lane.theirs.alias, sequence_, task.step))
            : !post(task, channel, MessageKind::signal, 0, {})) {
        return stall(id);
    }
    state.phase = Phase::eager;
    see_off(id, 1);
    return Activity::worked;
}

Activity Run::advance_send(TaskId id) {
    switch (states_[id].phase) {
        case Phase::fresh: return open_send(id);
        case Phase::eager:
        case Phase::streamed: return post_fragments(id);
        case Phase::written: return post_writes(id);
        case Phase::attached: return serve_attach_grant(id);
        case Phase::tagged: return send_chunks(id);
        case Phase::offered:
        case Phase::closing:
        case Phase::finished: break;
    }
    return Activity::asleep;
}

Activity Run::open_send(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Lane& lane = plan_->lane_of(task);
    Endpoint& endpoint = *lane.endpoint;
    if (!endpoint.connect(Role::regular)) return Activity::polling;
    Channel& regular = endpoint.channel(Role::regular);
    // Decide only when something can be sent: run-ahead may have come back by then.
    if (!regular.has_credit()) return stall(id);

    const bool is_long = task.bytes > regular.eager_bytes();
    if (!is_long && lane.has_room(workspace_.options.run_ahead)) {
        lane.sent += Lane::cost_of(task.bytes);
        state.phase = Phase::eager;
        state.granted = task.bytes;
        return post_fragments(id);
    }

    Rendezvous& rendezvous = rendezvous_of(id);
    Offer& offer = rendezvous.offer;
    offer = {.bytes = task.bytes, .other_work = plan_->work_bytes - task.bytes};
    if (is_long && !endpoint.connect(Role::large_buffer)) return Activity::polling;
    if (is_long && !try_tagged(id, offer)) {
        const Channel& bulk = endpoint.channel(Role::large_buffer);
        offer.flags = Offer::bulk;
        if (bulk.bounce && !rendezvous.region)
            rendezvous.region = register_range(id, task.source, Access::local_read);
        if (rendezvous.region) offer.flags |= Offer::can_write;
        if (bulk.queue_pair().can_attach() && frontier(task) == task.bytes) {
            offer.flags |= Offer::readable;
            offer.address = reinterpret_cast<std::uintptr_t>(addresses_.at(task.source));
        }
        if (bulk.queue_pair().max_send_bytes() > sizeof(Envelope)) state.role = Role::large_buffer;
    } else if (!is_long) {
        stall(id);
    }
    if (!post(task, regular, MessageKind::offer, 0, bytes_of(offer))) return stall(id);
    state.phase = rendezvous.tag ? Phase::tagged : Phase::offered;
    if (rendezvous.tag) send_chunks(id);
    return Activity::worked;
}

void Run::accept_grant(TaskId id, Bytes body) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    const auto grant = take<Grant>(body);
    const auto follows = [&state](Phase phase) {
        return state.phase == Phase::offered || state.phase == phase;
    };
    const auto offered = [&state](std::uint64_t flag) {
        return (state.rendezvous->offer.flags & flag) != 0;
    };
    const bool in_range = grant && grant->bytes > 0 && grant->offset < task.bytes &&
                          grant->bytes <= task.bytes - grant->offset &&
                          body.size() <= max_remote_key_bytes;
    if (!in_range) throw Error("malformed ready-to-receive");

    const bool next_in_order = grant->offset == state.granted;
    if (grant->delivery == Delivery::streamed &&
        (state.phase == Phase::attached || follows(Phase::streamed))) {
        // After an attached copy that failed, streaming starts where that stopped.
        if (state.phase != Phase::streamed && (next_in_order || offered(Offer::readable))) {
            state.moved = grant->offset;
        } else if (!next_in_order) {
            throw Error("ready-to-receive out of order");
        }
        state.phase = Phase::streamed;
        state.granted = grant->offset + grant->bytes;
        return;
    }
    if (grant->delivery == Delivery::written && follows(Phase::written) &&
        offered(Offer::can_write) && next_in_order) {
        state.phase = Phase::written;
        state.role = Role::large_buffer;
        state.granted += grant->bytes;
    } else if (grant->delivery == Delivery::attached && state.phase == Phase::offered &&
               offered(Offer::readable)) {
        state.phase = Phase::attached;
    } else {
        throw Error("ready-to-receive for a delivery that was not offered");
    }
    KeyedGrant keyed{*grant, static_cast<std::uint32_t>(body.size())};
    std::copy(body.begin(), body.end(), keyed.key.begin());
    state.rendezvous->grants.push(keyed);
}

Activity Run::post_fragments(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    if (state.moved == task.bytes) return see_off(id, task.bytes);

    Channel& channel = endpoint_of(task).channel(state.role);
    const MessageKind kind =
        state.phase == Phase::eager ? MessageKind::eager : MessageKind::granted;
    const std::uint64_t fragment = plan_->fragment_bytes(channel);
    const std::uint64_t limit = std::min(frontier(task), state.granted);
    const std::uint64_t start = state.moved;
    if (start >= limit) return Activity::asleep;
    while (state.moved < limit && state.moved - start < slice_bytes - 64) {
        const Bytes payload{addresses_.at(task.source, state.moved),
                            std::min(fragment, limit - state.moved)};
        if (!post(task, channel, kind, state.moved, payload)) break;
        state.moved += payload.size();
    }
    if (state.moved == start) return stall(id);

    state.stalled = false;
    workspace_.counters.copied_bytes += state.moved - start;
    set_done(id, state.moved);
    if (state.moved == task.bytes) see_off(id, task.bytes);
    return Activity::worked;
}

Activity Run::post_writes(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    Rendezvous& rendezvous = *state.rendezvous;
    Channel& channel = endpoint_of(task).channel(Role::large_buffer);
    Activity activity = Activity::asleep;

    const std::uint64_t limit = frontier(task);
    for (; !rendezvous.grants.empty(); rendezvous.grants.pop()) {
        const KeyedGrant& next = rendezvous.grants.front();
        if (next.grant.offset + next.grant.bytes > limit) break;
        if (!channel.try_write(
                {.source = {addresses_.at(task.source, next.grant.offset), next.grant.bytes},
                 .region = rendezvous.region.get(),
                 .remote_address = next.grant.address,
                 .remote_key = {next.key.data(), next.key_bytes},
                 .immediate = next.grant.token})) {
            activity = std::max(activity, stall(id));
            break;
        }
        state.moved += next.grant.bytes;
        ++writes_[task.peer].posted;
        activity = Activity::worked;
    }

    const std::uint64_t retired = state.retirement.update(channel.queue_pair(), state.moved);
    if (retired == state.done)
        return retired < state.moved ? std::max(activity, Activity::polling) : activity;
    set_done(id, retired);
    if (retired == task.bytes) finish(id);
    return Activity::worked;
}

Activity Run::serve_attach_grant(TaskId id) {
    const Task& task = task_of(id);
    Fifo<KeyedGrant>& grants = states_[id].rendezvous->grants;
    if (grants.empty()) return Activity::asleep;
    const Grant grant = grants.front().grant;
    grants.pop();
    Endpoint& endpoint = endpoint_of(task);
    Channel& channel = endpoint.channel(Role::large_buffer);
    const std::uint8_t copied =
        channel.queue_pair().write_peer({addresses_.at(task.source, grant.offset), grant.bytes},
                                        grant.address)
            ? 1
            : 0;
    if (copied != 0) channel.count_attached(grant.bytes);
    notify(task, MessageKind::written, bytes_of(copied));
    endpoint.flush();
    return Activity::worked;
}

}  // namespace qpchain

// The receiving end of a message: what arrives in transport buffers.
#include <algorithm>

#include "engine/host/run.hpp"

namespace qpchain {

bool Run::needs_host(const Task& task) const {
    return task.combine != Combine::store && plan_->traits.kernel == nullptr;
}

MatchResult Run::deliver_to_wait(TaskId id, const Envelope& envelope, Bytes payload,
                                 bool must_take) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    const MessageKind kind = envelope.message_kind();
    if (kind == MessageKind::written) {
        if (!state.rendezvous || !state.rendezvous->awaits_writer || payload.size() != 1) {
            throw Error("a copy that was not granted has been written");
        }
        state.rendezvous->awaits_writer = false;
        if (payload[0] == std::byte{0}) state.rendezvous->attach_failed = true;
        return MatchResult::consumed;
    }

    std::optional<Offer> offer;
    if (kind == MessageKind::offer && !(offer = take<Offer>(payload)))
        throw Error("malformed offer");
    if (offer ? offer->bytes != task.bytes
              : envelope.length != static_cast<std::uint32_t>(task.bytes)) {
        fail_mismatch(endpoint_of(task), cat("has ", task.bytes, " bytes"),
                      cat("has ", offer ? offer->bytes : envelope.length, " bytes"));
        return MatchResult::consumed;
    }
    // A compact signal has no room for sync.
    if (kind != MessageKind::signal) plan_->lane_of(task).acknowledge(envelope.consumed);
    if (kind == MessageKind::eager || kind == MessageKind::granted) {
        return accept_fragment(id, envelope, payload, must_take);
    }

    if (state.phase != Phase::fresh || (task.bytes == 0) != (kind == MessageKind::signal)) {
        throw Error("a message has come twice, or as the wrong kind");
    }
    state.phase = Phase::eager;
    if (!offer) return MatchResult::consumed;
    const bool tagged = (offer->flags & Offer::tagged) != 0;
    if (tagged && offer->chunk_bytes == 0) throw Error("malformed offer");
    rendezvous_of(id).offer = *offer;
    state.phase = tagged ? Phase::tagged : Phase::offered;
    return MatchResult::consumed;
}

MatchResult Run::accept_fragment(TaskId id, const Envelope& envelope, Bytes payload,
                                 bool must_take) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    const bool eager = envelope.message_kind() == MessageKind::eager;
    const bool expected = eager ? state.phase == Phase::fresh || state.phase == Phase::eager
                                : state.phase == Phase::streamed;
    if (!expected || envelope.offset != static_cast<std::uint32_t>(state.moved) ||
        payload.empty() || payload.size() > (eager ? task.bytes : state.granted) - state.moved) {
        throw Error("a fragment does not fit its message");
    }

    // The host's reductions and split elements go through the inbox whenever they come.
    const bool needs_inbox =
        needs_host(task) || !state.inbox.empty() ||
        (task.combine != Combine::store && plan_->whole_elements(payload.size()) != payload.size());
    const bool usable =
        state.active && (needs_inbox || applicable(task, state, payload.size()) == payload.size());
    if (!usable && !must_take) return MatchResult::deferred;

    if (usable && !needs_inbox) {
        apply(id, payload);
    } else {
        state.inbox.add(payload);
        workspace_.counters.copied_bytes += payload.size();
    }
    state.moved += payload.size();
    if (eager) {
        state.phase = Phase::eager;
        state.counted = true;
    }
    return usable ? MatchResult::consumed : MatchResult::unexpected;
}

std::uint64_t Run::applicable(const Task& task, const TaskState& state,
                              std::uint64_t available) const {
    const std::uint64_t bytes = std::min(available, frontier(task) - state.done);
    return task.combine == Combine::store ? bytes : plan_->whole_elements(bytes);
}

void Run::apply(TaskId id, Bytes incoming) {
    const Task& task = task_of(id);
    if (plan_->bypasses_cache(task)) {
        plan_->apply_past_cache(task, addresses_, states_[id].done, incoming);
    } else {
        plan_->apply(task, addresses_, states_[id].done, incoming);
    }
    if (task.combine == Combine::store) workspace_.counters.copied_bytes += incoming.size();
    set_done(id, states_[id].done + incoming.size());
}

bool Run::apply_inbox(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    if (state.inbox.empty()) return false;
    const Bytes held = state.inbox.contents();
    std::uint64_t bytes = applicable(task, state, held.size());
    if (!needs_host(task)) {
        if (bytes > 0) apply(id, held.first(bytes));
    } else if (bytes = host_job_bytes(bytes); bytes > 0) {
        // The job gets its own copy, since the inbox may grow while the lock is released.
        job_input_.reserve(bytes);
        std::memcpy(job_input_.data(), held.data(), bytes);
        const std::byte* own = addresses_.at(task.source, state.done);
        const bool left = task.combine == Combine::incoming_left;
        job_ = {id,
                bytes,
                addresses_.at(task.target, state.done),
                left ? job_input_.data() : own,
                left ? own : job_input_.data(),
                plan_->elements_in(bytes)};
        job_state_ = JobState::wanted;
    }
    state.inbox.drop(bytes);
    return bytes > 0;
}

Activity Run::advance_wait(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    bool worked = false;
    switch (state.phase) {
        case Phase::fresh:
        case Phase::finished: return Activity::asleep;
        case Phase::offered: return choose_delivery(id);
        case Phase::attached:
        case Phase::closing: return advance_attached(id);
        case Phase::eager: worked = apply_inbox(id); break;
        case Phase::streamed:
            worked = apply_inbox(id);
            worked = grant_stream(id) || worked;
            break;
        case Phase::tagged:
            worked = apply_chunk(id);
            worked = apply_inbox(id) || worked;
            worked = receive_chunks(id) || worked;
            if (!worked && !state.rendezvous->chunks.empty()) return Activity::polling;
            break;
        case Phase::written:
            worked = apply_flights(id);
            worked = grant_writes(id) || worked;
            break;
    }
    if (state.done < task.bytes) return worked ? Activity::worked : Activity::asleep;

    Stream& stream = *plan_->stream;
    if (task.bytes == 0) {
        workspace_.streams.note_signal(stream, plan_->lane_of(task));
    } else if (state.counted) {
        workspace_.streams.note_consumed(stream, plan_->lane_of(task), task.bytes,
                                         workspace_.options.run_ahead);
    }
    finish(id);
    return Activity::worked;
}

Activity Run::choose_delivery(TaskId id) {
    TaskState& state = states_[id];
    const bool bulk = (state.rendezvous->offer.flags & Offer::bulk) != 0;
    if (bulk && !endpoint_of(task_of(id)).connect(Role::large_buffer)) return Activity::polling;
    if (bulk && try_writes(id)) {
        state.phase = Phase::written;
        grant_writes(id);
    } else if (bulk && try_attach(id)) {
        state.phase = Phase::attached;
    } else {
        state.phase = Phase::streamed;
        grant_stream(id);
    }
    return Activity::worked;
}

// Grants what can be used on arrival, and a window more where it must be: so what the inbox holds
// is bounded whatever the message's length.
bool Run::grant_stream(TaskId id) {
    const Task& task = task_of(id);
    TaskState& state = states_[id];
    const std::uint64_t step = workspace_.network.table().bulk_fragment;
    const std::uint64_t window = writes_in_flight * step;
    std::uint64_t limit = frontier(task, window);
    if (needs_host(task))
        limit = std::min(limit, state.done + std::max(window, 2 * plan_->traits.element_bytes));
    // End on an element, so that later fragments can still be reduced where they arrive.
    if (plan_->traits.element_bytes <= step && limit < task.bytes)
        limit = plan_->whole_elements(limit);
    if (limit <= state.granted) return false;
    // Few and large grants, unless the sender is about to run dry.
    const std::uint64_t outstanding = state.granted - state.moved;
    if (limit < task.bytes && limit - state.granted < std::min(step, outstanding)) return false;

    notify(task, MessageKind::grant,
           bytes_of(Grant{.offset = state.granted, .bytes = limit - state.granted}));
    state.granted = limit;
    return true;
}

}  // namespace qpchain

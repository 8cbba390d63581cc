// Finds the call that a message belongs to, by stream and sequence.
#include "engine/host/executor.hpp"

namespace qpchain {

// The sender of an offer that no wait will answer would otherwise hang.
void Executor::decline(const Endpoint& endpoint, const Envelope& offer) {
    workspace_.abort(endpoint.peer(), offer.stream, offer.sequence, Outcome::mismatch, {});
}

void Executor::on_oob_message(OobMessage& message, Bytes body) {
    const auto envelope = take<Envelope>(body);
    if (!envelope || envelope->message_kind() != MessageKind::abort)
        throw Error("malformed notice");
    if (parked_.plan) unpark();
    match(workspace_.network.endpoint_to(message.peer), *envelope, body, true);
}

MatchResult Executor::on_message(Endpoint& endpoint, Role role, const Arrival& arrival,
                                 bool must_take) {
    if (role == Role::barrier) return match_compact_signal(endpoint, arrival.immediate, must_take);
    if (role == Role::large_buffer && arrival.header.empty()) {
        // A token that is not granted belonged to a call that has failed.
        if (const GrantTable::Entry grant = workspace_.grants.find(arrival.immediate);
            grant.run != nullptr) {
            grant.run->note_write(endpoint, grant.task, arrival.immediate);
            workspace_.grants.remove(arrival.immediate);
            wake(*grant.run);
        }
        return MatchResult::consumed;
    }
    Bytes header = arrival.header;
    const auto envelope = take<Envelope>(header);
    if (!envelope || envelope->message_kind() > MessageKind::offer)
        throw Error("malformed message");
    return match(endpoint, *envelope, arrival.payload, must_take);
}

MatchResult Executor::match_compact_signal(Endpoint& endpoint, std::uint32_t signal,
                                           bool must_take) {
    const Stream* stream = workspace_.streams.find_by_alias(CompactSignal::alias(signal));
    if (stream == nullptr) return MatchResult::unexpected;
    const Envelope envelope{.stream = stream->key,
                            .signature = {0, static_cast<std::uint64_t>(Collective::barrier), 0},
                            .sequence = CompactSignal::sequence(signal, stream->oldest()),
                            .step = CompactSignal::step(signal),
                            .kind = static_cast<std::uint32_t>(MessageKind::signal)};
    return match(endpoint, envelope, {}, must_take);
}

void Executor::on_notice(Endpoint& endpoint, Bytes notice) {
    const auto envelope = take<Envelope>(notice);
    if (!envelope || envelope->message_kind() < MessageKind::grant ||
        envelope->message_kind() > MessageKind::sync) {
        throw Error("malformed notice");
    }
    if (envelope->message_kind() != MessageKind::sync) {
        match(endpoint, *envelope, notice, true);
        return;
    }
    const auto sync = take<Sync>(notice);
    if (!sync || sync->alias > Sync::no_alias) throw Error("malformed sync notice");
    // The communicator may have been freed since.
    Stream* stream = workspace_.streams.find(envelope->stream);
    if (stream == nullptr) return;
    if (const auto lane = stream->lanes.find(endpoint.peer()); lane != stream->lanes.end()) {
        lane->second.acknowledge(envelope->consumed);
        lane->second.theirs = *sync;
    }
}

MatchResult Executor::match(Endpoint& endpoint, const Envelope& envelope, Bytes payload,
                            bool must_take) {
    const MessageKind kind = envelope.message_kind();
    const bool is_data = kind <= MessageKind::offer;
    Stream* stream = workspace_.streams.find(envelope.stream);

    if (stream == nullptr ||
        static_cast<std::int32_t>(envelope.sequence - stream->next_sequence) >= 0) {
        if (!must_take) return MatchResult::deferred;
        if (stream == nullptr && workspace_.streams.was_closed(envelope.stream)) {
            if (kind == MessageKind::offer) {
                decline(endpoint, envelope);
                workspace_.discard(endpoint, payload);
            }
            return MatchResult::unexpected;
        }
        // Other notices answer an offer, so theirs is a call that has been and gone.
        if (is_data || kind == MessageKind::abort) {
            workspace_.streams.set_aside(workspace_.streams.find_or_add(envelope.stream), endpoint,
                                         envelope, payload);
        }
        return MatchResult::unexpected;
    }

    const std::uint32_t position = envelope.sequence - stream->oldest();
    Run* run = position < stream->runs.size() ? stream->runs[position] : nullptr;
    if (run == nullptr || run->ended()) {
        if (is_data) note_stray(*stream, endpoint, envelope);
        if (kind == MessageKind::abort) stream->note_failure(envelope.sequence);
        if (kind == MessageKind::offer) {
            decline(endpoint, envelope);
            workspace_.discard(endpoint, payload);
        }
        return MatchResult::unexpected;
    }
    const MatchResult result = run->deliver(endpoint, envelope, payload, must_take);
    if (kind == MessageKind::offer && !run->uses(endpoint)) decline(endpoint, envelope);
    if (result != MatchResult::deferred) wake(*run);
    return result;
}

// Two roots of one broadcast, say, both send and both finish before either can notice.
void Executor::note_stray(Stream& stream, const Endpoint& endpoint, const Envelope& envelope) {
    if (stream.has_failed_since(envelope.sequence) || stream.members == nullptr) return;
    stream.note_failure(envelope.sequence);
    const std::string cause = cat(
        workspace_.describe_self(*stream.members), " finished call #",
        Stream::call_number(envelope.sequence), " without the ", envelope.length, " bytes that ",
        Workspace::describe_peer(*stream.members, endpoint), " sent it with root ", envelope.root);
    const auto collective =
        static_cast<Collective>(envelope.signature.collective % collective_count);
    workspace_.report(stream, collective, Outcome::mismatch, cause);
    workspace_.abort_to_all(stream, envelope.sequence, Outcome::mismatch, cause);
    // A program that handles errors has a right to its next call.
    if (!stream.members->errors_are_fatal()) return;
    if (stream.runs.empty()) {
        stream.fails_next_call = true;
        return;
    }
    stream.runs.front()->fail_in_silence(Outcome::mismatch, cause);
    wake(*stream.runs.front());
}

void Executor::deliver_early(Run& run) {
    const auto early = run.plan().stream->early.extract(run.sequence());
    if (!early) return;
    for (const EarlyMessage& message : early.mapped()) {
        try {
            run.deliver(*message.endpoint, message.envelope, message.payload, true);
            if (message.envelope.message_kind() == MessageKind::offer &&
                !run.uses(*message.endpoint)) {
                decline(*message.endpoint, message.envelope);
            }
        } catch (const Error& error) {
            message.endpoint->fail(error.what());
        }
    }
}

void Executor::on_failure(Endpoint& endpoint) {
    for (const std::unique_ptr<Run>& run : running_) {
        if (!run->uses(endpoint)) continue;
        fail_for(*run, endpoint);
        wake(*run);
    }
}

void Executor::fail_for(Run& run, const Endpoint& endpoint) {
    try {
        const Members& members = *run.plan().stream->members;
        run.fail(Outcome::endpoint_failed,
                 cat(workspace_.describe_self(members), " lost ",
                     Workspace::describe_peer(members, endpoint), ": ", endpoint.failure()));
    } catch (const std::bad_alloc&) {
        run.fail(Outcome::out_of_memory, "out of memory");
    }
}

}  // namespace qpchain

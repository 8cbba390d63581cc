// Finds the call that a message belongs to, by stream and sequence.
#include "chain/engine/executor.hpp"

namespace qpchain {

// The sender of an offer that no wait will answer would otherwise hang.
void Executor::decline(const Link& link, const Envelope& offer) {
    workspace_.give_up(link.peer(), offer.stream, offer.sequence, Outcome::mismatch, {});
}

void Executor::read_letter(Letter& letter, Bytes body) {
    const auto envelope = take<Envelope>(body);
    if (!envelope || envelope->message_kind() != MessageKind::give_up)
        throw Error("malformed notice");
    if (parked_.plan) unpark();
    match(workspace_.network.link_to(letter.peer), *envelope, body, true);
}

Uptake Executor::on_message(Link& link, Role role, const Arrival& arrival, bool must_take) {
    if (role == Role::barrier) return match_compact_signal(link, arrival.immediate, must_take);
    if (role == Role::large_buffer && arrival.header.empty()) {
        // A token that is not granted belonged to a call that has failed.
        if (const GrantTable::Entry grant = workspace_.grants.find(arrival.immediate);
            grant.run != nullptr) {
            grant.run->note_write(link, grant.task, arrival.immediate);
            workspace_.grants.remove(arrival.immediate);
            wake(*grant.run);
        }
        return Uptake::used;
    }
    Bytes header = arrival.header;
    const auto envelope = take<Envelope>(header);
    if (!envelope || envelope->message_kind() > MessageKind::offer)
        throw Error("malformed message");
    return match(link, *envelope, arrival.payload, must_take);
}

Uptake Executor::match_compact_signal(Link& link, std::uint32_t signal, bool must_take) {
    const Stream* stream = workspace_.streams.find_by_alias(CompactSignal::alias(signal));
    if (stream == nullptr) return Uptake::set_aside;
    const Envelope envelope{.stream = stream->key,
                            .signature = {0, static_cast<std::uint64_t>(Collective::barrier), 0},
                            .sequence = CompactSignal::sequence(signal, stream->oldest()),
                            .step = CompactSignal::step(signal),
                            .kind = static_cast<std::uint32_t>(MessageKind::signal)};
    return match(link, envelope, {}, must_take);
}

void Executor::on_notice(Link& link, Bytes notice) {
    const auto envelope = take<Envelope>(notice);
    if (!envelope || envelope->message_kind() < MessageKind::grant ||
        envelope->message_kind() > MessageKind::sync) {
        throw Error("malformed notice");
    }
    if (envelope->message_kind() != MessageKind::sync) {
        match(link, *envelope, notice, true);
        return;
    }
    const auto sync = take<Sync>(notice);
    if (!sync || sync->alias > Sync::no_alias) throw Error("malformed sync notice");
    // The communicator may have been freed since.
    Stream* stream = workspace_.streams.find(envelope->stream);
    if (stream == nullptr) return;
    if (const auto lane = stream->lanes.find(link.peer()); lane != stream->lanes.end()) {
        lane->second.acknowledge(envelope->consumed);
        lane->second.theirs = *sync;
    }
}

Uptake Executor::match(Link& link, const Envelope& envelope, Bytes payload, bool must_take) {
    const MessageKind kind = envelope.message_kind();
    const bool is_data = kind <= MessageKind::offer;
    Stream* stream = workspace_.streams.find(envelope.stream);

    if (stream == nullptr ||
        static_cast<std::int32_t>(envelope.sequence - stream->next_sequence) >= 0) {
        if (!must_take) return Uptake::left;
        if (stream == nullptr && workspace_.streams.was_closed(envelope.stream)) {
            if (kind == MessageKind::offer) {
                decline(link, envelope);
                workspace_.discard(link, payload);
            }
            return Uptake::set_aside;
        }
        // Other notices answer an offer, so theirs is a call that has been and gone.
        if (is_data || kind == MessageKind::give_up) {
            workspace_.streams.set_aside(workspace_.streams.find_or_add(envelope.stream), link,
                                         envelope, payload);
        }
        return Uptake::set_aside;
    }

    const std::uint32_t position = envelope.sequence - stream->oldest();
    Run* run = position < stream->runs.size() ? stream->runs[position] : nullptr;
    if (run == nullptr || run->ended()) {
        if (is_data) note_stray(*stream, link, envelope);
        if (kind == MessageKind::give_up) stream->note_failure(envelope.sequence);
        if (kind == MessageKind::offer) {
            decline(link, envelope);
            workspace_.discard(link, payload);
        }
        return Uptake::set_aside;
    }
    const Uptake uptake = run->deliver(link, envelope, payload, must_take);
    if (kind == MessageKind::offer && !run->uses(link)) decline(link, envelope);
    if (uptake != Uptake::left) wake(*run);
    return uptake;
}

// Two roots of one broadcast, say, both send and both finish before either can notice.
void Executor::note_stray(Stream& stream, const Link& link, const Envelope& envelope) {
    if (stream.has_failed_since(envelope.sequence) || stream.members == nullptr) return;
    stream.note_failure(envelope.sequence);
    const std::string cause = cat(
        workspace_.describe_self(*stream.members), " finished call #",
        Stream::call_number(envelope.sequence), " without the ", envelope.length, " bytes that ",
        Workspace::describe_peer(*stream.members, link), " sent it with root ", envelope.root);
    const auto collective =
        static_cast<Collective>(envelope.signature.collective % collective_count);
    workspace_.report(stream, collective, Outcome::mismatch, cause);
    workspace_.give_up_to_all(stream, envelope.sequence, Outcome::mismatch, cause);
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
            run.deliver(*message.link, message.envelope, message.payload, true);
            if (message.envelope.message_kind() == MessageKind::offer && !run.uses(*message.link)) {
                decline(*message.link, message.envelope);
            }
        } catch (const Error& error) {
            message.link->fail(error.what());
        }
    }
}

void Executor::on_failure(Link& link) {
    for (const std::unique_ptr<Run>& run : running_) {
        if (!run->uses(link)) continue;
        fail_for(*run, link);
        wake(*run);
    }
}

void Executor::fail_for(Run& run, const Link& link) {
    try {
        const Members& members = *run.plan().stream->members;
        run.fail(Outcome::link_failed,
                 cat(workspace_.describe_self(members), " lost ",
                     Workspace::describe_peer(members, link), ": ", link.failure()));
    } catch (const std::bad_alloc&) {
        run.fail(Outcome::out_of_memory, "out of memory");
    }
}

}  // namespace qpchain

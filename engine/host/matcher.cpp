#include "engine/host/matcher.hpp"

#include "engine/host/protocols/rendezvous.hpp"

namespace qpchain {

MatchResult Matcher::on_signal(Endpoint& endpoint, std::uint32_t signal, bool must_take) {
    const Stream* stream = state_.streams.find_by_alias(CompactSignal::alias(signal));
    if (stream == nullptr) return MatchResult::unexpected;
    const Envelope envelope{.stream = stream->key,
                            .signature = {0, static_cast<std::uint64_t>(Collective::barrier), 0},
                            .step = CompactSignal::step(signal),
                            .kind = static_cast<std::uint32_t>(MessageKind::signal),
                            .sequence = CompactSignal::sequence(signal, stream->oldest())};
    return match(state_.flow_control.peer_of(endpoint),
                 {envelope, {}, must_take, endpoint.is_early()});
}

MatchResult Matcher::on_data(Endpoint& endpoint, const Arrival& received, bool must_take) {
    Arrival arrival = received;
    Envelope widened;
    ShortEnvelope::widen(arrival, widened);
    Bytes header = arrival.header;
    const auto envelope = take<Envelope>(header);
    if (!envelope || envelope->message_kind() > MessageKind::data) throw Error("malformed message");
    Peer& peer = state_.flow_control.peer_of(endpoint);
    if (envelope->message_kind() == MessageKind::rts && Rts::parse(arrival.payload).is_long == 0)
        state_.flow_control.note_shortage(peer);
    return match(peer, {*envelope, arrival.payload, must_take, endpoint.is_early()});
}

void Matcher::on_write(Endpoint& endpoint, std::uint32_t token) {
    // A token that is not expected belonged to a call that has failed.
    if (const auto ack = state_.expected_writes.extract(token))
        match(state_.flow_control.peer_of(endpoint), {ack.mapped(), {}});
}

void Matcher::on_notice(Endpoint& endpoint, Bytes notice) {
    const auto envelope = take<Envelope>(notice);
    if (!envelope || envelope->message_kind() < MessageKind::cts ||
        envelope->message_kind() > MessageKind::sync) {
        throw Error("malformed notice");
    }
    Peer& peer = state_.flow_control.peer_of(endpoint);
    if (envelope->message_kind() == MessageKind::sync)
        return state_.flow_control.receive_sync(peer, {*envelope, notice});
    match(peer, {*envelope, notice});
}

void Matcher::on_abort_notice(Endpoint& endpoint, Bytes notice) {
    const auto envelope = take<Envelope>(notice);
    if (!envelope || (envelope->message_kind() != MessageKind::abort &&
                      envelope->message_kind() != MessageKind::probe))
        throw Error("malformed notice");
    match(state_.flow_control.peer_of(endpoint), {*envelope, notice});
}

void Matcher::sweep_board() {
    NodeBoard& board = *state_.board;
    swept_ = (swept_ + 1) % board.size();
    if (swept_ == board.self() || !board.reaches(swept_)) return;
    const PeerId writer = board.process_at(swept_);
    board.sweep(swept_, [&](const shm::PostSummary& summary) {
        const auto post = std::bit_cast<PostEnvelope>(summary);
        Stream* stream = state_.streams.find(post.stream);
        if (stream == nullptr) return state_.streams.was_closed(post.stream);
        if (!stream->has_started(post.sequence)) return false;
        if (Run* run = stream->run_of(post.sequence)) return run->rejects(writer, post);
        const Endpoint& endpoint = state_.network.endpoint_to(writer);
        if (!stream->is_observed(endpoint, {post.envelope(), {}}))
            note_stray(*stream, endpoint, post.envelope());
        return true;
    });
    if (board.is_still_there(swept_)) return;
    board.exclude(swept_);
    // It has failed all its endpoints, and says why to whoever connects.
    state_.network.endpoint_to(writer).connect(Role::regular);
}

void Matcher::on_failure(Endpoint& endpoint) {
    const std::uint32_t index =
        state_.board ? state_.board->index_of(endpoint.peer()) : NodeBoard::none;
    if (index != NodeBoard::none) state_.board->exclude(index);
    for (const std::unique_ptr<Run>& run : runs_) {
        if (run->uses(endpoint)) run->fail_for(endpoint);
    }
}

MatchResult Matcher::match(Peer& peer, const Message& message) {
    const Envelope& envelope = message.envelope;
    Stream* stream = state_.streams.find(envelope.stream);
    if (stream != nullptr && stream->has_started(envelope.sequence))
        return match_started(stream, peer, message);
    if (!message.must_take) return MatchResult::deferred;
    // Any other message answers one of ours. If that call is no longer running, it is dropped.
    if (!envelope.is_unsolicited()) return MatchResult::unexpected;
    if (stream == nullptr && state_.streams.was_closed(envelope.stream))
        return match_started(nullptr, peer, message);
    Recycler::Pointer<std::byte> payload = state_.memory.make_bytes(message.payload.size());
    copy_short(payload.get(), message.payload);
    state_.streams.find_or_add(envelope.stream)
        .unexpected[envelope.sequence]
        .push_back({&peer, envelope, std::move(payload), message.is_early});
    return MatchResult::unexpected;
}

// The stream is null if it has been closed.
MatchResult Matcher::match_started(Stream* stream, Peer& peer, const Message& message) {
    const Envelope& envelope = message.envelope;
    const MessageKind kind = message.kind();
    Run* run = stream != nullptr ? stream->run_of(envelope.sequence) : nullptr;
    MatchResult result = MatchResult::unexpected;
    if (run != nullptr) {
        result = run->deliver(peer.endpoint, message);
    } else if (stream != nullptr && !stream->is_observed(peer.endpoint, message)) {
        if (kind == MessageKind::abort) stream->note_failure(envelope.sequence);
        if (kind <= MessageKind::data) note_stray(*stream, peer.endpoint, envelope);
    }
    if (kind == MessageKind::eager && result != MatchResult::deferred)
        state_.flow_control.release(peer, envelope.offset, message.payload.size());
    if (kind == MessageKind::rts && (run == nullptr || run->outcome() != Outcome::success)) {
        // Abort the sender, or it waits for ever. A failed run tells its own peers itself.
        Rendezvous::discard(state_, peer.endpoint, Rts::parse(message.payload));
        if (run == nullptr || !run->uses(peer.endpoint)) {
            state_.reporter.send_abort(peer.endpoint.peer(), envelope.stream, envelope.sequence,
                                       Outcome::mismatch, {});
        }
    }
    return result;
}

void Matcher::match_unexpected(Stream& stream, std::uint32_t sequence) {
    if (stream.unexpected.empty()) return;
    const auto messages = stream.unexpected.extract(sequence);
    if (!messages) return;
    for (const UnexpectedMessage& each : messages.mapped()) {
        try {
            match_started(&stream, *each.peer, each.message());
        } catch (const Error& error) {
            each.peer->endpoint.fail(error.what());
        }
    }
}

// Two roots of one broadcast, say, both send and both finish before either can notice.
void Matcher::note_stray(Stream& stream, const Endpoint& endpoint, const Envelope& envelope) {
    if (stream.has_failed_since(envelope.sequence) || stream.members == nullptr) return;
    stream.note_failure(envelope.sequence);
    const std::string cause = cat(
        state_.reporter.describe_self(stream), " finished call #",
        Stream::call_number(envelope.sequence), " without the ", envelope.length, " bytes that ",
        FailureReporter::describe_peer(stream, endpoint), " sent it with root ", envelope.root);
    const auto collective =
        static_cast<Collective>(envelope.signature.collective % collective_count);
    state_.reporter.print(stream, collective, Outcome::mismatch, cause);
    state_.reporter.send_abort_to_all(stream, envelope.sequence, Outcome::mismatch, cause);
    // A program that handles errors has a right to its next call.
    if (!stream.members->errors_are_fatal()) return;
    if (stream.runs.empty()) {
        stream.fails_next_call = true;
    } else {
        stream.runs.front()->fail_in_silence(Outcome::mismatch, cause);
    }
}

}  // namespace qpchain

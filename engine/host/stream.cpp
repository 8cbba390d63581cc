#include "engine/host/stream.hpp"

#include <algorithm>

namespace qpchain {

std::shared_ptr<Stream> StreamTable::open(std::uint64_t key, const Members& members, Form form) {
    Stream& stream = find_or_add(key);
    stream.members = &members;
    stream.form = form;
    return by_key_.at(key);
}

void StreamTable::close(Stream& stream) {
    if (stream.alias != Sync::no_alias) {
        by_alias_[stream.alias] = nullptr;
        // A failed call's signals may still be on their way, and must not reach another stream.
        if (!stream.last_failed) free_aliases_.push_back(stream.alias);
    }
    closed_[closings_++ % closed_.size()] = stream.key;
    stream.early.clear();
    stream.members = nullptr;
    by_key_.erase(stream.key);
}

Stream* StreamTable::find(std::uint64_t key) const {
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? nullptr : found->second.get();
}

Stream& StreamTable::find_or_add(std::uint64_t key) {
    if (Stream* stream = find(key)) return *stream;
    return *by_key_.emplace(key, std::make_shared<Stream>(key, &early_memory_)).first->second;
}

void StreamTable::set_aside(Stream& stream, Endpoint& endpoint, const Envelope& envelope,
                            Bytes payload) {
    stream.early[envelope.sequence].push_back(
        {&endpoint, envelope,
         std::pmr::vector<std::byte>(payload.begin(), payload.end(), &early_memory_)});
}

void StreamTable::offer_alias(Stream& stream, Lane& lane) {
    if (stream.alias == Sync::no_alias) {
        if (free_aliases_.empty()) {
            // With no alias left, signals simply keep their envelopes.
            if (by_alias_.size() == Sync::no_alias) return;
            by_alias_.push_back(nullptr);
            // Closing a stream must not allocate.
            free_aliases_.reserve(by_alias_.capacity());
            free_aliases_.push_back(static_cast<std::uint32_t>(by_alias_.size() - 1));
        }
        stream.alias = free_aliases_.back();
        free_aliases_.pop_back();
        by_alias_[stream.alias] = &stream;
    }
    lane.ours_told = {stream.alias, stream.oldest()};
    send_sync(stream, lane);
}

void StreamTable::send_sync(const Stream& stream, Lane& lane) {
    lane.consumed_told = lane.consumed;
    queue_notice(*lane.endpoint, Role::sync, {.stream = stream.key, .consumed = lane.consumed},
                 MessageKind::sync, bytes_of(lane.ours_told));
    lane.endpoint->flush();
}

std::uint64_t queue_notice(Endpoint& endpoint, Role role, Envelope envelope, MessageKind kind,
                           Bytes body, Bytes tail) {
    envelope.kind = static_cast<std::uint32_t>(kind);
    return endpoint.queue_control(role, ControlKind::notice, {bytes_of(envelope), body, tail});
}

}  // namespace qpchain

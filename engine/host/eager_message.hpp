// How a message is cut into fragments and posted. The inline path and the protocols share this.
#pragma once

#include "engine/host/host_plan.hpp"

namespace qpchain {

// Sends with equal nonzero tokens have the same payload, which a transport may stage once.
inline std::uint64_t share_token(std::uint64_t call_serial, const Task& task,
                                 std::uint64_t offset) {
    return task.share == 0 ? 0 : mix(mix(call_serial, task.share), offset) | 1;
}

// The length of the next fragment, when `left` bytes are ready to go.
[[gnu::always_inline]] inline std::uint64_t next_fragment(const HostPlan& plan,
                                                          const QueuePair& queue,
                                                          std::uint64_t left) {
    std::uint64_t room = queue.max_send_bytes() - sizeof(Envelope);
    if (left <= room) [[likely]]
        return left;
    // Later fragments then start on a cache line, if the buffer does.
    if (room > 4 * KiB) room -= room % (2 * cache_line);
    return plan.piece_within(room);
}

[[gnu::noinline]] inline bool post_short(Channel& channel, const Envelope& envelope,
                                         Bytes payload) {
    const ShortEnvelope brief = ShortEnvelope::of(envelope);
    return channel.try_send(bytes_of(brief), payload, 0);
}

// False if it must wait for a credit or for room. The flow's sync rides along.
[[gnu::always_inline]] inline bool post_fragment(Channel& channel, Flow& flow, Envelope envelope,
                                                 std::uint64_t offset, Bytes payload,
                                                 std::uint64_t token) {
    envelope.offset = static_cast<std::uint32_t>(offset);
    envelope.consumed = flow.consumed;
    // In shared memory the full envelope lies in the same cache line, and is quicker to check.
    if (channel.transport_to_poll() != nullptr &&
        ShortEnvelope::can_replace(envelope, payload.size())) [[unlikely]] {
        if (!post_short(channel, envelope, payload)) return false;
    } else if (!channel.try_send(bytes_of(envelope), payload, token)) {
        return false;
    }
    flow.consumed_told = envelope.consumed;
    return true;
}

}  // namespace qpchain

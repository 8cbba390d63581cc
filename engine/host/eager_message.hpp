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

// False if it must wait for a credit or for room. The flow's sync rides along.
template <class Queue>
[[gnu::always_inline]] inline bool post_fragment(Channel& channel, Queue& queue, Flow& flow,
                                                 const Envelope& envelope, std::uint32_t sequence,
                                                 std::uint64_t offset, Bytes payload,
                                                 std::uint64_t token) {
    const EnvelopeHeader header{envelope, static_cast<std::uint32_t>(offset), sequence,
                                flow.consumed};
    if (!channel.try_send(queue, header, payload, token)) return false;
    flow.consumed_told = header.consumed;
    return true;
}

}  // namespace qpchain

// Signals with no payload. The immediate says which, so credits can ride along only where even an
// empty receive has room for them.
#pragma once

#include "qp-setup/network.hpp"

namespace qpchain::roles::barrier {

// False if the signal must wait for a credit or for room.
template <class Queue>
[[gnu::always_inline]] inline bool try_signal(Channel& channel, Queue& queue,
                                              std::uint32_t signal) {
    if (!channel.has_credit()) return false;
    if (queue.max_send_bytes() < sizeof channel.allowed())
        return channel.post(queue, NoHeader{}, {}, signal);
    if (!channel.post(queue, PlainHeader{channel.allowed()}, {}, signal)) return false;
    channel.mark_credits_told();
    return true;
}

template <class Queue>
[[gnu::always_inline]] inline bool peek(Channel& channel, Queue& queue, Arrival& arrival) {
    if (!queue.peek(arrival, 0)) return false;
    if (const auto limit = take<std::uint32_t>(arrival.payload)) channel.accept_credits(*limit);
    return true;
}

inline void setup(RoleDescription& role) {
    role.name = "barrier";
    role.per_peer = QueueShape::per_peer(62);
    role.shared = QueueShape::shared(8192, 32);
    role.prepost_recv = prepost_to_rd_num;
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        return peek(channel, channel.queue_pair(), arrival);
    };
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool must_take) {
        return endpoint.listener().on_signal(endpoint, arrival.immediate, must_take);
    };
}

}  // namespace qpchain::roles::barrier

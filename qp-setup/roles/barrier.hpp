// Signals with no payload. The immediate says which, so credits can ride along only where even an
// empty receive has room for them.
#pragma once

#include "qp-setup/network.hpp"

namespace qpchain::roles::barrier {

// False if the signal must wait for a credit or for room.
inline bool try_signal(Channel& channel, std::uint32_t signal) {
    const std::uint32_t limit = channel.allowed();
    const bool has_room = channel.queue_pair().max_send_bytes() >= sizeof limit;
    if (!channel.has_credit() ||
        !channel.post({.header = has_room ? bytes_of(limit) : Bytes(), .immediate = signal})) {
        return false;
    }
    if (has_room) channel.mark_credits_told();
    return true;
}

inline bool get_preposted_recv(Channel& channel, Arrival& arrival) {
    if (!channel.queue_pair().peek(arrival, 0)) return false;
    if (const auto limit = take<std::uint32_t>(arrival.payload)) channel.accept_credits(*limit);
    return true;
}

inline void setup(RoleDescription& role) {
    role.name = "barrier";
    role.per_peer = QueueShape::per_peer(62);
    role.shared = QueueShape::shared(8192, 32);
    role.prepost_recv = prepost_to_rd_num;
    role.get_preposted_recv = get_preposted_recv;
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool must_take) {
        return endpoint.listener().on_signal(endpoint, arrival.immediate, must_take);
    };
}

}  // namespace qpchain::roles::barrier

// Eager data, inline when tiny and otherwise copied, and the RTS of a longer message.
#pragma once

#include "qp-setup/network.hpp"

namespace qpchain::roles::regular {

inline bool get_preposted_recv(Channel& channel, Arrival& arrival) {
    if (!channel.queue_pair().peek(arrival, data_header_bytes)) return false;
    channel.accept_credits(arrival.immediate);
    return true;
}

inline void setup(RoleDescription& role) {
    role.name = "regular";
    role.buffer_bytes = 8 * KiB + data_header_bytes;
    role.least_buffer_bytes = 128;
    role.per_peer = QueueShape::per_peer(31);
    role.shared = QueueShape::shared(2048, 32);
    role.config_qp = [](QpAttributes& attributes) {
        attributes.inline_bytes = std::min(attributes.buffer_bytes, 248U);
    };
    role.prepost_recv = prepost_to_rd_num;
    role.get_preposted_recv = get_preposted_recv;
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool must_take) {
        return endpoint.listener().on_data(endpoint, arrival, must_take);
    };
}

}  // namespace qpchain::roles::regular

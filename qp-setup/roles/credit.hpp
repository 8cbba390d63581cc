// Receive credits that could not ride on data, and the CTS and FIN of a rendezvous.
#pragma once

#include "qp-setup/roles/control.hpp"

namespace qpchain::roles::credit {

// For each role, how many messages the peer may have sent in all. Being cumulative, these may
// cross with the credits that ride on data.
using Limits = std::array<std::uint32_t, role_count>;

// False if credits are due and cannot be sent yet.
inline bool return_credits(Endpoint& endpoint, Channel& own) {
    const std::span<Channel, role_count> channels = endpoint.channels();
    const auto owes = [](const Channel& channel) { return channel.owes_credits(); };
    if (std::none_of(channels.begin(), channels.end(), owes)) return true;
    // Returns may use the reserved receives, but the very last one only if it gives credits of this
    // queue pair back. Whichever side spends its last credit later has thereby refilled the other,
    // so the two are never both without one.
    if (own.credits() < (own.has_untold_credits() ? 1U : 2U) || endpoint.holds_back(own))
        return false;
    Limits limits{};
    for (std::size_t role = 0; role < role_count; ++role) limits[role] = channels[role].allowed();
    constexpr ControlKind kind = ControlKind::credits;
    if (!own.post({bytes_of(kind), bytes_of(limits), own.allowed()})) return false;
    for (Channel& channel : channels) channel.mark_credits_told();
    return true;
}

inline void accept_credits(Endpoint& endpoint, Bytes message) {
    const auto limits = take<Limits>(message);
    if (!limits) throw Error("malformed control message");
    for (std::size_t role = 0; role < role_count; ++role)
        endpoint.channels()[role].accept_credits((*limits)[role]);
}

inline void setup(RoleDescription& role) {
    role.name = "credit";
    control::setup(role);
    role.per_peer = QueueShape::per_peer(28);
    role.shared = QueueShape::shared(4096, 16);
    role.per_peer.rd_rsv = role.shared.rd_rsv = 2;
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool /*must_take*/) {
        if (!control::pass_notice(endpoint, arrival, ControlKind::credits))
            accept_credits(endpoint, arrival.payload);
        return MatchResult::consumed;
    };
    role.flush = [](Endpoint& endpoint, Channel& channel) {
        const bool sent_notices = control::flush(endpoint, channel);
        return return_credits(endpoint, channel) && sent_notices;
    };
}

}  // namespace qpchain::roles::credit

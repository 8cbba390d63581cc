// How much of a stream a rank has consumed, and the handshakes that connect other roles.
#pragma once

#include "qp-setup/roles/control.hpp"

namespace qpchain::roles::sync {

inline void setup(RoleDescription& role) {
    role.name = "sync";
    control::setup(role);
    role.per_peer = QueueShape::per_peer(16);
    role.shared = QueueShape::shared(4096, 8);
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool /*must_take*/) {
        if (!control::pass_notice(endpoint, arrival, ControlKind::handshake))
            endpoint.handshake().receive(arrival.payload);
        return MatchResult::consumed;
    };
}

}  // namespace qpchain::roles::sync

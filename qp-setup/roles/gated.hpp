// Work requests that a NIC runs with no CPU. A request has a queue pair of its own to each peer, so
// one that waits holds up no other.
//
// Nothing is preposted and there are no credits. A send waits at the sender, retried for ever,
// until the receiver starts its call and posts a receive: that is the gate.
#pragma once

#include "qp-setup/role.hpp"

namespace qpchain::roles::gated {

inline void setup(RoleDescription& role) {
    role.name = "gated";
    // The gate and the notice, for each call that may be posted. A request sets the send depth.
    role.per_peer.rd_num = 8;
    role.config_qp = [](QpAttributes& attributes) {
        attributes.rnr_retry = 7;
        // 60 us: a late receiver waits half of that, and each waiting queue sends 17,000 packets a
        // second.
        attributes.rnr_timer = 5;
    };
}

}  // namespace qpchain::roles::gated

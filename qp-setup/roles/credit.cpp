// Receive credits that could not ride on data, and ready-to-receive notices.
#include "qp-setup/roles/roles.hpp"

namespace qpchain::roles {

void setup_credit(RoleDescription& role) {
    role.name = "credit";
    setup_control(role);
    role.per_peer = per_peer_shape(28);
    role.shared = shared_shape(4096, 16);
    role.per_peer.rd_rsv = role.shared.rd_rsv = 2;
}

}  // namespace qpchain::roles

// How much of a stream a rank has consumed, and the requests that connect other roles.
#include "qp-setup/roles/roles.hpp"

namespace qpchain::roles {

void setup_sync(RoleDescription& role) {
    role.name = "sync";
    setup_control(role);
    role.per_peer = per_peer_shape(16);
    role.shared = shared_shape(4096, 8);
}

}  // namespace qpchain::roles

// Signals with no payload. The immediate says which, so credits can ride along only in a
// shared-memory slot.
#include "qp-setup/channel.hpp"
#include "qp-setup/roles/roles.hpp"

namespace qpchain::roles {

void setup_barrier(RoleDescription& role) {
    role.name = "barrier";
    role.per_peer = per_peer_shape(62);
    role.shared = shared_shape(8192, 32);
    role.prepost_recv = prepost_to_rd_num;
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        if (!channel.queue_pair().peek(arrival, 0)) return false;
        channel.accept_credits_beside_signal(arrival.payload);
        return true;
    };
}

}  // namespace qpchain::roles

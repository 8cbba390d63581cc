// Signals with no payload. The immediate says which, so no credits can ride along.
#include "qp-setup/channel.hpp"
#include "qp-setup/roles/roles.hpp"

namespace qpchain::roles {

void setup_barrier(RoleDescription& role) {
    role.name = "barrier";
    role.per_peer = per_peer_shape(62);
    role.shared = shared_shape(8192, 32);
    role.prepost_recv = prepost_to_rd_num;
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        return channel.queue_pair().peek(arrival, 0);
    };
}

}  // namespace qpchain::roles

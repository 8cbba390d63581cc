// Bulk data. A zero-copy write uses an empty receive for its completion notice; a transport with
// no writes stages long fragments in memory of its own.
#include "qp-setup/channel.hpp"
#include "qp-setup/roles/roles.hpp"

namespace qpchain::roles {

void setup_large_buffer(RoleDescription& role) {
    role.name = "large-buffer";
    role.per_peer = per_peer_shape(31);
    role.shared = shared_shape(4096, 32);
    role.config_qp = [](QpAttributes& attributes) { attributes.bulk = true; };
    role.prepost_recv = prepost_to_rd_num;
    role.alloc_resource = [](Channel& channel) {
        channel.bounce = channel.interface().bounce_pool();
    };
    role.dealloc_resource = [](Channel& channel) { channel.bounce.reset(); };
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        if (!channel.queue_pair().peek(arrival, data_header_bytes)) return false;
        // A completion notice spends its immediate on naming the write.
        if (!arrival.header.empty()) channel.accept_credits(arrival.immediate);
        return true;
    };
}

}  // namespace qpchain::roles

// Eager data, inline when tiny and otherwise copied, and offers of longer messages.
#include <algorithm>

#include "qp-setup/channel.hpp"
#include "qp-setup/roles/roles.hpp"

namespace qpchain::roles {

void setup_regular(RoleDescription& role) {
    role.name = "regular";
    role.buffer_bytes = 8 * KiB + data_header_bytes;
    role.least_buffer_bytes = 128;
    role.per_peer = per_peer_shape(31);
    role.shared = shared_shape(2048, 32);
    role.config_qp = [](QpAttributes& attributes) {
        attributes.inline_bytes = std::min(attributes.buffer_bytes, 248U);
    };
    role.prepost_recv = prepost_to_rd_num;
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        if (!channel.queue_pair().peek(arrival, data_header_bytes)) return false;
        channel.accept_credits(arrival.immediate);
        return true;
    };
}

}  // namespace qpchain::roles

#include <algorithm>

#include "qp-setup/channel.hpp"
#include "qp-setup/roles/roles.hpp"
#include "qp-setup/wire.hpp"

namespace qpchain::roles {

QueueShape per_peer_shape(std::uint32_t rd_num) {
    return {.mode = ReceiveMode::per_peer,
            .rd_num = rd_num,
            .rd_low = std::max(1U, rd_num * 3 / 4),
            .rd_win = std::max(2U, rd_num / 2)};
}

QueueShape shared_shape(std::uint32_t rd_num, std::uint32_t sd_max) {
    QueueShape shape = per_peer_shape(rd_num);
    shape.mode = ReceiveMode::shared;
    shape.sd_max = sd_max;
    shape.rd_win = std::max(2U, sd_max / 2);
    return shape;
}

std::uint32_t prepost_to_rd_num(const QueueShape& shape, ReceiveQueue& queue, std::uint32_t held) {
    const std::uint32_t missing = shape.rd_num + shape.rd_rsv - held;
    if (missing > 0) queue.post(missing);
    return missing;
}

void setup_control(RoleDescription& role) {
    role.buffer_bytes = role.least_buffer_bytes = control_message_bytes;
    role.connects_first = true;
    // Credit returns fit in this, so they never wait for a staging buffer.
    role.config_qp = [](QpAttributes& attributes) { attributes.inline_bytes = 120; };
    role.prepost_recv = prepost_to_rd_num;
    role.alloc_resource = [](Channel& channel) { channel.backlog = std::make_unique<Backlog>(); };
    role.dealloc_resource = [](Channel& channel) { channel.backlog.reset(); };
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        if (!channel.queue_pair().peek(arrival, sizeof(ControlKind))) return false;
        channel.accept_credits(arrival.immediate);
        return true;
    };
}

}  // namespace qpchain::roles

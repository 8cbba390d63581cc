// Each role's setup function, and the hooks that several roles share.
#pragma once

#include "qp-setup/role.hpp"

namespace qpchain::roles {

void setup_barrier(RoleDescription& role);
void setup_regular(RoleDescription& role);
void setup_sync(RoleDescription& role);
void setup_credit(RoleDescription& role);
void setup_large_buffer(RoleDescription& role);

// Refills after a quarter of the receives, and returns credits after two refills: the first
// refill's credits have time to ride on data.
QueueShape per_peer_shape(std::uint32_t rd_num);
QueueShape shared_shape(std::uint32_t rd_num, std::uint32_t sd_max);

std::uint32_t prepost_to_rd_num(const QueueShape& shape, ReceiveQueue& queue, std::uint32_t held);

// What sync and credit have in common: small messages that queue in software when they must.
void setup_control(RoleDescription& role);

}  // namespace qpchain::roles

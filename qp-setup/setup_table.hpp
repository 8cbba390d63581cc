// The one table that says how each kind of queue pair is configured and preposted.
#pragma once

#include <array>
#include <string>

#include "qp-setup/role.hpp"
#include "support/parameter.hpp"

namespace qpchain {

struct SetupTable {
    SetupTable();

    const RoleDescription& operator[](Role role) const {
        return role == Role::gated ? gated : roles[static_cast<std::size_t>(role)];
    }

    // `can_share`: both ends have shared receive queues.
    const QueueShape& shape_of(Role role, bool can_share, std::uint32_t job_size) const;
    QpAttributes attributes_of(Role role, const QueueShape& shape) const;

    std::array<RoleDescription, role_count> roles;
    RoleDescription gated;
    // Jobs of at least this many ranks share receive queues, unless told otherwise.
    std::uint32_t srq_ranks = 256;
    // The bytes in one zero-copy write, and so in one bounce buffer.
    std::uint32_t bulk_fragment = 512 * KiB;
};

void declare_parameters(SetupTable& table, Parameters& parameters);

// Applies a `receive_queues` value and returns it in full. Throws an Error that says what is valid.
std::string apply_receive_queues(SetupTable& table, std::string_view text);

// One entry of such a value.
std::string format_entry(const RoleDescription& role, const QueueShape& shape);

}  // namespace qpchain

#include "qp-setup/setup_table.hpp"

#include "qp-setup/roles/barrier.hpp"
#include "qp-setup/roles/credit.hpp"
#include "qp-setup/roles/gated.hpp"
#include "qp-setup/roles/large_buffer.hpp"
#include "qp-setup/roles/regular.hpp"
#include "qp-setup/roles/sync.hpp"

namespace qpchain {
namespace {

// In the order of Role.
constexpr std::array setup_functions{
    roles::barrier::setup,       //
    roles::regular::setup,       //
    roles::sync::setup,          //
    roles::credit::setup,        //
    roles::large_buffer::setup,  //
};
static_assert(setup_functions.size() == role_count);

}  // namespace

SetupTable::SetupTable() {
    for (std::size_t role = 0; role < role_count; ++role) setup_functions[role](roles[role]);
    roles::gated::setup(gated);
}

const QueueShape& SetupTable::shape_of(Role role, bool can_share, std::uint32_t job_size) const {
    const RoleDescription& description = (*this)[role];
    const bool wanted = description.requested_mode
                            ? description.requested_mode != ReceiveMode::per_peer
                            : job_size >= srq_ranks;
    return wanted && can_share ? description.shared : description.per_peer;
}

QpAttributes SetupTable::attributes_of(Role role, const QueueShape& shape) const {
    const RoleDescription& description = (*this)[role];
    QpAttributes attributes{.label = description.name,
                            .mode = shape.mode,
                            .send_depth = shape.sender_window(),
                            .receive_depth = shape.rd_num + shape.rd_rsv,
                            .receive_low = shape.rd_low,
                            .buffer_bytes = description.buffer_bytes};
    if (description.config_qp != nullptr) description.config_qp(attributes);
    return attributes;
}

void declare_parameters(SetupTable& table, Parameters& parameters) {
    parameters.push_back(same_on_all_ranks(
        {"receive_queues", "auto",
         "Sizes and modes of the receive queues: P,size,rd_num[,rd_low[,rd_win[,rd_rsv]]] for one "
         "queue a peer, S,size,rd_num[,rd_low[,sd_max]] for a shared one, X like S for XRC. Give "
         "one entry for the regular role, or five separated by colons for barrier, regular, sync, "
         "credit and large-buffer",
         [&table](std::string_view text) { return apply_receive_queues(table, text); }}));
    parameters.push_back(same_on_all_ranks(number_parameter(
        "srq_ranks", table.srq_ranks, 1, 1U << 30,
        "Jobs of at least this many ranks use shared receive queues on devices that have them, for "
        "each role that receive_queues leaves open")));
    parameters.push_back(same_on_all_ranks(number_parameter(
        "bulk_fragment", table.bulk_fragment, 4 * KiB, 64 * MiB,
        "Bytes in one zero-copy write; a long message keeps up to four in flight")));
}

}  // namespace qpchain

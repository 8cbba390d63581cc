#include "qp-setup/interface.hpp"

#include <algorithm>

namespace qpchain {

std::uint32_t roles_with_own_queue_pairs(const SetupTable& table) {
    return static_cast<std::uint32_t>(std::ranges::count_if(
        table.roles,
        [](const RoleDescription& role) { return role.requested_mode != ReceiveMode::xrc; }));
}

std::uint32_t Receives::refill() {
    if (role_.prepost_recv == nullptr) return 0;
    const std::uint32_t posted = role_.prepost_recv(shape_, *queue_, held_);
    held_ += posted;
    return posted;
}

void Interface::open(OobQueue& oob) {
    try {
        transport_ = source_.open(oob);
    } catch (const UnsupportedRequest&) {
        throw;
    } catch (const Error& error) {
        refusal_ = error.what();
        return;
    }
    transport_->expect_roles(roles_with_own_queue_pairs(table_));
    // Every path search lists the equal ports, perhaps on a thread that may not open them.
    if (transport_->capabilities().has_equal_port) open_other_ports();
    if (!source_.has_receive_modes || transport_->capabilities().shared_receives) return;
    for (const RoleDescription& role : table_.roles) {
        if (role.requested_mode.value_or(ReceiveMode::per_peer) != ReceiveMode::per_peer) {
            throw UnsupportedRequest(cat(parameter_prefix,
                                         "receive_queues asks for shared receive queues, which ",
                                         transport_->describe(), " lacks; use P entries"));
        }
    }
}

void Interface::open_other_ports() {
    tried_other_ports_ = true;
    for (std::unique_ptr<Transport>& transport : transport_->open_other_ports())
        other_ports_.emplace_back(source_, table_).transport_ = std::move(transport);
}

TransportCounters Interface::counters() const {
    TransportCounters total = transport_->counters();
    for (const Interface& port : other_ports_) {
        const TransportCounters& more = port.transport_->counters();
        total.work_requests += more.work_requests;
        total.doorbells += more.doorbells;
        total.registrations += more.registrations;
        total.registration_hits += more.registration_hits;
        total.receive_memory_bytes += more.receive_memory_bytes;
    }
    return total;
}

std::shared_ptr<Receives> Interface::receives_for(Role role, const QueueShape& shape) {
    std::shared_ptr<Receives> own;
    std::shared_ptr<Receives>& receives = shape.mode == ReceiveMode::per_peer
                                              ? own
                                              : shared_receives_[static_cast<std::size_t>(role)];
    if (!receives) {
        receives = std::make_shared<Receives>(
            table_[role], shape,
            transport_->create_receive_queue(table_.attributes_of(role, shape)));
    }
    return receives;
}

void Interface::refill_shared_receives() {
    for (const std::shared_ptr<Receives>& receives : shared_receives_) {
        if (receives && receives->queue().take_limit_event()) receives->refill();
    }
}

}  // namespace qpchain

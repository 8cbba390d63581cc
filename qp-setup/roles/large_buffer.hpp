// Bulk data. A zero-copy write uses an empty receive for its completion notice; a transport with
// no writes copies long fragments through memory of its own.
#pragma once

#include "qp-setup/bounce_pool.hpp"
#include "qp-setup/network.hpp"

namespace qpchain::roles::large_buffer {

// Null if the transport has no writes.
inline BouncePool* bounce_pool(const Channel& channel) {
    return static_cast<BouncePool*>(channel.resource.get());
}

inline void share_bounce_pool(Channel& channel) {
    Interface& interface = channel.interface();
    if (!interface.transport()->capabilities().remote_write) return;
    std::weak_ptr<void>& shared = interface.shared_resource(Role::large_buffer);
    channel.resource = shared.lock();
    if (channel.resource) return;
    shared = channel.resource =
        std::make_shared<BouncePool>(*interface.transport(), interface.table().bulk_fragment);
}

inline void setup(RoleDescription& role) {
    role.name = "large-buffer";
    role.per_peer = QueueShape::per_peer(31);
    role.shared = QueueShape::shared(4096, 32);
    role.config_qp = [](QpAttributes& attributes) { attributes.bulk = true; };
    role.prepost_recv = prepost_to_rd_num;
    role.alloc_resource = share_bounce_pool;
    role.dealloc_resource = [](Channel& channel) { channel.resource.reset(); };
    role.get_preposted_recv = [](Channel& channel, Arrival& arrival) {
        if (!channel.queue_pair().peek(arrival, data_header_bytes)) return false;
        // A completion notice spends its immediate on naming the write.
        if (!arrival.header.empty()) channel.accept_credits(arrival.immediate);
        return true;
    };
    role.handle_arrival = [](Endpoint& endpoint, const Arrival& arrival, bool must_take) {
        if (!arrival.header.empty())
            return endpoint.listener().on_data(endpoint, arrival, must_take);
        endpoint.listener().on_write(endpoint, arrival.immediate);
        return MatchResult::consumed;
    };
}

}  // namespace qpchain::roles::large_buffer

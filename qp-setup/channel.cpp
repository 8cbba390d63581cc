#include "qp-setup/channel.hpp"

namespace qpchain {

void Channel::create(Interface& interface, const SetupTable& table, Role role,
                     const QueueShape& shape, PeerId peer) {
    interface_ = &interface;
    role_ = &table[role];
    shape_ = shape;
    receives_ = interface.receives_for(role, shape);
    queue_pair_ = interface.transport()->create_queue_pair(peer, table.attributes_of(role, shape),
                                                           receives_->queue());
    if (role_->alloc_resource != nullptr) role_->alloc_resource(*this);
    receives_->refill();
}

void Channel::open() {
    window_ = shape_.sender_window();
    reserved_ = shape_.rd_rsv;
    rd_win_ = shape_.rd_win;
    shares_receives_ = shape_.mode != ReceiveMode::per_peer;
    limit_ = allowed_ = told_ = origin + window_;
    Transport* transport = interface_->transport();
    eager_bytes_ = transport->capabilities().eager_bytes;
    transport_to_poll_ = transport->capabilities().needs_polling ? transport : nullptr;
    get_preposted_recv_ = role_->get_preposted_recv;
    if (get_preposted_recv_ == nullptr) {
        get_preposted_recv_ = [](Channel& channel, Arrival& arrival) {
            if (!channel.queue_pair().peek(arrival, 0)) return false;
            channel.accept_credits(arrival.immediate);
            return true;
        };
    }
}

void Channel::close() {
    get_preposted_recv_ = nothing_arrives;
    limit_ = sent_;
    told_ = allowed_;
    window_ = eager_bytes_ = 0;
    transport_to_poll_ = nullptr;
    queue_pair_.reset();
    receives_.reset();
    if (role_ != nullptr && role_->dealloc_resource != nullptr) role_->dealloc_resource(*this);
    role_ = nullptr;
}

bool Channel::try_write(const Write& write) {
    if (!has_credit() || !queue_pair_->post_write(write)) return false;
    ++sent_;
    count(write.source.size());
    return true;
}

}  // namespace qpchain

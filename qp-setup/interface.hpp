// One transport as the endpoints of a process share it. It is opened when a pair first tries it.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "qp-setup/setup_table.hpp"
#include "transport/pml/oob_queue.hpp"

namespace qpchain {

struct TransportSource {
    std::string_view name;
    std::function<std::unique_ptr<Transport>(OobQueue&)> open;
    bool same_node_only = false;
    // Its devices may have shared receive queues, so asking for them in vain is an error.
    bool has_receive_modes = false;
    // Its devices may be able to run chains.
    bool may_offload = false;
};

// Those for which each peer needs a queue pair; with XRC, the ranks of a node share them.
std::uint32_t roles_with_own_queue_pairs(const SetupTable& table);

// A receive queue and the count of its receives that are posted or not yet popped.
class Receives {
public:
    Receives(const RoleDescription& role, const QueueShape& shape,
             std::unique_ptr<ReceiveQueue> queue)
        : role_(role), shape_(shape), queue_(std::move(queue)) {}

    ReceiveQueue& queue() const { return *queue_; }

    // Both return how many receives they posted.
    std::uint32_t refill();
    std::uint32_t release_one() { return --held_ <= shape_.rd_low + shape_.rd_rsv ? refill() : 0; }

private:
    const RoleDescription& role_;
    QueueShape shape_;
    std::unique_ptr<ReceiveQueue> queue_;
    std::uint32_t held_ = 0;
};

class Interface {
public:
    Interface(TransportSource source, const SetupTable& table)
        : source_(std::move(source)), table_(table) {}

    const TransportSource& source() const { return source_; }
    bool tried() const { return transport_ || !refusal_.empty(); }
    // Afterwards there is a transport or a refusal. Throws only UnsupportedRequest.
    void open(OobQueue& oob);
    Transport* transport() const { return transport_.get(); }
    const std::string& refusal() const { return refusal_; }

    // The same transport on the process's other ports: as further rails, and for peers that this
    // one does not reach. Queues and registrations belong to one port, so each is an interface of
    // its own.
    bool tried_other_ports() const { return tried_other_ports_; }
    void open_other_ports();
    std::vector<Interface>& other_ports() { return other_ports_; }
    // Over all ports.
    TransportCounters counters() const;

    // A new queue in per-peer mode, otherwise the role's shared one.
    std::shared_ptr<Receives> receives_for(Role role, const QueueShape& shape);
    // For a role's alloc_resource hook, if its channels share something.
    std::weak_ptr<void>& shared_resource(Role role) {
        return shared_resources_[static_cast<std::size_t>(role)];
    }
    const SetupTable& table() const { return table_; }
    void refill_shared_receives();

private:
    TransportSource source_;
    const SetupTable& table_;
    std::unique_ptr<Transport> transport_;
    std::string refusal_;
    std::array<std::shared_ptr<Receives>, role_count> shared_receives_;
    std::array<std::weak_ptr<void>, role_count> shared_resources_;
    std::vector<Interface> other_ports_;
    bool tried_other_ports_ = false;
};

}  // namespace qpchain

// One role's queue pair to one peer, with its receives and its credits.
//
// A credit is permission to send one message. All counts are cumulative and wrap. A receiver's
// credits ride in the immediate of its own messages on the same queue pair; those that find no
// ride go back on the credit role.
#pragma once

#include <memory>

#include "qp-setup/interface.hpp"
#include "qp-setup/wire.hpp"
#include "support/fifo.hpp"
#include "transport/slot_rings.hpp"

namespace qpchain {

// Follows how much of a growing amount (bytes, messages) has retired from a queue pair. It holds
// one checkpoint, not a record of every post.
class Retirement {
public:
    std::uint64_t update(const QueuePair& queue_pair, std::uint64_t posted_amount) {
        if (queue_pair.retired() >= checkpoint_) {
            settled_ = amount_at_checkpoint_;
            checkpoint_ = queue_pair.posted();
            amount_at_checkpoint_ = posted_amount;
            if (queue_pair.retired() >= checkpoint_) settled_ = posted_amount;
        }
        return settled_;
    }

private:
    Ticket checkpoint_ = 0;
    std::uint64_t amount_at_checkpoint_ = 0;
    std::uint64_t settled_ = 0;
};

// Control messages that wait for a credit. They are numbered from 1.
struct Backlog {
    struct Message {
        ControlKind kind = ControlKind::notice;
        std::uint32_t bytes = 0;
        std::array<std::byte, max_control_body> body{};
    };

    Fifo<Message> waiting;
    std::uint64_t posted = 0;
    Retirement retirement;
};

struct Traffic {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;
};

class Channel {
public:
    Channel() = default;
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel() { close(); }

    // Makes the queue pair and preposts it. Throws Error; close() then undoes what was done.
    void create(Interface& interface, const SetupTable& table, Role role, const QueueShape& shape,
                PeerId peer);
    // Both ends have connected.
    void open();
    void close();

    bool is_open() const { return get_preposted_recv_ != nothing_arrives; }
    QueuePair& queue_pair() const { return *queue_pair_; }
    // Null until created. It stays after close, for the report.
    const Interface* interface_if_any() const { return interface_; }
    Interface& interface() const { return *interface_; }
    // Copies of the transport's capabilities, close at hand for the fast path. 0 and null until
    // the channel is open.
    std::uint32_t eager_bytes() const { return eager_bytes_; }
    Transport* transport_to_poll() const { return transport_to_poll_; }
    const Traffic& traffic() const { return traffic_; }

    // Messages that may be sent now. A channel that is not open has none.
    std::uint32_t credits() const { return limit_ - sent_; }
    bool has_credit() const { return credits() > reserved_; }

    // These return false if the message must wait for a credit or for room.
    bool try_send(Send& send) { return has_credit() && post(send); }
    bool try_signal(std::uint32_t immediate) {
        if (!has_credit() || !queue_pair_->post_send({.immediate = immediate})) return false;
        count(0);
        return true;
    }
    bool try_write(const Write& write);
    bool try_return_credits(const CreditReturn& credits);
    void ring_doorbell() {
        if (queue_pair_ && queue_pair_->wants_doorbell()) queue_pair_->ring_doorbell();
    }
    // For bytes that moved by cross-memory attach, with no message.
    void count_attached(std::uint64_t bytes) {
        ++traffic_.messages;
        traffic_.bytes += bytes;
    }

    bool peek(Arrival& arrival) { return get_preposted_recv_(*this, arrival); }
    void pop() {
        queue_pair_->pop();
        release_receive();
    }

    // Null unless the channel is open and made of slots. Then send_slot, once the slot is filled,
    // signal_slot and pop_slot stand for try_send, try_signal and pop. Sending needs has_credit().
    SlotRings* slots() const { return slots_; }
    // Stages a payload that is too long for its slot, if it is one eager message.
    bool stage(Bytes payload, std::size_t header_bytes, std::uint32_t& buffer) {
        return payload.size() <= eager_bytes_ &&
               header_bytes + payload.size() <= queue_pair_->max_send_bytes() &&
               queue_pair_->stage(payload, buffer);
    }
    void send_slot(std::size_t header_bytes, std::size_t payload_bytes, std::uint32_t buffer) {
        slots_->out.publish(header_bytes + payload_bytes, allowed_, buffer);
        told_ = allowed_;
        count(payload_bytes);
    }
    // Unlike an empty receive, a slot has room for credits beside the signal.
    void signal_slot(std::uint32_t immediate) {
        std::memcpy(slots_->out.contents(), &allowed_, sizeof allowed_);
        slots_->out.publish(sizeof allowed_, immediate);
        told_ = allowed_;
        count(0);
    }
    [[gnu::always_inline]] void pop_slot() {
        slots_->in.advance();
        release_receive();
    }

    // Ignores a count that is stale, or that promises more receives than there are.
    void accept_credits(std::uint32_t limit) {
        if (limit - limit_ <= window_ - credits()) limit_ = limit;
    }
    void accept_credits_beside_signal(Bytes payload) {
        if (const auto limit = take<std::uint32_t>(payload)) accept_credits(*limit);
    }
    bool owes_credits() const {
        const std::uint32_t untold = allowed_ - told_;
        return untold >= rd_win_ || (untold > 0 && told_ - consumed_ <= reserved_);
    }
    std::uint32_t allowed() const { return allowed_; }
    void mark_credits_told() { told_ = allowed_; }

    // Set by the role's alloc_resource hook.
    std::unique_ptr<Backlog> backlog;
    std::shared_ptr<BouncePool> bounce;

private:
    // Just below the wrap, so that every job crosses it.
    static constexpr std::uint32_t origin = 0U - 64;

    static bool nothing_arrives(Channel& /*channel*/, Arrival& /*arrival*/) { return false; }

    bool post(Send& send) {
        send.immediate = allowed_;
        if (!queue_pair_->post_send(send)) return false;
        told_ = allowed_;
        count(send.payload.size());
        return true;
    }
    void release_receive() {
        ++consumed_;
        const std::uint32_t reposted = receives_->release_one();
        allowed_ += shares_receives_ ? 1 : reposted;
    }
    void count(std::uint64_t bytes) {
        ++sent_;
        ++traffic_.messages;
        traffic_.bytes += bytes;
    }

    std::shared_ptr<Receives> receives_;
    std::unique_ptr<QueuePair> queue_pair_;
    bool (*get_preposted_recv_)(Channel&, Arrival&) = nothing_arrives;
    SlotRings* slots_ = nullptr;
    std::uint32_t sent_ = origin;
    std::uint32_t limit_ = origin;
    std::uint32_t consumed_ = origin;
    std::uint32_t allowed_ = origin;
    std::uint32_t told_ = origin;
    std::uint32_t window_ = 0;
    std::uint32_t reserved_ = 0;
    std::uint32_t rd_win_ = 1;
    std::uint32_t eager_bytes_ = 0;
    Transport* transport_to_poll_ = nullptr;
    Traffic traffic_;
    bool shares_receives_ = false;
    const RoleDescription* role_ = nullptr;
    QueueShape shape_;
    Interface* interface_ = nullptr;
};

}  // namespace qpchain

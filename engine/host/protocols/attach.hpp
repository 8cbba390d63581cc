// Cross-memory attach: one copy by the kernel in place of two through shared memory.
//
// The receiver reads the first part of the message. If the sender has less else to do, a CTS asks
// it to write the rest, so that a plain transfer uses both cores, and it answers with an ACK. The
// receiver ends with a FIN, or gives way to the pipelined copy if the kernel refuses.
#pragma once

#include "engine/host/protocols/protocol.hpp"

namespace qpchain {

class CrossMemoryAttach final : public RendezvousProtocol {
public:
    using RendezvousProtocol::RendezvousProtocol;

    bool propose(Proposal& proposal) override {
        const Task& task = context.task();
        if (!can_attach(task.source)) return false;
        proposal.address = reinterpret_cast<std::uintptr_t>(context.buffers().address(task.source));
        proposal.amount = context.plan().work_bytes - task.bytes;
        return true;
    }

    bool accept(const Proposal& proposal) override {
        const Task& task = context.task();
        if (task.combine != Combine::store || !can_attach(task.target)) return false;
        source_ = proposal.address;
        own_share_ = task.bytes - senders_share(proposal.amount);
        if (own_share_ == task.bytes) return true;
        const std::byte* rest = context.buffers().address(task.target, own_share_);
        notify_now(MessageKind::cts,
                   bytes_of(Cts{own_share_, reinterpret_cast<std::uintptr_t>(rest)}));
        awaits_ack_ = true;
        return true;
    }

    MatchResult deliver(const Message& message) override {
        Bytes body = message.payload;
        if (message.kind() == MessageKind::fin) {
            has_fin_ = true;
        } else if (message.kind() == MessageKind::cts) {
            cts_ = take<Cts>(body);
            if (!cts_ || cts_->offset >= context.task().bytes) throw Error("malformed CTS");
        } else if (message.kind() == MessageKind::ack && std::exchange(awaits_ack_, false)) {
            if (take<std::uint8_t>(body) != 1) has_failed_ = true;
        } else {
            throw Error("a copy that was not asked for has been written");
        }
        return MatchResult::consumed;
    }

    // The sender keeps its buffer until a FIN or the peer's abort, since the receiver may still
    // read.
    bool abort() override {
        return context.is_peer_gone() || (is_sender() ? has_fin_ : !awaits_ack_);
    }
    bool wants_fallback() const override { return has_failed_ && !awaits_ack_; }

private:
    // Long enough to hide the system call, short enough to let other tasks have a turn.
    static constexpr std::uint64_t read_bytes = 1 * MiB;
    // Less than this is not worth a second system call and a round trip.
    static constexpr std::uint64_t least_share = 32 * KiB;

    // Write the message from `offset` on.
    struct Cts {
        std::uint64_t offset;
        std::uint64_t address;
    };

    Channel& channel() const { return context.channel(Role::large_buffer); }

    bool can_attach(const Place& place) const {
        return context.is_long && context.is_active() && channel().queue_pair().can_attach() &&
               context.buffers().has_address(place) && context.frontier() == context.task().bytes;
    }

    // `their_work` is what the sender's other tasks move.
    std::uint64_t senders_share(std::uint64_t their_work) const {
        const std::uint64_t bytes = context.task().bytes;
        const std::uint64_t own_work = context.plan().work_bytes;
        // Two ends that both have other messages are about as busy as each other.
        if (their_work > 0 && their_work >= own_work - bytes) return 0;
        const std::uint64_t share = std::min(bytes, (own_work - their_work) / 2);
        return share < least_share ? 0 : share;
    }

    // Flushes now, so that a long copy does not delay the message.
    std::uint64_t notify_now(MessageKind kind, Bytes body = {}) const {
        const std::uint64_t number = context.notify(kind, body);
        context.endpoint().flush();
        return number;
    }

    bool send() override {
        if (has_fin_) context.finish();
        if (!cts_ || has_fin_) return has_fin_;
        const Task& task = context.task();
        const Cts cts = *std::exchange(cts_, std::nullopt);
        const Bytes rest{context.buffers().address(task.source, cts.offset),
                         task.bytes - cts.offset};
        const bool copied = channel().queue_pair().write_peer(rest, cts.address);
        if (copied) channel().count(rest.size());
        notify_now(MessageKind::ack, bytes_of(static_cast<std::uint8_t>(copied)));
        return true;
    }

    bool receive() override {
        const Task& task = context.task();
        const std::uint64_t done = context.done();
        if (done < own_share_ && !has_failed_) {
            const std::span target(context.buffers().address(task.target, done),
                                   std::min(read_bytes, own_share_ - done));
            // Some memory, such as a device's, cannot be attached even where the probe passed.
            has_failed_ = !channel().queue_pair().read_peer(target, source_ + done);
            if (has_failed_) return true;
            channel().count(target.size());
            context.set_done(done + target.size());
            return true;
        }
        if (awaits_ack_ || has_failed_) return false;
        const bool worked = fin_number_ == 0;
        if (worked) {
            context.set_done(task.bytes);
            fin_number_ = notify_now(MessageKind::fin);
        }
        const bool is_sent = context.await_sent(fin_number_);
        if (is_sent) context.finish();
        return worked || is_sent;
    }

    // The sender's:
    std::optional<Cts> cts_;
    bool has_fin_ = false;
    // The receiver's:
    bool awaits_ack_ = false;
    bool has_failed_ = false;
    std::uint64_t source_ = 0;
    std::uint64_t own_share_ = 0;
    std::uint64_t fin_number_ = 0;
};

}  // namespace qpchain

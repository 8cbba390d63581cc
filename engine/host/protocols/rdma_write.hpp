// Zero-copy writes. Each CTS names the place for one chunk: in the target if possible, and
// otherwise in a registered bounce buffer. The write's immediate is a token that the CTS gave.
#pragma once

#include "engine/host/protocols/protocol.hpp"
#include "engine/host/sink.hpp"
#include "qp-setup/roles/large_buffer.hpp"

namespace qpchain {

class RdmaWrite final : public RendezvousProtocol {
public:
    using RendezvousProtocol::RendezvousProtocol;
    ~RdmaWrite() override {
        for (std::size_t chunk = moved_; !is_sender() && chunk < cleared_; ++chunk)
            context.state().expected_writes.erase(at(chunk).cts.token);
    }

    bool propose(Proposal& /*proposal*/) override {
        if (bounce_pool() == nullptr) return false;
        memory_ = context.buffers().register_memory(transport(), context.task().source,
                                                    Access::local_read);
        return memory_ != nullptr;
    }

    bool accept(const Proposal& /*proposal*/) override {
        if (bounce_pool() == nullptr) return false;
        // Reducing in the target spares a pass through memory, but is not worth pinning it.
        if (sink_.accepts_in_target(transport().capabilities().registers_freely)) {
            memory_ = context.buffers().register_memory(transport(), context.task().target,
                                                        Access::remote_write);
            return memory_ != nullptr;
        }
        // This first buffer stays with the wait, which therefore never has to wait for the pool.
        spare_ = bounce_pool()->take();
        return static_cast<bool>(spare_);
    }

    MatchResult deliver(const Message& message) override {
        if (is_sender()) {
            note_cts(message);
        } else if (message.kind() == MessageKind::ack && moved_ < cleared_ &&
                   message.envelope.offset == at(moved_).cts.token) {
            ++moved_;
            ++context.peer_status().writes_landed;
        } else {
            throw Error("a write has completed out of order");
        }
        return MatchResult::consumed;
    }

    bool abort() override {
        if (!sink_.abort()) return false;
        if (context.endpoint().failed()) return true;
        if (is_sender()) return completed_bytes() == posted_bytes_;
        // The abort notice travels apart from the writes, and may overtake them.
        const PeerStatus& peer = context.peer_status();
        return moved_ == cleared_ ||
               (peer.writes_at_abort && peer.writes_landed >= *peer.writes_at_abort);
    }

private:
    // The receiver's key follows.
    struct Cts {
        std::uint64_t offset;
        std::uint64_t address;
        std::uint32_t bytes;
        std::uint32_t token;
    };
    static_assert(sizeof(Envelope) + sizeof(Cts) + max_remote_key_bytes <= max_control_body);

    struct InFlight {
        Cts cts{};
        // The sender's:
        std::size_t key_bytes = 0;
        std::array<std::byte, max_remote_key_bytes> key;
        // The receiver's:
        BounceBuffer bounce;
        Sink::Chunk chunk;
    };

    Channel& channel() const { return context.channel(Role::large_buffer); }
    Transport& transport() const { return *channel().interface().transport(); }
    BouncePool* bounce_pool() const {
        return context.is_long ? roles::large_buffer::bounce_pool(channel()) : nullptr;
    }
    InFlight& at(std::size_t chunk) { return in_flight_[chunk % chunks_in_flight]; }
    std::uint64_t completed_bytes() {
        return completion_.update(channel().queue_pair(), posted_bytes_);
    }

    void note_cts(const Message& message) {
        Bytes body = message.payload;
        const auto cts = take<Cts>(body);
        if (message.kind() != MessageKind::cts || !cts || cts->offset != cleared_bytes_ ||
            cts->bytes == 0 || cts->bytes > context.task().bytes - cleared_bytes_ ||
            body.size() > max_remote_key_bytes || cleared_ - moved_ == chunks_in_flight) {
            throw Error("malformed CTS");
        }
        InFlight& next = at(cleared_++);
        next.cts = *cts;
        next.key_bytes = body.size();
        std::copy(body.begin(), body.end(), next.key.begin());
        cleared_bytes_ += cts->bytes;
    }

    bool send() override {
        const std::size_t before = moved_;
        bool lacks_room = false;
        for (; moved_ < cleared_ && posted_bytes_ + at(moved_).cts.bytes <= context.frontier();
             ++moved_) {
            const InFlight& next = at(moved_);
            lacks_room = !channel().try_write(
                {.source = {context.buffers().address(context.task().source, posted_bytes_),
                            next.cts.bytes},
                 .region = memory_.get(),
                 .remote_address = next.cts.address,
                 .remote_key = {next.key.data(), next.key_bytes},
                 .immediate = next.cts.token});
            if (lacks_room) break;
            posted_bytes_ += next.cts.bytes;
            ++context.peer_status().writes_posted;
        }
        const std::uint64_t completed = completed_bytes();
        const bool worked = moved_ > before || completed > context.done();
        context.set_done(completed);
        context.await_completion(Role::large_buffer, completed == posted_bytes_);
        if (lacks_room) context.await_room(Role::large_buffer);
        if (completed == context.task().bytes) context.finish();
        return worked;
    }

    bool receive() override {
        bool worked = used_ < moved_ && sink_.take(at(used_).chunk);
        if (InFlight& oldest = at(used_); worked && oldest.chunk.used == oldest.chunk.bytes) {
            spare_ = std::move(oldest.bounce);
            oldest.bounce = BounceBuffer();
            ++used_;
        }
        if (sink_.advance()) worked = true;
        while (clear_next()) worked = true;
        if (context.done() == context.task().bytes) context.finish();
        return worked;
    }

    bool clear_next() {
        const Task& task = context.task();
        ExecutorState& state = context.state();
        const std::uint64_t bytes =
            std::min(context.plan().piece_within(state.network.table().bulk_fragment),
                     task.bytes - cleared_bytes_);
        if (bytes == 0 || cleared_ - used_ == chunks_in_flight) return false;
        InFlight& next = at(cleared_);
        if (memory_) {
            if (cleared_bytes_ + bytes > context.frontier()) return false;
            next.chunk = {context.buffers().address(task.target, cleared_bytes_), bytes, true};
        } else {
            next.bounce = spare_ ? std::move(spare_) : bounce_pool()->take();
            if (!next.bounce) return false;
            next.chunk = {next.bounce.data(), bytes};
        }
        // A failed call's write may still complete, so tokens count on and are not soon reused.
        Envelope ack = context.envelope(MessageKind::ack);
        do {
            ack.offset = ++state.last_write_token;
        } while (!state.expected_writes.emplace(ack.offset, ack).second);
        next.cts = {cleared_bytes_, reinterpret_cast<std::uintptr_t>(next.chunk.data),
                    static_cast<std::uint32_t>(bytes), ack.offset};
        ++cleared_;
        cleared_bytes_ += bytes;
        context.notify(MessageKind::cts, bytes_of(next.cts),
                       memory_ ? memory_->remote_key() : next.bounce.region().remote_key());
        return true;
    }

    // The source, or the target if the writes go straight to it.
    MemoryHandle memory_;
    std::array<InFlight, chunks_in_flight> in_flight_;
    // Chunks that have been cleared, that have been posted or have landed, and that have been used.
    std::size_t cleared_ = 0;
    std::size_t moved_ = 0;
    std::size_t used_ = 0;
    std::uint64_t cleared_bytes_ = 0;
    // The sender's:
    std::uint64_t posted_bytes_ = 0;
    SendCompletion completion_;
    // The receiver's:
    BounceBuffer spare_;
    Sink sink_{context};
};

}  // namespace qpchain

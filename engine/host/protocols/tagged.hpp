// The MPI library's own point-to-point, straight between the two buffers.
//
// The chunks follow the RTS at once, as synchronous sends with one tag. The library's rendezvous
// holds each back until its receive is posted, so there is no CTS and no further round trip. All
// the chunks are sent and received even if the call fails; those of a failed sender are empty.
#pragma once

#include "engine/host/protocols/protocol.hpp"
#include "engine/host/sink.hpp"

namespace qpchain {

class TaggedSend final : public RendezvousProtocol {
public:
    using RendezvousProtocol::RendezvousProtocol;
    ~TaggedSend() override {
        for (std::size_t chunk = used_; chunk < posted_; ++chunk)
            at(chunk).transfer->on_done = nullptr;
    }

    bool needs_no_cts() const override { return true; }

    bool propose(Proposal& proposal) override {
        if (!context.is_long || !context.channel(Role::large_buffer).queue_pair().matches_tags())
            return false;
        lease_ = oob().take_tag();
        if (!lease_) return false;
        proposal.tag = *lease_;
        proposal.amount =
            context.plan().piece_within(context.state().network.table().bulk_fragment);
        terms_ = proposal;
        return true;
    }

    bool accept(const Proposal& proposal) override {
        terms_ = proposal;
        return is_valid(context.state(), proposal);
    }

    static void discard(ExecutorState& state, const Endpoint& endpoint, const Proposal& proposal,
                        std::uint64_t bytes) {
        // No process has more than this, and a damaged RTS must not keep us busy for ever.
        constexpr std::uint64_t most_chunks = 1 << 20;
        if (!is_valid(state, proposal) || endpoint.failed() ||
            bytes / proposal.amount > most_chunks)
            return;
        const auto bin = std::make_shared<Pages>(proposal.amount);
        for (std::uint64_t offset = 0; offset < bytes; offset += proposal.amount)
            state.network.oob().receive_tagged(endpoint.peer(), proposal.tag, bin->data(),
                                               proposal.amount, bin);
    }

    bool abort() override {
        const Endpoint& endpoint = context.endpoint();
        if (!is_sender()) discard(context.state(), endpoint, terms_, bytes_left());
        for (; is_sender() && !endpoint.failed() && bytes_left() > 0; posted_bytes_ += next_bytes())
            oob().send_tagged(endpoint.peer(), lease_, {}, nullptr);
        posted_bytes_ = context.task().bytes;
        // A peer that has lost the endpoint receives no more, and a send cannot be cancelled.
        if (is_sender() && endpoint.failed()) return true;
        bool is_quiet = sink_.abort();
        for (std::size_t chunk = used_; chunk < posted_; ++chunk) {
            TaggedTransfer& transfer = *at(chunk).transfer;
            if (endpoint.failed()) transfer.cancel();
            is_quiet = is_quiet && transfer.done;
        }
        return is_quiet;
    }

private:
    struct InFlight {
        std::shared_ptr<TaggedTransfer> transfer;
        Sink::Chunk chunk;
    };

    static bool is_valid(const ExecutorState& state, const Proposal& proposal) {
        return proposal.amount > 0 && proposal.amount <= state.network.table().bulk_fragment &&
               proposal.tag < TaggedTransfer::tags;
    }

    OobQueue& oob() const { return context.state().network.oob(); }
    InFlight& at(std::size_t chunk) { return in_flight_[chunk % chunks_in_flight]; }
    std::uint64_t bytes_left() const { return context.task().bytes - posted_bytes_; }
    std::uint64_t next_bytes() const { return std::min(terms_.amount, bytes_left()); }
    bool has_room() const { return bytes_left() > 0 && posted_ - used_ < chunks_in_flight; }
    bool next_is_ready() const { return posted_bytes_ + next_bytes() <= context.frontier(); }

    void add(std::shared_ptr<TaggedTransfer> transfer, bool is_in_target) {
        transfer->on_done = [this] { context.wake(); };
        posted_bytes_ += transfer->bytes;
        const Sink::Chunk chunk{transfer->address, transfer->bytes, is_in_target};
        at(posted_++) = {std::move(transfer), chunk};
    }

    bool send() override {
        const std::size_t before = used_ + posted_;
        for (; used_ < posted_ && at(used_).transfer->done; at(used_++) = {})
            context.set_done(context.done() + at(used_).chunk.bytes);
        const Place& source = context.task().source;
        const CallBuffers& buffers = context.buffers();
        while (has_room() && next_is_ready()) {
            const std::shared_ptr<Pages> packed =
                buffers.has_address(source) ? nullptr : oob().bounce_buffer(next_bytes());
            const std::span data(packed ? packed->data() : buffers.address(source, posted_bytes_),
                                 next_bytes());
            if (packed) buffers.read(source, posted_bytes_, data);
            add(oob().send_tagged(context.endpoint().peer(), lease_, data, packed), false);
            context.channel(Role::large_buffer).count(data.size());
        }
        if (context.done() == context.task().bytes) context.finish();
        return used_ + posted_ > before;
    }

    bool receive() override {
        InFlight& oldest = at(used_);
        // A short chunk's sender has failed, and its abort notice is on the way.
        bool worked = used_ < posted_ && oldest.transfer->done &&
                      oldest.transfer->moved == oldest.chunk.bytes && sink_.take(oldest.chunk);
        if (worked && oldest.chunk.used == oldest.chunk.bytes) at(used_++) = {};
        if (sink_.advance()) worked = true;
        const bool is_in_target = sink_.accepts_in_target(true);
        while (has_room() && (!is_in_target || next_is_ready())) {
            const std::shared_ptr<Pages> bounce =
                is_in_target ? nullptr : oob().bounce_buffer(next_bytes());
            std::byte* place =
                bounce ? bounce->data()
                       : context.buffers().address(context.task().target, posted_bytes_);
            add(oob().receive_tagged(context.endpoint().peer(), terms_.tag, place, next_bytes(),
                                     bounce),
                is_in_target);
            worked = true;
        }
        if (context.done() == context.task().bytes) context.finish();
        return worked;
    }

    // Its amount is the length of a chunk.
    Proposal terms_;
    OobQueue::Tag lease_;
    std::array<InFlight, chunks_in_flight> in_flight_;
    // Chunks that have been handed to the library, and that have been used.
    std::size_t posted_ = 0;
    std::size_t used_ = 0;
    std::uint64_t posted_bytes_ = 0;
    Sink sink_{context};
};

}  // namespace qpchain

// The gated queue pairs of one stream, with their flags, counters and scratch, and the posting of
// work programs on them.
#pragma once

#include "engine/nic/nic_plan.hpp"
#include "transport/offload.hpp"

namespace qpchain {

class QueueSet {
public:
    struct Shape {
        Mechanism mechanism = Mechanism::gate;
        Rank self = 0;
        Rank ranks = 1;
        // The program of every call, and its buffers. With none, calls go through slots, and any
        // rank may be a peer.
        const WorkProgram* program = nullptr;
        Operands buffers{};
        // Calls that may be posted at once.
        std::uint32_t window = 1;
    };

    struct Link {
        Rank peer = 0;
        std::unique_ptr<OffloadQueue> queue;
        // At the peer: the words that it keeps for this rank, and its scratch.
        DeviceAddress words;
        DeviceAddress scratch;
        // By step: where a send lands, or the counters that a signal adds to.
        std::vector<DeviceAddress> targets;
        // Over all calls. The peer keeps the same counts, and they are the flags' values.
        std::uint64_t receives = 0;
        std::uint64_t readies_out = 0;
        std::uint64_t readies_in = 0;
        std::uint64_t pieces_out = 0;
        std::uint64_t pieces_in = 0;
        // By a call's place in the window: the counts at which its part on this queue is done.
        std::array<std::uint64_t, WorkProgram::window> completed_at{};
        std::array<std::uint64_t, WorkProgram::window> received_at{};
    };

    // Throws an Error if the device or a cap refuses something.
    QueueSet(OffloadDevice& device, const SetupTable& table, const Shape& shape,
             OffloadObserver& observer);

    // Setting up. Each rank sends each of its peers a card, and connects with the one that it gets.
    struct CardSizes {
        Rank peer = 0;
        std::size_t outgoing = 0;
        std::size_t incoming = 0;
    };
    static std::vector<CardSizes> card_sizes(const Shape& shape);
    Blob card_for(std::size_t link) const;
    // Throws an Error if the peer has no queue, or cannot be reached.
    void connect(std::size_t link, Bytes card);
    // Once all have connected: a read on each queue, to prove its path.
    void probe();
    // Null once all have been answered.
    const Link* unanswered() const;

    Mechanism mechanism() const { return shape_.mechanism; }
    std::uint32_t window() const { return shape_.window; }
    const std::vector<Link>& links() const { return links_; }
    const Link& link_to(Rank peer) const;

    // Calls are numbered from 0, alike on all ranks. `header` is for slots.
    void post(std::uint64_t call, const WorkProgram& program, const Envelope& header);
    bool is_done(std::uint64_t call, const Link& link) const {
        return link.queue->completed() >= link.completed_at[call % window()] &&
               link.queue->received() >= link.received_at[call % window()];
    }
    std::byte* scratch_of(std::uint64_t call) const { return memory_->data + scratch_offset(call); }
    // What has come with the peer's message, if calls go through slots.
    std::optional<Envelope> header_from(Rank peer, std::uint64_t call) const;

    bool has_stale_buffer() const {
        return std::ranges::any_of(buffers_,
                                   [](const auto& buffer) { return buffer && buffer->is_stale(); });
    }
    // For when no call is posted, and none will be. The queues stay, to answer their peers.
    void release_buffers() { buffers_ = {}; }

private:
    std::size_t index_of(Rank peer) const;
    std::uint64_t scratch_offset(std::uint64_t call) const {
        return words_bytes_ + call % window() * scratch_bytes_;
    }
    std::uint64_t counter_offset(std::uint32_t counter) const;
    void pin_buffers(OffloadDevice& device);
    DeviceAddress address_of(Place place, std::uint64_t call,
                             DeviceAddress OffloadMemory::*side) const;
    OffloadRequest resolve(const WorkEntry& entry, const WorkProgram& program, Link& link,
                           std::uint64_t call) const;

    Shape shape_;
    std::uint64_t words_bytes_ = 0;
    std::uint64_t scratch_bytes_ = 0;
    std::unique_ptr<OffloadMemory> memory_;
    // The parts of the send and the receive buffer that the NIC touches, and where those begin.
    std::array<std::unique_ptr<OffloadMemory>, 2> buffers_;
    std::array<std::uint64_t, 2> buffer_offsets_{};
    // In ascending order of rank. Last, so that the queues stop before any memory goes.
    std::vector<Link> links_;
};

}  // namespace qpchain

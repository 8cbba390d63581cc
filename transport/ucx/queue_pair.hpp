#pragma once

#include <unordered_map>

#include "support/fifo.hpp"
#include "transport/ucx/connection.hpp"
#include "transport/ucx/regions.hpp"

namespace qpchain::ucx {

class UcxQueuePair;

// What a transport shares with its queue pairs.
struct Switchboard {
    TransportCounters& counters;
    Regions regions;
    std::unordered_map<std::uint32_t, UcxQueuePair*> queue_pairs{};
    std::vector<PeerId> ready_peers{};
    std::uint32_t last_id = 0;
    bool quiesced = false;
};

// A posted receive is only a count. Memory is taken when a message comes, the most recently used
// first, so it stays in the cache and an idle peer costs none.
class UcxReceiveQueue final : public ReceiveQueue {
public:
    UcxReceiveQueue(std::uint32_t buffer_bytes, TransportCounters& counters)
        : buffer_bytes_(buffer_bytes), counters_(counters) {}
    ~UcxReceiveQueue() override {
        counters_.receive_memory_bytes -= buffers_.size() * buffer_bytes_;
    }

    void post(std::uint32_t count) override { posted_ += count; }

    // False if fewer are posted.
    bool use_receives(std::size_t count);
    std::byte* take_buffer();
    void give_back(std::byte* buffer) { free_.push_back(buffer); }

private:
    std::size_t buffer_bytes_;
    TransportCounters& counters_;
    std::size_t posted_ = 0;
    std::vector<std::unique_ptr<std::byte[]>> buffers_;
    std::vector<std::byte*> free_;
};

class UcxQueuePair final : public QueuePair, private ConnectionUser {
public:
    UcxQueuePair(Switchboard& board, Connection& connection, PeerId peer,
                 const QpAttributes& attributes, UcxReceiveQueue& receives);
    UcxQueuePair(const UcxQueuePair&) = delete;
    UcxQueuePair& operator=(const UcxQueuePair&) = delete;
    ~UcxQueuePair() override;

    Blob address() const override;
    void connect(Bytes peer_address) override;
    bool post_send(const Send& send) override;
    bool post_write(const Write& write) override;
    void ring_doorbell() override;
    bool peek(Arrival& arrival, std::size_t header_bytes) override;
    void pop() override;

    // Takes a frame from the peer, which nobody has checked yet.
    void receive(const FrameHeader& header, Bytes body);
    // Holds a frame that has no body and uses no receive, if connected.
    void tell_peer(FrameKind kind);
    void fail(const std::string& cause);
    Connection& connection() const { return connection_; }
    bool may_receive() const { return peer_id_ && !peer_is_done_ && connection_.failure().empty(); }

private:
    struct PostedReceive {
        std::byte* buffer = nullptr;
        std::uint32_t bytes = 0;
        std::uint32_t immediate = 0;
        std::uint64_t written = 0;  // by the pieces so far
        bool complete = false;
    };

    void frame_left(Ticket ticket) override;
    void connection_failed(const std::string& cause) override { fail(cause); }

    bool has_room() const {
        return failure_.empty() && posted_ - retired_ < attributes_.send_depth;
    }
    FrameHeader begin_post(FrameKind kind, std::uint32_t immediate, std::size_t frames);
    void write_by_message(const Write& write, std::uint64_t region);
    PostedReceive* receive_for(std::uint32_t sequence);
    void receive_send(PostedReceive& posted, Bytes body);
    void receive_piece(PostedReceive& posted, Bytes body);

    Switchboard& board_;
    Connection& connection_;
    UcxReceiveQueue& receives_;
    const PeerId peer_;
    const QpAttributes attributes_;
    const std::uint32_t id_;
    std::optional<std::uint32_t> peer_id_;
    bool peer_is_done_ = false;  // it has quiesced, or closed its end

    Fifo<std::size_t> frames_to_leave_;  // for each post after retired_
    Ticket last_write_ = 0;
    Fifo<PostedReceive> arrivals_;
    std::uint32_t oldest_arrival_ = first_sequence;
};

}  // namespace qpchain::ucx

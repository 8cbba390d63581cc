#pragma once

#include "transport/shm/buffer_pool.hpp"
#include "transport/shm/ping_pong.hpp"
#include "transport/shm/segment.hpp"

namespace qpchain::shm {

// A local peer's memory, as far as this process can see it.
struct Neighbour {
    pid_t process = 0;
    int descriptor = -1;
    Mapping pool;
    bool attachable = false;
    // Either process runs under memcheck, which cannot see what another process writes. So nobody
    // writes to memory that the other has written or allocated: no write_peer, and no ping-pong
    // buffers.
    bool memcheck = false;
};

// The incoming ring. A posted receive is a free slot, so posting has nothing left to do.
class Ring final : public ReceiveQueue {
public:
    Ring(Segment& segment, const RingShape& shape, TransportCounters& counters);
    ~Ring() override;

    void post(std::uint32_t /*count*/) override {}
    const Mapping& memory() const { return memory_; }
    const RingShape& shape() const { return shape_; }

private:
    RingShape shape_;
    std::size_t bytes_;
    Mapping memory_;
    TransportCounters& counters_;
};

class RingPair final : public QueuePair {
public:
    RingPair(const QpAttributes& attributes, const Ring& incoming, const Neighbour& neighbour,
             BufferPool& pool);
    ~RingPair() override;

    Blob address() const override;
    void connect(Bytes peer_address) override;
    bool post_send(const Send& send) override;
    bool peek(Arrival& arrival, std::size_t header_bytes) override;
    void pop() override;
    SlotRings* slot_rings() override { return &rings_; }
    bool stage(Bytes payload, std::uint32_t& buffer) override;
    const std::byte* find_staged(std::uint32_t buffer, std::size_t bytes) override;
    bool read_peer(std::span<std::byte> target, std::uint64_t address) override;
    bool write_peer(Bytes source, std::uint64_t address) override;

private:
    bool post_staged(const Send& send);
    void publish(const Send& send, std::uint32_t buffer);
    bool peek_staged(Stamp stamp, Arrival& arrival, std::size_t header_bytes);

    RingShape shape_;
    SlotRings rings_;
    std::uint32_t peeked_buffer_ = no_buffer;  // a ping-pong buffer by this end's number
    std::uint64_t finished_buffers_ = 0;
    const Ring& incoming_;
    const Neighbour& neighbour_;
    BufferPool& pool_;
    Mapping outgoing_;
    Loans loans_;
    PingPongBuffers ping_pongs_;
};

// Cross-memory attach. False unless every byte moved.
bool read_process(pid_t process, std::span<std::byte> target, std::uint64_t address);

}  // namespace qpchain::shm

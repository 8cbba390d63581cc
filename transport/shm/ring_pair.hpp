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
class IncomingRing final : public ReceiveQueue {
public:
    IncomingRing(Segment& segment, const RingShape& shape, TransportCounters& counters);
    ~IncomingRing() override;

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
    RingPair(const QpAttributes& attributes, const IncomingRing& incoming,
             const Neighbour& neighbour, BufferPool& pool);
    ~RingPair() override;

    Blob address() const override;
    void connect(Bytes peer_address) override;
    bool post_send(const Send& send) override;
    std::byte* lend_buffer(std::size_t payload_bytes) override;

    bool peek(Arrival& arrival, std::size_t header_bytes) override;
    void pop() override;
    bool read_peer(std::span<std::byte> target, std::uint64_t address) override;
    bool write_peer(Bytes source, std::uint64_t address) override;

private:
    // Copies both parts to a buffer for the stamp to name. no_buffer if none is free.
    std::uint32_t stage(Bytes header, Bytes payload, std::uint64_t share_token);
    // Null, and the queue pair fails, if the stamp is wrong.
    const std::byte* find_staged(std::uint32_t buffer, std::size_t bytes);

    RingShape shape_;
    SlotCursor out_;
    SlotCursor in_;
    std::uint32_t peeked_buffer_ = no_buffer;  // a ping-pong buffer by this end's number
    std::uint32_t lent_buffer_ = no_buffer;
    const std::byte* lent_memory_ = nullptr;
    std::uint64_t finished_buffers_ = 0;
    const IncomingRing& incoming_;
    const Neighbour& neighbour_;
    BufferPool& pool_;
    Mapping outgoing_;
    Loans loans_;
    PingPongBuffers ping_pongs_;
};

// Cross-memory attach. False unless every byte moved.
bool read_process(pid_t process, std::span<std::byte> target, std::uint64_t address);

}  // namespace qpchain::shm

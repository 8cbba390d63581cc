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

    // These are inline, because a virtual call is a good part of a short collective's time.
    template <class Header>
    [[gnu::always_inline]] bool post(const Header& header, Bytes payload, std::uint32_t immediate,
                                     std::uint64_t share_token) {
        static_assert(Header::bytes <= line_pair - sizeof(Stamp));
        std::byte* const slot = out_.contents();
        std::uint32_t buffer = no_buffer;
        if (Header::bytes + payload.size() <= out_.capacity()) {
            copy_short(slot + Header::bytes, payload);
        } else if (buffer = stage({}, payload, share_token); buffer == no_buffer) {
            return false;
        }
        // The receiver polls the first line, so it is written last and in one burst.
        header.write(slot);
        publish(Header::bytes, payload.size(), immediate, buffer);
        return true;
    }

    // Every post is complete at once.
    static bool flush() { return true; }

    [[gnu::always_inline]] bool peek(Arrival& arrival, std::size_t header_bytes) override {
        Stamp stamp;
        if (!in_.peek(stamp)) return false;
        if (stamp.buffer == no_buffer && stamp.bytes <= in_.capacity()) {
            arrival = split_arrival({in_.contents(), stamp.bytes}, header_bytes, stamp.immediate);
            return true;
        }
        const std::size_t in_slot = header_bytes <= in_.capacity() ? header_bytes : 0;
        const std::byte* staged = find_staged(stamp.buffer, stamp.bytes - in_slot);
        if (staged == nullptr) return false;
        arrival =
            split_arrival({staged, stamp.bytes - in_slot}, header_bytes - in_slot, stamp.immediate);
        if (in_slot > 0) arrival.header = {in_.contents(), in_slot};
        return true;
    }

    [[gnu::always_inline]] void pop() override {
        if (peeked_buffer_ != no_buffer) release_staged();
        in_.advance();
    }

    bool read_peer(std::span<std::byte> target, std::uint64_t address) override;
    bool write_peer(Bytes source, std::uint64_t address) override;

private:
    // Copies both parts to a buffer for the stamp to name. no_buffer if none is free.
    std::uint32_t stage(Bytes header, Bytes payload, std::uint64_t share_token);
    [[gnu::always_inline]] void publish(std::size_t header_bytes, std::size_t payload_bytes,
                                        std::uint32_t immediate, std::uint32_t buffer) {
        out_.publish(header_bytes + payload_bytes, immediate, buffer);
        if (buffer < pool_buffers) pool_.prepare_next(payload_bytes);
    }
    // Null, and the queue pair fails, if the stamp is wrong.
    const std::byte* find_staged(std::uint32_t buffer, std::size_t bytes);
    void release_staged();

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

#include "transport/shm/ring_pair.hpp"

#include <sys/uio.h>

#include <bit>

#include "support/copy.hpp"
#include "support/error.hpp"

namespace qpchain::shm {
namespace {

struct RingAddress {
    std::uint64_t offset;
    std::uint64_t spacing;
    std::uint64_t slots;
    std::uint64_t slot_bytes;
    std::uint64_t ping_pongs;
};

template <class Transfer>
bool attach(Transfer transfer, pid_t process, Bytes local, std::uint64_t address) {
    // The kernel moves at most 2 GiB at a time.
    while (!local.empty()) {
        const iovec here{const_cast<std::byte*>(local.data()), local.size()};
        const iovec there{std::bit_cast<void*>(static_cast<std::uintptr_t>(address)), local.size()};
        const ssize_t moved = transfer(process, &here, 1, &there, 1, 0);
        if (moved <= 0) return false;
        local = local.subspan(static_cast<std::size_t>(moved));
        address += static_cast<std::uint64_t>(moved);
    }
    return true;
}

}  // namespace

bool read_process(pid_t process, std::span<std::byte> target, std::uint64_t address) {
    return attach(process_vm_readv, process, target, address);
}

IncomingRing::IncomingRing(Segment& segment, const RingShape& shape, TransportCounters& counters)
    : shape_(shape),
      bytes_(round_to_pages(shape.bytes())),
      memory_(segment.reserve(bytes_)),
      counters_(counters) {
    counters_.receive_memory_bytes += bytes_;
}

IncomingRing::~IncomingRing() {
    counters_.receive_memory_bytes -= bytes_;
}

RingPair::RingPair(const QpAttributes& attributes, const IncomingRing& incoming,
                   const Neighbour& neighbour, BufferPool& pool)
    : shape_(incoming.shape()), incoming_(incoming), neighbour_(neighbour), pool_(pool) {
    in_.start(incoming.memory().data() + shape_.first_slot(), shape_.slots, shape_.slot_bytes);
    // Even an empty receive is a slot.
    max_send_bytes_ = shape_.message_bytes > 0 ? shape_.message_bytes
                                               : static_cast<std::uint32_t>(shape_.slot_capacity());
    can_attach_ = attributes.bulk && neighbour.attachable;
}

RingPair::~RingPair() {
    pool_.forget(loans_);
}

Blob RingPair::address() const {
    return blob_of(RingAddress{incoming_.memory().offset(), shape_.spacing, shape_.slots,
                               shape_.slot_bytes, shape_.ping_pongs});
}

void RingPair::connect(Bytes peer_address) {
    const auto ring = take<RingAddress>(peer_address);
    if (!ring || !peer_address.empty() || ring->spacing != shape_.spacing ||
        ring->slots != shape_.slots || ring->slot_bytes != shape_.slot_bytes ||
        ring->offset < pool_bytes || ring->ping_pongs > most_ping_pongs) {
        throw Error("the peer's ring address is malformed");
    }
    RingShape theirs = shape_;
    theirs.ping_pongs = static_cast<std::uint32_t>(ring->ping_pongs);
    // Opened anew each time: a descriptor held for every neighbour would eat the process's limit.
    outgoing_ = Mapping(open_peer_segment(neighbour_.process, neighbour_.descriptor), ring->offset,
                        theirs.bytes(), true);
    out_.start(outgoing_.data() + shape_.first_slot(), shape_.slots, shape_.slot_bytes);
    if (!neighbour_.memcheck)
        ping_pongs_.start(incoming_.memory().data(), shape_, outgoing_.data(), theirs);
    loans_.finished = reinterpret_cast<const SharedWord*>(outgoing_.data());
}

bool RingPair::post_send(const Send& send) {
    const std::size_t bytes = send.header.size() + send.payload.size();
    const bool header_in_slot = send.header.size() <= out_.capacity();
    std::uint32_t buffer = no_buffer;
    if (bytes <= out_.capacity()) {
        copy_short(out_.contents() + send.header.size(), send.payload);
    } else {
        buffer = stage(header_in_slot ? Bytes{} : send.header, send.payload, send.share_token);
        if (buffer == no_buffer) return false;
    }
    // The receiver polls the first line, so it is written last and in one burst.
    if (header_in_slot) copy_short(out_.contents(), send.header);
    out_.publish(bytes, send.immediate, buffer);
    if (buffer < pool_buffers) pool_.prepare_next(send.payload.size());
    return true;
}

std::byte* RingPair::lend_buffer(std::size_t payload_bytes) {
    if (payload_bytes <= out_.capacity()) return nullptr;
    std::byte* memory = nullptr;
    if (ping_pongs_.any_here()) {
        lent_buffer_ = first_ping_pong + ping_pongs_.take();
        memory = ping_pongs_.memory_of(lent_buffer_ - first_ping_pong);
    } else if (lent_buffer_ = pool_.take(loans_, payload_bytes); lent_buffer_ != no_buffer) {
        memory = pool_.memory_of(lent_buffer_);
    }
    lent_memory_ = memory;
    return memory;
}

[[gnu::noinline]] std::uint32_t RingPair::stage(Bytes header, Bytes payload,
                                                std::uint64_t share_token) {
    if (std::exchange(lent_memory_, nullptr) == payload.data() && !payload.empty())
        return lent_buffer_;
    if (!ping_pongs_.any_here() || !header.empty() || share_token != 0)
        return pool_.stage(loans_, header, payload, share_token);
    const std::uint32_t buffer = ping_pongs_.take();
    std::memcpy(ping_pongs_.memory_of(buffer), payload.data(), payload.size());
    return first_ping_pong + buffer;
}

bool RingPair::peek(Arrival& arrival, std::size_t header_bytes) {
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

[[gnu::noinline]] const std::byte* RingPair::find_staged(std::uint32_t buffer, std::size_t bytes) {
    if (buffer < pool_buffers && bytes <= size_classes[class_of_buffer(buffer)].bytes) {
        peeked_buffer_ = buffer;
        return neighbour_.pool.data() + buffer_offset(buffer);
    }
    const auto ping_pong = ping_pongs_.from_peer(buffer - first_ping_pong);
    if (!ping_pong || bytes > shape_.message_bytes) {
        failure_ = "malformed slot in a shared-memory ring";
        return nullptr;
    }
    peeked_buffer_ = first_ping_pong + *ping_pong;
    const std::byte* const payload = ping_pongs_.memory_of(*ping_pong);
    // This end writes the buffer next. Past the first lines, the processor's prefetcher does
    // better.
    for (std::size_t at = 0; at < std::min<std::size_t>(bytes, 2 * KiB); at += cache_line)
        prefetch_to_write(payload + at);
    return payload;
}

void RingPair::pop() {
    in_.advance();
    if (peeked_buffer_ == no_buffer) return;
    const std::uint32_t buffer = std::exchange(peeked_buffer_, no_buffer);
    if (buffer >= pool_buffers) return ping_pongs_.keep(buffer - first_ping_pong);
    // Release: pairs with the acquire in BufferPool::reclaim. The slot itself needs no such store,
    // because the credit that frees it travels in a later message.
    reinterpret_cast<SharedWord*>(incoming_.memory().data())
        ->store(++finished_buffers_, std::memory_order_release);
}

bool RingPair::read_peer(std::span<std::byte> target, std::uint64_t address) {
    return read_process(neighbour_.process, target, address);
}

bool RingPair::write_peer(Bytes source, std::uint64_t address) {
    return !neighbour_.memcheck && attach(process_vm_writev, neighbour_.process, source, address);
}

}  // namespace qpchain::shm

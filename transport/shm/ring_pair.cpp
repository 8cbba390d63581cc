#include "transport/shm/ring_pair.hpp"

#include <sys/uio.h>

#include <bit>

#include "support/copy.hpp"
#include "support/error.hpp"

namespace qpchain::shm {
namespace {

struct RingAddress {
    std::uint64_t offset;
    std::uint64_t slots;
    std::uint64_t slot_bytes;
    std::uint64_t shuttles;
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

Ring::Ring(Segment& segment, const RingShape& shape, TransportCounters& counters)
    : shape_(shape),
      bytes_(round_to_pages(shape.bytes())),
      memory_(segment.reserve(bytes_)),
      counters_(counters) {
    counters_.receive_memory_bytes += bytes_;
}

Ring::~Ring() {
    counters_.receive_memory_bytes -= bytes_;
}

void RingPair::Cursor::start(std::byte* ring, const RingShape& shape) {
    slot = first = ring + line_pair;
    end = ring + shape.end_of_slots();
}

inline void RingPair::Cursor::advance(std::size_t slot_bytes) {
    slot += slot_bytes;
    if (slot == end) {
        slot = first;
        lap ^= 1;
    }
}

RingPair::RingPair(const QpAttributes& attributes, const Ring& incoming, const Neighbour& neighbour,
                   BufferPool& pool)
    : shape_(incoming.shape()), incoming_(incoming), neighbour_(neighbour), pool_(pool) {
    in_.start(incoming.memory().data(), shape_);
    max_send_bytes_ = shape_.message_bytes;
    can_attach_ = attributes.bulk && neighbour.attachable;
}

RingPair::~RingPair() {
    pool_.forget(loans_);
}

Blob RingPair::address() const {
    return blob_of(
        RingAddress{incoming_.memory().offset(), shape_.slots, shape_.slot_bytes, shape_.shuttles});
}

void RingPair::connect(Bytes peer_address) {
    const auto ring = take<RingAddress>(peer_address);
    if (!ring || !peer_address.empty() || ring->slots != shape_.slots ||
        ring->slot_bytes != shape_.slot_bytes || ring->offset < pool_bytes ||
        ring->shuttles > most_shuttles) {
        throw Error("the peer's ring address is malformed");
    }
    RingShape theirs = shape_;
    theirs.shuttles = static_cast<std::uint32_t>(ring->shuttles);
    // Opened anew each time: a descriptor held for every neighbour would eat the process's limit.
    outgoing_ = Mapping(open_peer_segment(neighbour_.process, neighbour_.descriptor), ring->offset,
                        theirs.bytes(), true);
    out_.start(outgoing_.data(), shape_);
    shuttles_.start(incoming_.memory().data(), shape_, outgoing_.data(), theirs);
    loans_.finished = reinterpret_cast<const SharedWord*>(outgoing_.data());
}

inline void RingPair::publish(const Send& send, std::uint32_t buffer) {
    const Stamp stamp{out_.lap, buffer, send.header.size() + send.payload.size(), send.immediate};
    // Release: the slot and the staged payload are complete before the stamp shows.
    out_.stamp().store(std::bit_cast<std::uint64_t>(stamp), std::memory_order_release);
    out_.advance(shape_.slot_bytes);
}

bool RingPair::post_send(const Send& send) {
    if (send.header.size() + send.payload.size() > shape_.slot_capacity()) return post_staged(send);
    // The receiver polls the first line, so it is written last and in one burst.
    copy_short(out_.contents() + send.header.size(), send.payload);
    copy_short(out_.contents(), send.header);
    publish(send, no_buffer);
    return true;
}

[[gnu::noinline]] bool RingPair::post_staged(const Send& send) {
    const bool header_in_slot = send.header.size() <= shape_.slot_capacity();
    if (header_in_slot && send.share_token == 0 && shuttles_.any_here()) {
        const std::uint32_t shuttle = shuttles_.take();
        std::memcpy(shuttles_.memory_of(shuttle), send.payload.data(), send.payload.size());
        copy_short(out_.contents(), send.header);
        publish(send, first_shuttle + shuttle);
        return true;
    }
    const auto buffer =
        pool_.stage(loans_, header_in_slot ? Bytes{} : send.header, send.payload, send.share_token);
    if (!buffer) return false;
    if (header_in_slot) copy_short(out_.contents(), send.header);
    publish(send, *buffer);
    return true;
}

bool RingPair::peek(Arrival& arrival, std::size_t header_bytes) {
    // Acquire: pairs with the release in publish.
    const auto stamp = std::bit_cast<Stamp>(in_.stamp().load(std::memory_order_acquire));
    if (stamp.lap != in_.lap) return false;
    if (stamp.buffer != no_buffer || stamp.bytes > shape_.slot_capacity()) {
        return peek_staged(stamp, arrival, header_bytes);
    }
    arrival = split_arrival({in_.contents(), stamp.bytes}, header_bytes, stamp.immediate);
    return true;
}

[[gnu::noinline]] bool RingPair::peek_staged(Stamp stamp, Arrival& arrival,
                                             std::size_t header_bytes) {
    const std::size_t in_slot = header_bytes <= shape_.slot_capacity() ? header_bytes : 0;
    const std::size_t bytes = stamp.bytes;
    Bytes staged;
    if (stamp.buffer < pool_buffers) {
        peeked_buffer_ = stamp.buffer;
        staged = {neighbour_.pool.data() + buffer_offset(stamp.buffer),
                  size_classes[class_of_buffer(stamp.buffer)].bytes};
    } else if (const auto shuttle = shuttles_.from_peer(stamp.buffer - first_shuttle)) {
        peeked_buffer_ = first_shuttle + *shuttle;
        staged = {shuttles_.memory_of(*shuttle), shape_.message_bytes};
    }
    if (staged.empty() || bytes < in_slot || bytes - in_slot > staged.size()) {
        failure_ = "malformed slot in a shared-memory ring";
        return false;
    }
    staged = staged.first(bytes - in_slot);
    arrival = split_arrival(staged, header_bytes - in_slot, stamp.immediate);
    if (in_slot > 0) arrival.header = {in_.contents(), in_slot};
    return true;
}

void RingPair::pop() {
    const std::uint32_t buffer = std::exchange(peeked_buffer_, no_buffer);
    if (buffer < pool_buffers) {
        // Release: pairs with the acquire in BufferPool::reclaim. The slot itself needs no such
        // store, because the credit that frees it travels in a later message.
        reinterpret_cast<SharedWord*>(incoming_.memory().data())
            ->store(++finished_buffers_, std::memory_order_release);
    } else if (buffer != no_buffer) {
        shuttles_.keep(buffer - first_shuttle);
    }
    in_.advance(shape_.slot_bytes);
}

bool RingPair::read_peer(std::span<std::byte> target, std::uint64_t address) {
    return read_process(neighbour_.process, target, address);
}

bool RingPair::write_peer(Bytes source, std::uint64_t address) {
    return attach(process_vm_writev, neighbour_.process, source, address);
}

}  // namespace qpchain::shm

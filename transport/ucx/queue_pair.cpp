#include "transport/ucx/queue_pair.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::ucx {

bool UcxReceiveQueue::use_receives(std::size_t count) {
    if (count > posted_) return false;
    posted_ -= count;
    return true;
}

std::byte* UcxReceiveQueue::take_buffer() {
    if (free_.empty()) {
        buffers_.push_back(std::make_unique_for_overwrite<std::byte[]>(buffer_bytes_));
        counters_.receive_memory_bytes += buffer_bytes_;
        // So that giving back cannot fail.
        free_.reserve(buffers_.capacity());
        return buffers_.back().get();
    }
    std::byte* buffer = free_.back();
    free_.pop_back();
    return buffer;
}

UcxQueuePair::UcxQueuePair(Switchboard& board, Connection& connection, PeerId peer,
                           const QpAttributes& attributes, UcxReceiveQueue& receives)
    : board_(board),
      connection_(connection),
      receives_(receives),
      peer_(peer),
      attributes_(attributes),
      id_(++board.last_id) {
    max_send_bytes_ = attributes.buffer_bytes;
    board_.queue_pairs.emplace(id_, this);
    connection_.attach(*this);
}

UcxQueuePair::~UcxQueuePair() {
    board_.queue_pairs.erase(id_);
    connection_.detach(*this);
    while (!arrivals_.empty()) pop();
    // UCX can take back a write, ours or the peer's, only with the whole connection.
    if (last_write_ > retired_ || (attributes_.bulk && peer_id_ && board_.regions.open_to_puts())) {
        connection_.sever("a queue pair to this peer was destroyed while it could still write");
    } else if (!board_.quiesced) {
        tell_peer(FrameKind::closed);
        connection_.flush();
    }
}

Blob UcxQueuePair::address() const {
    return seal(
        bytes_of(QueuePairAddress{id_, attributes_.buffer_bytes, attributes_.receive_depth}));
}

void UcxQueuePair::connect(Bytes peer_address) {
    auto contents = unseal(peer_address);
    const auto address = contents ? take<QueuePairAddress>(*contents) : std::nullopt;
    if (!address || !contents->empty()) throw Error("the peer's ucx address is malformed");
    if (address->buffer_bytes != attributes_.buffer_bytes ||
        address->receive_depth != attributes_.receive_depth) {
        throw Error(cat("the peer's ", attributes_.label, " queue pair has other sizes"));
    }
    peer_id_ = address->id;
}

FrameHeader UcxQueuePair::begin_post(FrameKind kind, std::uint32_t immediate, std::size_t frames) {
    frames_to_leave_.push(frames);
    ++board_.counters.work_requests;
    const auto sequence = static_cast<std::uint32_t>(first_sequence + posted_++);
    return {peer_id_.value_or(0), kind, sequence, immediate};
}

bool UcxQueuePair::post_send(const Send& send) {
    if (!has_room()) return false;
    const FrameHeader header = begin_post(FrameKind::send, send.immediate, 1);
    connection_.hold(header, send.header, send.payload, {this, posted_});
    wants_doorbell_ = true;
    return true;
}

bool UcxQueuePair::post_write(const Write& write) {
    if (!has_room()) return false;
    auto contents = unseal(write.remote_key);
    const auto key = contents ? take<RegionKey>(*contents) : std::nullopt;
    if (!key || write.source.empty() || !key->covers(write.remote_address, write.source.size())) {
        fail("a write's remote key is malformed or does not cover it");
        return true;
    }
    last_write_ = posted_ + 1;
    if (board_.regions.are_mapped() && !contents->empty()) {
        const FrameHeader notice = begin_post(FrameKind::written, write.immediate, 1);
        connection_.put(write, *contents, Regions::mapping_of(write.region), notice,
                        {this, posted_});
    } else {
        write_by_message(write, key->id);
    }
    return true;
}

void UcxQueuePair::write_by_message(const Write& write, std::uint64_t region) {
    constexpr std::size_t longest =
        preferred_message_bytes - sizeof(FrameHeader) - sizeof(PieceHeader);
    const std::size_t total = write.source.size();
    const std::size_t pieces = (total + longest - 1) / longest;
    const FrameHeader header = begin_post(FrameKind::piece, write.immediate, pieces);
    // Equal pieces, because a short last one would cost as many system calls as a full one.
    for (std::size_t left = pieces, offset = 0; left > 0; --left) {
        const std::size_t bytes = (total - offset) / left;
        const PieceHeader piece{region, write.remote_address + offset, total};
        connection_.send_in_place(header, bytes_of(piece), write.source.subspan(offset, bytes),
                                  {this, posted_});
        offset += bytes;
    }
}

void UcxQueuePair::ring_doorbell() {
    wants_doorbell_ = false;
    connection_.flush();
}

void UcxQueuePair::tell_peer(FrameKind kind) {
    if (peer_id_) connection_.hold({*peer_id_, kind}, {}, {}, {});
}

void UcxQueuePair::frame_left(Ticket ticket) {
    --frames_to_leave_[ticket - retired_ - 1];
    while (!frames_to_leave_.empty() && frames_to_leave_.front() == 0) {
        frames_to_leave_.pop();
        ++retired_;
    }
}

void UcxQueuePair::fail(const std::string& cause) {
    if (!failure_.empty() || board_.quiesced) return;
    failure_ = cause;
    board_.ready_peers.push_back(peer_);
}

bool UcxQueuePair::peek(Arrival& arrival, std::size_t header_bytes) {
    if (arrivals_.empty() || !arrivals_.front().complete) return false;
    const PostedReceive& posted = arrivals_.front();
    arrival = split_arrival({posted.buffer, posted.bytes}, header_bytes, posted.immediate);
    return true;
}

void UcxQueuePair::pop() {
    if (arrivals_.front().buffer) receives_.give_back(arrivals_.front().buffer);
    arrivals_.pop();
    ++oldest_arrival_;
}

void UcxQueuePair::receive(const FrameHeader& header, Bytes body) {
    if (header.kind == FrameKind::departed || header.kind == FrameKind::closed)
        peer_is_done_ = true;
    if (header.kind == FrameKind::departed) return connection_.expect_departure();
    if (header.kind == FrameKind::closed) return fail("the peer closed its end");
    if (!failure_.empty()) return;
    PostedReceive* posted = receive_for(header.sequence);
    if (!posted) return fail("a message came for which no receive was posted");
    posted->immediate = header.immediate;
    switch (header.kind) {
        case FrameKind::send: receive_send(*posted, body); break;
        case FrameKind::piece: receive_piece(*posted, body); break;
        case FrameKind::written: posted->complete = true; break;
        default: fail("a frame of an unknown kind came");
    }
    if (posted->complete && (board_.ready_peers.empty() || board_.ready_peers.back() != peer_)) {
        board_.ready_peers.push_back(peer_);
    }
}

// A frame that overtakes others also takes the receives that they will use.
UcxQueuePair::PostedReceive* UcxQueuePair::receive_for(std::uint32_t sequence) {
    const std::size_t position = sequence - oldest_arrival_;
    if (position >= arrivals_.size()) {
        if (!receives_.use_receives(position + 1 - arrivals_.size())) return nullptr;
        while (position >= arrivals_.size()) arrivals_.push({});
    }
    return arrivals_[position].complete ? nullptr : &arrivals_[position];
}

void UcxQueuePair::receive_send(PostedReceive& posted, Bytes body) {
    if (body.size() > attributes_.buffer_bytes) {
        return fail(cat("a message of ", body.size(), " bytes is longer than a receive"));
    }
    if (!body.empty()) {
        posted.buffer = receives_.take_buffer();
        std::memcpy(posted.buffer, body.data(), body.size());
    }
    posted.bytes = static_cast<std::uint32_t>(body.size());
    posted.complete = true;
}

void UcxQueuePair::receive_piece(PostedReceive& posted, Bytes body) {
    const auto piece = take<PieceHeader>(body);
    std::byte* target = piece ? board_.regions.target_of(*piece, body.size()) : nullptr;
    if (!target || posted.written + body.size() > piece->write_bytes) {
        return fail("the peer wrote outside registered memory");
    }
    std::memcpy(target, body.data(), body.size());
    posted.written += body.size();
    posted.complete = posted.written == piece->write_bytes;
}

}  // namespace qpchain::ucx

#include "transport/pml/oob_queue.hpp"

#include "support/error.hpp"

namespace qpchain {
namespace {

struct OobPrefix {
    Ticket ticket;
    Topic topic;
    std::uint32_t magic;
};
static_assert(sizeof(OobPrefix) == OobQueue::prefix_bytes);

constexpr std::uint32_t oob_magic = 0x68637071;
constexpr std::size_t most_spare_buffers = 32;

OobPrefix prefix_of(const OobMessage& message) {
    Bytes bytes = message.bytes;
    const auto prefix = take<OobPrefix>(bytes);
    if (!prefix || prefix->magic != oob_magic || prefix->topic > Topic::early) {
        throw Error("malformed message from the PML");
    }
    return *prefix;
}

}  // namespace

Ticket OobQueue::post(PeerId peer, Topic topic, std::initializer_list<Bytes> parts) {
    PeerState& to = peers_[peer];
    Blob bytes;
    if (!spare_.empty()) {
        bytes = std::move(spare_.back());
        spare_.pop_back();
    }
    append(bytes, bytes_of(OobPrefix{to.posted + 1, topic, oob_magic}));
    for (const Bytes part : parts) bytes.insert(bytes.end(), part.begin(), part.end());
    to.gone.push(0);
    outgoing_.messages.push_back({peer, std::move(bytes)});
    return ++to.posted;
}

Ticket OobQueue::completed(PeerId peer) const {
    const auto found = peers_.find(peer);
    return found == peers_.end() ? 0 : found->second.completed;
}

void OobQueue::recycle(Blob bytes) {
    if (spare_.size() == most_spare_buffers || bytes.capacity() == 0) return;
    bytes.clear();
    spare_.push_back(std::move(bytes));
}

OobQueue::Tag OobQueue::take_tag() {
    // Tags come free in about the order of their use, so the next one tells whether to add more.
    if (next_tag_ >= tags_.size()) next_tag_ = 0;
    if (!tags_.empty() && tags_[next_tag_].use_count() == 1) return tags_[next_tag_++];
    ++next_tag_;
    if (tags_.size() == TaggedTransfer::tags) return nullptr;
    return tags_.emplace_back(std::make_shared<const std::uint32_t>(tags_.size()));
}

std::shared_ptr<Pages> OobQueue::bounce_buffer(std::size_t bytes) {
    for (std::shared_ptr<Pages>& buffer : bounce_buffers_) {
        if (!buffer) buffer = std::make_shared<Pages>();
        if (buffer.use_count() > 1) continue;
        buffer->reserve(bytes);
        return buffer;
    }
    return std::make_shared<Pages>(bytes);
}

std::shared_ptr<TaggedTransfer> OobQueue::send_tagged(PeerId peer, const Tag& tag, Bytes source,
                                                      std::shared_ptr<const void> memory) {
    auto transfer = receive_tagged(peer, *tag, const_cast<std::byte*>(source.data()), source.size(),
                                   std::move(memory));
    transfer->lease = tag;
    transfer->sends = true;
    return transfer;
}

std::shared_ptr<TaggedTransfer> OobQueue::receive_tagged(PeerId peer, std::uint32_t tag,
                                                         std::byte* target, std::size_t bytes,
                                                         std::shared_ptr<const void> memory) {
    auto transfer = std::make_shared<TaggedTransfer>();
    transfer->peer = peer;
    transfer->tag = tag;
    transfer->address = target;
    transfer->bytes = bytes;
    transfer->memory = std::move(memory);
    return outgoing_.transfers.emplace_back(std::move(transfer));
}

bool OobQueue::connects_peers(const OobMessage& message) {
    const Topic topic = prefix_of(message).topic;
    return topic != Topic::abort && topic != Topic::offload;
}

bool OobQueue::is_handshake(const OobMessage& message) {
    return prefix_of(message).topic == Topic::handshake;
}

void OobQueue::note_sent(OobMessage message) {
    PeerState& to = peers_.at(message.peer);
    to.gone[prefix_of(message).ticket - to.completed - 1] = 1;
    for (; !to.gone.empty() && to.gone.front() != 0; to.gone.pop()) ++to.completed;
    for (OobReader* reader : readers_) {
        if (reader != nullptr) reader->on_sent(message.peer);
    }
    recycle(std::move(message.bytes));
}

void OobQueue::deliver(OobMessage message) {
    PeerState& from = peers_[message.peer];
    const Ticket ticket = prefix_of(message).ticket;
    if (ticket <= from.read) throw Error("repeated message from the PML");
    if (ticket != from.read + 1) {
        from.out_of_order.emplace(ticket, std::move(message));
        return;
    }
    ++from.read;
    hand_to_reader(message);
    while (auto next = from.out_of_order.extract(from.read + 1)) {
        ++from.read;
        hand_to_reader(next.mapped());
    }
}

void OobQueue::hand_to_reader(OobMessage& message) {
    OobReader* reader = readers_[static_cast<std::size_t>(prefix_of(message).topic)];
    if (reader == nullptr) throw Error("message from the PML for a transport that is not open");
    reader->on_oob_message(message, Bytes(message.bytes).subspan(prefix_bytes));
}

}  // namespace qpchain

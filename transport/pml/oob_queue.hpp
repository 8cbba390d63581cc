// The core's side of the OOB channel: ordered OOB messages to and from any process of the job.
//
// Posting only queues. An application thread carries the queue to the OOB channel outside the
// engine's lock, which is how handshakes and the pml transport stay safe on the progress thread.
#pragma once

#include <array>
#include <initializer_list>
#include <map>
#include <unordered_map>

#include "support/fifo.hpp"
#include "support/pages.hpp"
#include "transport/pml/oob_channel.hpp"

namespace qpchain {

enum class Topic : std::uint32_t { handshake, abort, queue_pair, offload, early };

class OobReader {
public:
    virtual ~OobReader() = default;
    // `body` lies inside `OOB message`, which the reader may keep. Throws Error if it is malformed.
    virtual void on_oob_message(OobMessage& message, Bytes body) = 0;
    virtual void on_sent(PeerId peer) = 0;
};

class OobQueue {
public:
    static constexpr std::size_t prefix_bytes = 16;

    void subscribe(Topic topic, OobReader* reader) {
        readers_[static_cast<std::size_t>(topic)] = reader;
    }

    bool carries_queue_pairs() const {
        return readers_[static_cast<std::size_t>(Topic::queue_pair)] != nullptr;
    }

    // Tickets count each peer's OOB messages.
    Ticket post(PeerId peer, Topic topic, std::initializer_list<Bytes> parts);
    Ticket completed(PeerId peer) const;
    // Keeps a finished OOB message's memory for the next one.
    void recycle(Blob bytes);

    // A tag is free again when nothing refers to it. Null if all are in use.
    using Tag = std::shared_ptr<const std::uint32_t>;
    Tag take_tag();
    std::shared_ptr<Pages> bounce_buffer(std::size_t bytes);
    // In both, `memory` holds the bytes if they are not the caller's.
    std::shared_ptr<TaggedTransfer> send_tagged(PeerId peer, const Tag& tag, Bytes source,
                                                std::shared_ptr<const void> memory);
    std::shared_ptr<TaggedTransfer> receive_tagged(PeerId peer, std::uint32_t tag,
                                                   std::byte* target, std::size_t bytes,
                                                   std::shared_ptr<const void> memory);

    // False for an OOB message that its receiver may never read, and need not answer.
    static bool connects_peers(const OobMessage& message);
    static bool is_handshake(const OobMessage& message);

    bool has_outgoing() const { return !outgoing_.empty(); }
    // `batch` must be empty.
    void take_outgoing(OobBatch& batch) { std::swap(batch, outgoing_); }
    void note_sent(OobMessage message);
    // Throws Error if the OOB message is malformed.
    void deliver(OobMessage message);

private:
    struct PeerState {
        Ticket posted = 0;
        Ticket completed = 0;
        Fifo<std::uint8_t> gone;  // for each ticket after `departed`
        Ticket read = 0;
        std::map<Ticket, OobMessage> out_of_order;
    };

    void hand_to_reader(OobMessage& message);

    std::array<OobReader*, 5> readers_{};
    std::unordered_map<PeerId, PeerState> peers_;
    OobBatch outgoing_;
    std::vector<Blob> spare_;
    // In both lists, an entry is free while this is its only reference.
    std::vector<Tag> tags_;
    std::size_t next_tag_ = 0;
    std::array<std::shared_ptr<Pages>, 8> bounce_buffers_;
};

}  // namespace qpchain

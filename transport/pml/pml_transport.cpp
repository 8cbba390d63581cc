#include "transport/pml/pml_transport.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace qpchain {
namespace pml {
namespace {

// Begins the body of an OOB message that carries one message.
struct Frame {
    std::uint32_t queue_pair;  // the receiver's number for it
    std::uint32_t immediate;
    std::uint64_t digest;
};

constexpr std::size_t message_offset = OobQueue::prefix_bytes + sizeof(Frame);
constexpr std::uint32_t longest_framed = max_oob_bytes - message_offset;

// OOB messages bring their own memory, so a receive is only a permission. Counting them holds the
// layers above to the same rules as a device would.
class Permits final : public ReceiveQueue {
public:
    void post(std::uint32_t count) override { posted += count; }

    std::uint32_t posted = 0;
};

class PmlQueuePair;

// What the queue pairs of one transport share.
struct Register {
    OobQueue& oob;
    EarlyPeers* early;
    // For each peer, by number. Null where one has been destroyed.
    std::unordered_map<PeerId, std::vector<PmlQueuePair*>> by_peer{};

    Topic topic() const { return early != nullptr ? Topic::early : Topic::queue_pair; }
};

class PmlQueuePair final : public QueuePair {
public:
    PmlQueuePair(Register& pairs, PeerId peer, const QpAttributes& attributes, Permits& permits)
        : oob_(pairs.oob),
          pairs_(pairs),
          permits_(permits),
          peer_(peer),
          number_(static_cast<std::uint32_t>(pairs.by_peer[peer].size())),
          send_depth_(attributes.send_depth) {
        // An OOB message costs far more than its bytes, so data is cut only where the user has
        // asked for small buffers.
        const bool is_small = !attributes.bulk && attributes.buffer_bytes < 8 * KiB;
        max_send_bytes_ = is_small ? attributes.buffer_bytes : longest_framed;
        matches_tags_ = true;
        pairs.by_peer[peer].push_back(this);
    }
    ~PmlQueuePair() override { pairs_.by_peer.at(peer_)[number_] = nullptr; }

    Blob address() const override { return blob_of(number_); }

    void connect(Bytes peer_address) override {
        const auto number = take<std::uint32_t>(peer_address);
        if (!number || !peer_address.empty()) throw Error("the peer's pml address is malformed");
        peer_number_ = *number;
    }

    bool post_send(const Send& send) override {
        if (in_flight_.size() >= send_depth_) return false;
        const Frame frame{peer_number_, send.immediate,
                          pairs_.early != nullptr ? pairs_.early->digest() : 0};
        in_flight_.push(
            oob_.post(peer_, pairs_.topic(), {bytes_of(frame), send.header, send.payload}));
        ++posted_;
        return true;
    }

    bool peek(Arrival& arrival, std::size_t header_bytes) override {
        if (arrivals_.empty()) return false;
        const Received& oldest = arrivals_.front();
        arrival = split_arrival(Bytes(oldest.message).subspan(message_offset), header_bytes,
                                oldest.immediate);
        return true;
    }

    void pop() override {
        oob_.recycle(std::move(arrivals_.front().message));
        arrivals_.pop();
    }

    void receive(OobMessage& message, std::uint32_t immediate) {
        if (message.bytes.size() - message_offset > max_send_bytes_) {
            failure_ = "malformed message";
        } else if (permits_.posted == 0) {
            failure_ = "receiver not ready";
        } else {
            --permits_.posted;
            arrivals_.push({std::move(message.bytes), immediate});
        }
    }

    void retire_up_to(Ticket completed) {
        for (; !in_flight_.empty() && in_flight_.front() <= completed; in_flight_.pop()) ++retired_;
    }

private:
    struct Received {
        Blob message;
        std::uint32_t immediate = 0;
    };

    OobQueue& oob_;
    Register& pairs_;
    Permits& permits_;
    PeerId peer_;
    std::uint32_t number_;
    std::uint32_t peer_number_ = 0;
    std::uint32_t send_depth_;
    Fifo<Ticket> in_flight_;
    Fifo<Received> arrivals_;
};

class PmlTransport final : public Transport, private OobReader {
public:
    PmlTransport(OobQueue& oob, EarlyPeers* early) : pairs_{oob, early} {
        // Up to here the copies cost less than the MPI library's rendezvous.
        capabilities_.eager_bytes = most_eager_bytes;
        pairs_.oob.subscribe(pairs_.topic(), this);
    }
    ~PmlTransport() override { pairs_.oob.subscribe(pairs_.topic(), nullptr); }

    std::string_view name() const override { return "pml"; }
    std::string describe() const override { return "Open MPI's point-to-point layer"; }
    Blob identity() const override { return {}; }
    void add_peer(PeerId /*peer*/, Bytes identity) override {
        if (!identity.empty()) throw Error("the peer's pml identity is malformed");
    }

    std::unique_ptr<ReceiveQueue> create_receive_queue(
        const QpAttributes& /*attributes*/) override {
        return std::make_unique<Permits>();
    }

    std::unique_ptr<QueuePair> create_queue_pair(PeerId peer, const QpAttributes& attributes,
                                                 ReceiveQueue& receives) override {
        return std::make_unique<PmlQueuePair>(pairs_, peer, attributes,
                                              static_cast<Permits&>(receives));
    }

    bool poll(std::vector<PeerId>& ready_peers) override {
        if (ready_peers_.empty()) return false;
        ready_peers.insert(ready_peers.end(), ready_peers_.begin(), ready_peers_.end());
        ready_peers_.clear();
        return true;
    }

private:
    void on_oob_message(OobMessage& message, Bytes body) override {
        const auto frame = take<Frame>(body);
        if (frame && pairs_.early != nullptr && !pairs_.early->admit(message.peer, frame->digest))
            return;
        const std::vector<PmlQueuePair*>& pairs = pairs_.by_peer[message.peer];
        if (!frame || frame->queue_pair >= pairs.size())
            throw Error("malformed message from the PML");
        if (PmlQueuePair* pair = pairs[frame->queue_pair]) {
            ready_peers_.push_back(message.peer);
            pair->receive(message, frame->immediate);
        }
    }

    void on_sent(PeerId peer) override {
        const auto found = pairs_.by_peer.find(peer);
        if (found == pairs_.by_peer.end()) return;
        const Ticket completed = pairs_.oob.completed(peer);
        for (PmlQueuePair* pair : found->second) {
            if (pair != nullptr) pair->retire_up_to(completed);
        }
    }

    Register pairs_;
    std::vector<PeerId> ready_peers_;
};

}  // namespace
}  // namespace pml

std::unique_ptr<Transport> open_pml_transport(OobQueue& oob) {
    return std::make_unique<pml::PmlTransport>(oob, nullptr);
}

std::unique_ptr<Transport> open_early_transport(OobQueue& oob, EarlyPeers& peers) {
    return std::make_unique<pml::PmlTransport>(oob, &peers);
}

}  // namespace qpchain

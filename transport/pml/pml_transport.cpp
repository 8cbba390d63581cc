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

// The queue pairs of one transport, by number and by peer.
struct Register {
    std::vector<PmlQueuePair*> by_number;
    std::unordered_multimap<PeerId, PmlQueuePair*> by_peer;
};

class PmlQueuePair final : public QueuePair {
public:
    PmlQueuePair(OobQueue& oob, Register& pairs, PeerId peer, const QpAttributes& attributes,
                 Permits& permits)
        : oob_(oob),
          pairs_(pairs),
          permits_(permits),
          peer_(peer),
          number_(static_cast<std::uint32_t>(pairs.by_number.size())),
          send_depth_(attributes.send_depth) {
        // An OOB message costs far more than its bytes, so data is cut only where the user has
        // asked for small buffers.
        const bool is_small = !attributes.bulk && attributes.buffer_bytes < 8 * KiB;
        max_send_bytes_ = is_small ? attributes.buffer_bytes : longest_framed;
        matches_tags_ = true;
        pairs.by_number.push_back(nullptr);
        pairs.by_peer.emplace(peer, this);
        pairs.by_number.back() = this;
    }

    ~PmlQueuePair() override {
        pairs_.by_number[number_] = nullptr;
        const auto [first, last] = pairs_.by_peer.equal_range(peer_);
        pairs_.by_peer.erase(
            std::find_if(first, last, [this](const auto& entry) { return entry.second == this; }));
    }

    Blob address() const override { return blob_of(number_); }

    void connect(Bytes peer_address) override {
        const auto number = take<std::uint32_t>(peer_address);
        if (!number || !peer_address.empty()) throw Error("the peer's pml address is malformed");
        peer_number_ = *number;
    }

    bool post_send(const Send& send) override {
        if (in_flight_.size() >= send_depth_) return false;
        const Frame frame{peer_number_, send.immediate};
        in_flight_.push(
            oob_.post(peer_, Topic::queue_pair, {bytes_of(frame), send.header, send.payload}));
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
        if (message.peer != peer_ || message.bytes.size() - message_offset > max_send_bytes_) {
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

    PeerId peer() const { return peer_; }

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
    explicit PmlTransport(OobQueue& oob) : oob_(oob) {
        // Up to here the copies cost less than the MPI library's rendezvous.
        capabilities_.eager_bytes = most_eager_bytes;
        oob_.subscribe(Topic::queue_pair, this);
    }
    ~PmlTransport() override { oob_.subscribe(Topic::queue_pair, nullptr); }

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
        return std::make_unique<PmlQueuePair>(oob_, pairs_, peer, attributes,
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
        if (!frame || frame->queue_pair >= pairs_.by_number.size())
            throw Error("malformed message from the PML");
        if (PmlQueuePair* pair = pairs_.by_number[frame->queue_pair]) {
            ready_peers_.push_back(pair->peer());
            pair->receive(message, frame->immediate);
        }
    }

    void on_sent(PeerId peer) override {
        const auto [first, last] = pairs_.by_peer.equal_range(peer);
        const Ticket completed = oob_.completed(peer);
        for (auto entry = first; entry != last; ++entry) entry->second->retire_up_to(completed);
    }

    OobQueue& oob_;
    Register pairs_;
    std::vector<PeerId> ready_peers_;
};

}  // namespace
}  // namespace pml

std::unique_ptr<Transport> open_pml_transport(OobQueue& oob) {
    return std::make_unique<pml::PmlTransport>(oob);
}

}  // namespace qpchain

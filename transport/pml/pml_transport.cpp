#include "transport/pml/pml_transport.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace qpchain {
namespace pml {
namespace {

// Begins the body of a letter that carries one message.
struct Frame {
    std::uint32_t queue_pair;  // the receiver's number for it
    std::uint32_t immediate;
};

constexpr std::size_t message_offset = Mailbox::prefix_bytes + sizeof(Frame);
constexpr std::uint32_t longest_framed = max_letter_bytes - message_offset;

// Letters bring their own memory, so a receive is only a permission. Counting them holds the
// layers above to the same rules as a device would.
class Permits final : public ReceiveQueue {
public:
    void post(std::uint32_t count) override { posted += count; }

    std::uint32_t posted = 0;
};

class LetterPair;

// The queue pairs of one transport, by number and by peer.
struct Register {
    std::vector<LetterPair*> by_number;
    std::unordered_multimap<PeerId, LetterPair*> by_peer;
};

class LetterPair final : public QueuePair {
public:
    LetterPair(Mailbox& mailbox, Register& pairs, PeerId peer, const QpAttributes& attributes,
               Permits& permits)
        : mailbox_(mailbox),
          pairs_(pairs),
          permits_(permits),
          peer_(peer),
          number_(static_cast<std::uint32_t>(pairs.by_number.size())),
          send_depth_(attributes.send_depth) {
        // A letter costs far more than its bytes, so data is cut only where the user has asked for
        // small buffers.
        const bool is_small = !attributes.bulk && attributes.buffer_bytes < 8 * KiB;
        max_send_bytes_ = is_small ? attributes.buffer_bytes : longest_framed;
        matches_tags_ = true;
        pairs.by_number.push_back(nullptr);
        pairs.by_peer.emplace(peer, this);
        pairs.by_number.back() = this;
    }

    ~LetterPair() override {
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
            mailbox_.post(peer_, Topic::queue_pair, {bytes_of(frame), send.header, send.payload}));
        ++posted_;
        return true;
    }

    bool peek(Arrival& arrival, std::size_t header_bytes) override {
        if (arrivals_.empty()) return false;
        const Received& oldest = arrivals_.front();
        arrival = split_arrival(Bytes(oldest.letter).subspan(message_offset), header_bytes,
                                oldest.immediate);
        return true;
    }

    void pop() override {
        mailbox_.recycle(std::move(arrivals_.front().letter));
        arrivals_.pop();
    }

    void receive(Letter& letter, std::uint32_t immediate) {
        if (letter.peer != peer_ || letter.bytes.size() - message_offset > max_send_bytes_) {
            failure_ = "malformed message";
        } else if (permits_.posted == 0) {
            failure_ = "receiver not ready";
        } else {
            --permits_.posted;
            arrivals_.push({std::move(letter.bytes), immediate});
        }
    }

    void retire_up_to(Ticket departed) {
        for (; !in_flight_.empty() && in_flight_.front() <= departed; in_flight_.pop()) ++retired_;
    }

    PeerId peer() const { return peer_; }

private:
    struct Received {
        Blob letter;
        std::uint32_t immediate = 0;
    };

    Mailbox& mailbox_;
    Register& pairs_;
    Permits& permits_;
    PeerId peer_;
    std::uint32_t number_;
    std::uint32_t peer_number_ = 0;
    std::uint32_t send_depth_;
    Fifo<Ticket> in_flight_;
    Fifo<Received> arrivals_;
};

class PmlTransport final : public Transport, private MailReader {
public:
    explicit PmlTransport(Mailbox& mailbox) : mailbox_(mailbox) {
        capabilities_.eager_bytes = 62 * KiB;
        mailbox_.subscribe(Topic::queue_pair, this);
    }
    ~PmlTransport() override { mailbox_.subscribe(Topic::queue_pair, nullptr); }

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
        return std::make_unique<LetterPair>(mailbox_, pairs_, peer, attributes,
                                            static_cast<Permits&>(receives));
    }

    bool poll(std::vector<PeerId>& stirred) override {
        if (stirred_.empty()) return false;
        stirred.insert(stirred.end(), stirred_.begin(), stirred_.end());
        stirred_.clear();
        return true;
    }

private:
    void read_letter(Letter& letter, Bytes body) override {
        const auto frame = take<Frame>(body);
        if (!frame || frame->queue_pair >= pairs_.by_number.size())
            throw Error("malformed message from the PML");
        if (LetterPair* pair = pairs_.by_number[frame->queue_pair]) {
            stirred_.push_back(pair->peer());
            pair->receive(letter, frame->immediate);
        }
    }

    void letters_departed(PeerId peer) override {
        const auto [first, last] = pairs_.by_peer.equal_range(peer);
        const Ticket departed = mailbox_.departed(peer);
        for (auto entry = first; entry != last; ++entry) entry->second->retire_up_to(departed);
    }

    Mailbox& mailbox_;
    Register pairs_;
    std::vector<PeerId> stirred_;
};

}  // namespace
}  // namespace pml

std::unique_ptr<Transport> open_pml_transport(Mailbox& mailbox) {
    return std::make_unique<pml::PmlTransport>(mailbox);
}

}  // namespace qpchain

// What queue pairs have in common, whichever protocol carries them.
#pragma once

#include "transport/verbs/resources.hpp"

namespace qpchain::verbs {

struct RemotePort {
    PeerId id = 0;
    Identity identity;
};

struct Address {
    std::uint64_t process = 0;  // as in the owner's identity
    std::uint32_t buffer_bytes = 0;
    std::uint16_t mode = 0;
    std::uint16_t bulk = 0;
    std::uint32_t send_qp = 0;
    std::uint32_t receive_qp = 0;  // differs from send_qp only in XRC
    std::uint32_t first_psn = 0;
    std::uint32_t channel = 0;  // XRC: the shared receive queue; SRD: the queue pair's number
};

// A remote key is the rkey on the peer's first rail, and then one of these for each further port.
struct RailKey {
    std::uint32_t port = 0;  // Identity::tag
    std::uint32_t key = 0;
};

// Hears when a write has retired or the queue pair has failed.
class PairObserver {
public:
    virtual void on_pair_change() = 0;

protected:
    ~PairObserver() = default;
};

class VerbsQueuePair : public QueuePair, Immovable {
public:
    Blob address() const final { return blob_of(address_); }
    void connect(Bytes peer_address) final;

    void report_to(PairObserver* observer) { observer_ = observer; }
    bool broken() const { return broken_; }
    // The first cause stands.
    [[gnu::cold]] void fail(std::string_view cause);

protected:
    VerbsQueuePair(Resources& resources, const RemotePort& peer, const QpAttributes& attributes);

    // The address has been checked.
    virtual void connect_to(const Address& remote) = 0;

    // Each fails the queue pair and returns false if the post is malformed.
    bool accepts(const Send& send) {
        if (send.header.size() + send.payload.size() > max_send_bytes_) {
            fail("a message is longer than the peer's receive buffers");
        } else if (!connected_) {
            fail("a send was posted before connecting");
        }
        return !broken_;
    }
    bool accepts(const Write& write);
    // What a post on a broken queue pair returns. After quiesce it is swallowed.
    bool post_when_broken() const { return failure_.empty(); }
    // True if the peer may still be transferring data for a caller that has given up.
    bool abandons_bulk() const { return address_.bulk != 0 && connected_ && !resources_.quiesced; }

    // Only for a write that was accepted.
    static const Registration& source_of(const Write& write) {
        return static_cast<const VerbsRegion&>(*write.region).first();
    }
    static std::uint32_t remote_key_of(const Write& write) {
        Bytes key = write.remote_key;
        return take<std::uint32_t>(key).value_or(0);
    }

    void tell_observer() const {
        if (observer_ != nullptr) observer_->on_pair_change();
    }

    Resources& resources_;
    PairObserver* observer_ = nullptr;
    const RemotePort& peer_;
    Address address_;
    std::uint32_t send_depth_;
    bool connected_ = false;
    bool broken_ = false;
};

}  // namespace qpchain::verbs

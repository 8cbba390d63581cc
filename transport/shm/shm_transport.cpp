#include "transport/shm/shm_transport.hpp"

#include <sys/random.h>

#include <unordered_map>

#include "support/memcheck.hpp"
#include "transport/shm/ring_pair.hpp"

namespace qpchain {
namespace shm {
namespace {

struct ProcessIdentity {
    // Random. Finding it proves that a process number means the same to both sides.
    std::uint64_t cookie;
    std::uint64_t cookie_address;
    std::int32_t process;
    std::int32_t descriptor;
    std::uint64_t under_memcheck;
};

class ShmTransport final : public Transport {
public:
    explicit ShmTransport(const ShmOptions& options)
        : options_(options),
          segment_(options),
          pool_memory_(segment_.reserve(pool_bytes)),
          pool_(pool_memory_.data()) {
        if (getrandom(&cookie_, sizeof cookie_, 0) != sizeof cookie_)
            throw system_failure("getrandom");
        std::memcpy(pool_memory_.data(), &cookie_, sizeof cookie_);
        capabilities_.needs_polling = false;
        capabilities_.eager_bytes = most_eager_bytes;
    }

    std::string_view name() const override { return "shm"; }
    std::string describe() const override { return "shared memory in " + options_.directory; }

    Blob identity() const override {
        return blob_of(ProcessIdentity{cookie_, reinterpret_cast<std::uintptr_t>(&cookie_),
                                       getpid(), segment_.descriptor(), under_memcheck_});
    }

    void add_peer(PeerId peer, Bytes identity) override {
        const auto theirs = take<ProcessIdentity>(identity);
        if (!theirs || !identity.empty()) throw Error("the peer's shm identity is malformed");
        Neighbour neighbour{
            theirs->process, theirs->descriptor,
            Mapping(open_peer_segment(theirs->process, theirs->descriptor), 0, pool_bytes, false)};
        if (std::memcmp(neighbour.pool.data(), &theirs->cookie, sizeof theirs->cookie) != 0) {
            throw Error("the peer is in another PID namespace");
        }
        std::uint64_t seen = 0;
        neighbour.attachable =
            options_.attach &&
            read_process(theirs->process, std::as_writable_bytes(std::span(&seen, 1)),
                         theirs->cookie_address) &&
            seen == theirs->cookie;
        neighbour.memcheck = under_memcheck_ || theirs->under_memcheck != 0;
        neighbours_.emplace(peer, std::move(neighbour));
    }

    std::unique_ptr<ReceiveQueue> create_receive_queue(const QpAttributes& attributes) override {
        RingShape shape(attributes);
        const std::size_t bare_bytes = round_to_pages(shape.bytes());
        shape.ping_pongs = shape.ping_pongs_wanted();
        const std::size_t extra = round_to_pages(shape.bytes()) - bare_bytes;
        if (extra > 0 && extra <= ping_pong_bytes_left_) {
            try {
                auto ring = std::make_unique<IncomingRing>(segment_, shape, counters_);
                ping_pong_bytes_left_ -= extra;
                return ring;
            } catch (const Error&) {
                // The file system may still have room for the ring alone.
            }
        }
        shape.ping_pongs = 0;
        return std::make_unique<IncomingRing>(segment_, shape, counters_);
    }

    std::unique_ptr<QueuePair> create_queue_pair(PeerId peer, const QpAttributes& attributes,
                                                 ReceiveQueue& receives) override {
        return std::make_unique<RingPair>(attributes, static_cast<IncomingRing&>(receives),
                                          neighbours_.at(peer), pool_);
    }

private:
    ShmOptions options_;
    Segment segment_;
    Mapping pool_memory_;
    BufferPool pool_;
    // Ping-pong buffers only add speed, so they leave half of a tight budget to the rings of later
    // peers.
    std::uint64_t ping_pong_bytes_left_ =
        std::min<std::uint64_t>(ping_pong_budget, segment_.spare_bytes() / 2);
    bool under_memcheck_ = is_under_memcheck();
    std::uint64_t cookie_ = 0;
    std::unordered_map<PeerId, Neighbour> neighbours_;
};

}  // namespace
}  // namespace shm

void declare_parameters(ShmOptions& options, Parameters& parameters) {
    parameters.push_back(text_parameter(
        "shm_directory", options.directory,
        "File system that backs shared memory. Past a budget in it, pairs use the next transport"));
    parameters.push_back(
        flag_parameter("shm_attach", options.attach,
                       "Copy long messages straight between processes where the kernel allows it"));
}

std::unique_ptr<Transport> open_shm_transport(const ShmOptions& options) {
    return std::make_unique<shm::ShmTransport>(options);
}

std::size_t shm_pool_bytes() {
    return shm::round_to_pages(shm::pool_bytes) + shm::ping_pong_budget;
}

std::size_t shm_ring_bytes(const QpAttributes& attributes) {
    return shm::round_to_pages(shm::RingShape(attributes).bytes());
}

}  // namespace qpchain

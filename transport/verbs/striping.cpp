#include "transport/verbs/striping.hpp"

#include <algorithm>
#include <array>

namespace qpchain::verbs {
namespace {

// A shorter stripe saves less time on the wire than its request costs.
constexpr std::size_t shortest_stripe = 16 * KiB;
// The largest MTU, so that only the last stripe ends in a part of a packet.
constexpr std::size_t stripe_unit = 4 * KiB;
// A further rail has receives of its own, so with an SRQ on the first it cannot have as many. A
// sender that gets further ahead than this many send queues waits, as it does for an empty SRQ.
constexpr std::uint32_t send_queues_ahead = 4;

static_assert(most_verbs_rails * sizeof(Address) <= max_address_bytes);

class StripedRegion final : public VerbsRegion {
public:
    explicit StripedRegion(std::shared_ptr<Registration> first)
        : first_(std::move(first)), key_(blob_of(first_->key())) {}

    void add(std::shared_ptr<Registration> registration, const Identity& port) {
        if (!registration || key_.size() + sizeof(RailKey) > max_remote_key_bytes) return;
        append(key_, bytes_of(RailKey{port.tag(), registration->key()}));
        others_.push_back(std::move(registration));
    }

    Bytes remote_key() const override { return key_; }
    bool serves_as_source() const override { return first_->serves_as_source(); }
    const Registration& first() const override { return *first_; }
    const Registration* on_rail(const RegistrationCache& cache) const override {
        for (const auto& other : others_) {
            if (other->belongs_to(cache)) return other.get();
        }
        return nullptr;
    }

private:
    std::shared_ptr<Registration> first_;
    std::vector<std::shared_ptr<Registration>> others_;
    Blob key_;
};

// Empty if the key has no part for that port.
Bytes key_for(const Identity& port, Bytes remote_key) {
    if (!take<std::uint32_t>(remote_key)) return {};
    for (Bytes entry = remote_key; const auto part = take<RailKey>(remote_key);
         entry = remote_key) {
        if (part->port == port.tag())
            return entry.subspan(offsetof(RailKey, key), sizeof part->key);
    }
    return {};
}

QpAttributes further_rail_of(QpAttributes attributes) {
    if (attributes.mode != ReceiveMode::per_peer) {
        attributes.receive_depth =
            std::min(attributes.receive_depth, send_queues_ahead * attributes.send_depth);
    }
    attributes.mode = ReceiveMode::per_peer;
    attributes.buffer_bytes = attributes.inline_bytes = 0;
    return attributes;
}

class StripedQueuePair final : public QueuePair, PairObserver, Immovable {
public:
    StripedQueuePair(std::unique_ptr<ReliableQueuePair> first, std::span<const Rail> rails,
                     const QpAttributes& attributes)
        : first_(std::move(first)) {
        max_send_bytes_ = first_->max_send_bytes();
        for (const Rail& rail : rails) others_.push_back(open(rail, further_rail_of(attributes)));
    }
    // Destroying one rail delivers the completions of those that remain.
    ~StripedQueuePair() override {
        first_->report_to(nullptr);
        for (const auto& lane : others_) {
            if (lane) lane->pair->report_to(nullptr);
        }
    }

    // A rail that could not be made has an address of zeros.
    Blob address() const override {
        Blob all = first_->address();
        for (const auto& lane : others_)
            append(all, lane ? lane->pair->address() : blob_of(Address{}));
        return all;
    }

    void connect(Bytes peer_address) override {
        if (peer_address.size() != (1 + others_.size()) * sizeof(Address))
            throw Error("the peer's verbs address is malformed, or has other rails");
        first_->connect(peer_address.first(sizeof(Address)));
        for (auto& lane : others_) {
            peer_address = peer_address.subspan(sizeof(Address));
            const Bytes part = peer_address.first(sizeof(Address));
            if (std::ranges::equal(part, bytes_of(Address{}))) lane.reset();
            if (lane) lane->pair->connect(part);
        }
        std::erase(others_, nullptr);
        first_->report_to(this);
        for (const auto& lane : others_) lane->pair->report_to(this);
        is_connected_ = true;
        on_pair_change();
    }

    bool post_send(const Send& send) override {
        if (!all_take_post() || !first_->post_send(send)) return refuse();
        for (const auto& lane : others_) lane->pair->post_send({});
        wants_doorbell_ = true;
        return true;
    }

    bool post_write(const Write& write) override {
        if (!all_take_post()) return refuse();
        std::array<Write, most_verbs_rails> stripes;
        cut(write, stripes);
        if (!first_->post_write(stripes[0])) return refuse();
        for (std::size_t i = 0; i < others_.size(); ++i) {
            if (stripes[i + 1].source.empty()) {
                others_[i]->pair->post_notice(write.immediate);
            } else {
                others_[i]->pair->post_write(stripes[i + 1]);
            }
        }
        ++posted_;
        on_pair_change();
        wants_doorbell_ = true;
        return true;
    }

    void ring_doorbell() override {
        wants_doorbell_ = false;
        first_->ring_doorbell();
        for (const auto& lane : others_) {
            if (lane) lane->pair->ring_doorbell();
        }
    }

    bool peek(Arrival& arrival, std::size_t header_bytes) override {
        const auto has_notice = [&](const auto& lane) { return lane->pair->peek(arrival, 0); };
        return is_connected_ && std::ranges::all_of(others_, has_notice) &&
               first_->peek(arrival, header_bytes);
    }

    // The receive is back before the caller can grant a credit for it.
    void pop() override {
        first_->pop();
        for (const auto& lane : others_) {
            lane->pair->pop();
            lane->receives.post(1);
        }
    }

private:
    struct Lane {
        Lane(const Rail& path, const QpAttributes& attributes)
            : rail(path),
              receives(*path.local, attributes, nullptr),
              pair(make_rc_queue_pair(*path.local, path.remote, attributes, receives)) {
            receives.post(attributes.receive_depth);
        }

        const Rail& rail;
        VerbsReceiveQueue receives;
        std::unique_ptr<ReliableQueuePair> pair;
    };

    static std::unique_ptr<Lane> open(const Rail& rail, const QpAttributes& attributes) {
        try {
            return std::make_unique<Lane>(rail, attributes);
        } catch (const Error&) {
            return nullptr;
        }
    }

    // Before connecting, the first rail refuses the post and says why.
    bool all_take_post() const {
        const auto takes_post = [](const auto& lane) { return !lane || lane->pair->takes_post(); };
        return failure_.empty() && first_->takes_post() && std::ranges::all_of(others_, takes_post);
    }

    bool refuse() {
        ring_doorbell();
        if (failure_.empty()) failure_ = first_->failure();
        return false;
    }

    // Gives equal stripes to the rails on which both buffers are registered.
    void cut(const Write& write, std::array<Write, most_verbs_rails>& stripes) const {
        stripes[0] = write;
        if (write.region == nullptr || !is_connected_) return;
        const auto& region = static_cast<const VerbsRegion&>(*write.region);
        const std::size_t bytes = write.source.size();
        std::array<Write*, most_verbs_rails> carriers{stripes.data()};
        std::size_t count = 1;
        for (std::size_t i = 0; i < others_.size() && (count + 1) * shortest_stripe <= bytes; ++i) {
            const Rail& rail = others_[i]->rail;
            Write& stripe = stripes[i + 1];
            stripe.region = region.on_rail(rail.local->cache);
            stripe.remote_key = key_for(rail.remote.identity, write.remote_key);
            stripe.immediate = write.immediate;
            if (stripe.region != nullptr && !stripe.remote_key.empty()) carriers[count++] = &stripe;
        }
        const std::size_t each = bytes / count / stripe_unit * stripe_unit;
        for (std::size_t i = 0; i < count; ++i) {
            carriers[i]->source =
                write.source.subspan(i * each, i + 1 < count ? each : bytes - i * each);
            carriers[i]->remote_address = write.remote_address + i * each;
        }
    }

    // A write has retired once it has on every rail. While one is being posted, some rails count
    // it already.
    void on_pair_change() override {
        Ticket pending = 0;
        const auto look_at = [&](const QueuePair& pair) {
            pending = std::max(pending, pair.posted() - pair.retired());
            if (failure_.empty()) failure_ = pair.failure();
        };
        look_at(*first_);
        for (const auto& lane : others_) look_at(*lane->pair);
        if (failure_.empty() && pending <= posted_)
            retired_ = std::max(retired_, posted_ - pending);
    }

    std::unique_ptr<ReliableQueuePair> first_;
    std::vector<std::unique_ptr<Lane>> others_;  // until connected, null for one that is left out
    bool is_connected_ = false;
};

}  // namespace

void Rails::add(const Rail& rail) {
    std::vector<Rail>& rails = by_peer_[rail.remote.id];
    if (rails.size() + 1 == most_verbs_rails) throw Error("verbs was given too many rails");
    rails.push_back(rail);
    if (std::ranges::find(ports_, rail.local) == ports_.end()) ports_.push_back(rail.local);
}

std::span<const Rail> Rails::to(PeerId peer) const {
    const auto found = by_peer_.find(peer);
    if (found == by_peer_.end()) return {};
    return found->second;
}

std::unique_ptr<QueuePair> Rails::stripe(std::unique_ptr<ReliableQueuePair> first, PeerId peer,
                                         const QpAttributes& attributes) const {
    if (!attributes.bulk || to(peer).empty()) return first;
    return std::make_unique<StripedQueuePair>(std::move(first), to(peer), attributes);
}

MemoryHandle Rails::extend(std::shared_ptr<Registration> first, Bytes memory, Access access) const {
    if (!first || ports_.empty() || memory.size() < 2 * shortest_stripe) return first;
    auto region = std::make_shared<StripedRegion>(std::move(first));
    for (Resources* port : ports_)
        region->add(port->cache.acquire(memory, access), port->device.identity());
    return region;
}

}  // namespace qpchain::verbs

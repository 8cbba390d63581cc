#include "test/unit/harness/loose_wires.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "support/error.hpp"
#include "support/fifo.hpp"
#include "support/text.hpp"
#include "test/unit/harness/heap.hpp"

namespace qpchain::unit {
namespace {

// Held by every call into the wires.
struct WireCall {
    explicit WireCall(std::recursive_mutex& mutex) : lock(mutex) {}

    std::lock_guard<std::recursive_mutex> lock;
    HeapScope unwatched{false};
};

struct CountedReceives final : ReceiveQueue {
    void post(std::uint32_t count) override { posted += count; }

    std::atomic<std::uint32_t> posted = 0;
};

}  // namespace

class LooseWires::Window final : public MemoryRegion {
public:
    Window(LooseWires& wires, PeerId process, Bytes range, Access rights)
        : number(++wires.last_number_),
          owner(process),
          access(rights),
          memory_(range),
          wires_(wires) {
        wires_.windows_[number] = this;
    }
    ~Window() override {
        const WireCall call(wires_.mutex_);
        wires_.windows_.erase(number);
    }

    Bytes remote_key() const override { return bytes_of(number); }
    bool covers(std::uint64_t address, std::size_t bytes) const {
        const std::uint64_t skip = address - std::bit_cast<std::uintptr_t>(memory_.data());
        return skip <= memory_.size() && bytes <= memory_.size() - skip;
    }

    const std::uint64_t number;
    const PeerId owner;
    const Access access;

private:
    Bytes memory_;
    LooseWires& wires_;
};

class LooseWires::Pair final : public QueuePair {
public:
    Pair(LooseWires& wires, PeerId process, PeerId other, const QpAttributes& made_with,
         CountedReceives& receives, std::vector<Pair*>& siblings)
        : owner(process),
          peer(other),
          attributes(made_with),
          wires_(wires),
          receives_(receives),
          siblings_(siblings),
          number_(++wires.last_number_),
          slowness_(wires.dice_.one_of({1U, 1U, 4U, 24U})) {
        max_send_bytes_ = attributes.bulk ? wires.options_.bulk_bytes : attributes.buffer_bytes;
        can_attach_ = attributes.bulk && wires.options_.attach;
        wires_.pairs_[number_] = this;
        siblings_.push_back(this);
    }
    ~Pair() override {
        const WireCall call(wires_.mutex_);
        wires_.pairs_.erase(number_);
        std::erase(wires_.moving_, this);
        std::erase(siblings_, this);
    }

    Blob address() const override { return blob_of(number_); }

    void connect(Bytes peer_address) override {
        const WireCall call(wires_.mutex_);
        if (wires_.set_up_fails()) throw Error("the wire would not connect");
        const auto number = take<std::uint64_t>(peer_address);
        if (!number || !peer_address.empty()) throw Error("the peer's wire address is malformed");
        other_number_ = *number;
    }

    bool post_send(const Send& send) override {
        const WireCall call(wires_.mutex_);
        require(send.header.size() + send.payload.size() <= max_send_bytes_, "a send is too long");
        if (!has_room()) return false;
        Post post{.parcel = {owner, attributes.label, {}, send.immediate}};
        append(post.parcel.bytes, send.header);
        append(post.parcel.bytes, send.payload);
        if (wires_.tamper) wires_.tamper(post.parcel);
        if (!wires_.options_.sends_retire_at_once) post.ticket = ++posted_;
        return hold(std::move(post));
    }

    bool post_write(const Write& write) override {
        const WireCall call(wires_.mutex_);
        if (!has_room()) return false;
        Bytes key = write.remote_key;
        return hold({.parcel = {owner, attributes.label, {}, write.immediate},
                     .ticket = ++posted_,
                     .source = write.source,
                     .source_window = static_cast<const Window*>(write.region)->number,
                     .target = write.remote_address,
                     .target_window = take<std::uint64_t>(key).value_or(0)});
    }

    void ring_doorbell() override {
        const WireCall call(wires_.mutex_);
        if (rung_ == 0 && !posts_.empty()) wires_.moving_.push_back(this);
        rung_ = posts_.size();
        wants_doorbell_ = false;
    }

    bool peek(Arrival& arrival, std::size_t header_bytes) override {
        if (visible_.empty()) return false;
        arrival = split_arrival(visible_.front().bytes, header_bytes, visible_.front().immediate);
        return true;
    }
    void pop() override { visible_.pop(); }

    bool read_peer(std::span<std::byte> target, std::uint64_t address) override {
        return attach(target.data(), std::bit_cast<const std::byte*>(address), target.size());
    }
    bool write_peer(Bytes source, std::uint64_t address) override {
        return attach(std::bit_cast<std::byte*>(address), source.data(), source.size());
    }

    // Perhaps moves the oldest post. False once none is left to move.
    bool move() {
        if (!wires_.dice_.one_in(slowness_)) return true;
        if (fault.empty()) land(posts_.front());
        posts_.pop();
        return --rung_ > 0;
    }

    // Shows the owner what has happened.
    bool publish(std::vector<PeerId>& ready_peers) {
        const bool has_news = !landed_.empty() || fault != failure_;
        if (has_news) ready_peers.push_back(peer);
        for (; !landed_.empty(); landed_.pop()) visible_.push(std::move(landed_.front()));
        if (has_news) failure_ = fault;
        if (retired_ == finished_ || !wires_.dice_.one_in(3)) return has_news;
        retired_ += 1 + wires_.dice_.below(finished_ - retired_);
        return true;
    }

    const PeerId owner;
    const PeerId peer;
    const QpAttributes attributes;
    std::string fault;

private:
    struct Post {
        Parcel parcel;
        Ticket ticket = 0;
        Bytes source{};
        std::uint64_t source_window = 0;
        std::uint64_t target = 0;
        std::uint64_t target_window = 0;
    };

    Pair* other_end() const {
        const auto found = wires_.pairs_.find(other_number_);
        return found == wires_.pairs_.end() || found->second->owner != peer ? nullptr
                                                                            : found->second;
    }
    const Window* window(std::uint64_t number) const {
        const auto found = wires_.windows_.find(number);
        return found == wires_.windows_.end() ? nullptr : found->second;
    }

    bool require(bool holds, std::string_view otherwise) {
        if (holds) return true;
        wires_.violations_.push_back(
            cat(otherwise, " on ", attributes.label, " from ", owner, " to ", peer));
        fault = otherwise;
        return false;
    }

    bool has_room() {
        return posts_.size() < attributes.send_depth &&
               !wires_.dice_.one_in(wires_.options_.post_odds);
    }

    bool hold(Post post) {
        posts_.push(std::move(post));
        return wants_doorbell_ = true;
    }

    bool attach(std::byte* target, const std::byte* source, std::size_t bytes) {
        const WireCall call(wires_.mutex_);
        if (other_end() == nullptr) return false;
        const bool fails = wires_.dice_.one_in(wires_.options_.attach_odds);
        std::memcpy(target, source, fails ? bytes / 2 : bytes);
        return !fails;
    }

    void land(Post& post) {
        Pair* other = other_end();
        if (other == nullptr || !other->fault.empty()) {
            fault = "the other end is gone";
            return;
        }
        if (!require(other->other_number_ == number_, "the peer has not connected") ||
            !require(other->receives_.posted > 0, "no receive is posted"))
            return;
        if (!post.source.empty()) {
            const Window* from = window(post.source_window);
            const Window* to = window(post.target_window);
            const std::size_t bytes = post.source.size();
            if (!require(
                    from && from->covers(std::bit_cast<std::uintptr_t>(post.source.data()), bytes),
                    "a write's source is not registered") ||
                !require(to && to->owner == peer && to->access == Access::remote_write &&
                             to->covers(post.target, bytes),
                         "a write's target is not registered"))
                return;
            std::memcpy(std::bit_cast<std::byte*>(post.target), post.source.data(), bytes);
        }
        --other->receives_.posted;
        other->landed_.push(std::move(post.parcel));
        finished_ = std::max(finished_, post.ticket);
    }

    LooseWires& wires_;
    CountedReceives& receives_;
    std::vector<Pair*>& siblings_;
    std::uint64_t number_;
    std::uint64_t other_number_ = 0;
    std::uint32_t slowness_;
    Fifo<Post> posts_;
    std::size_t rung_ = 0;  // of the posts
    Ticket finished_ = 0;
    Fifo<Parcel> landed_;
    Fifo<Parcel> visible_;
};

class LooseWires::Port final : public Transport {
public:
    Port(LooseWires& wires, PeerId self) : wires_(wires), self_(self) {
        capabilities_.remote_write = wires.options_.remote_write;
        capabilities_.registers_freely = wires.options_.registers_freely;
        capabilities_.eager_bytes = wires.options_.eager_bytes;
    }

    std::string_view name() const override { return "wires"; }
    std::string describe() const override { return "loose wires"; }
    Blob identity() const override { return blob_of(self_); }

    void add_peer(PeerId peer, Bytes identity) override {
        const WireCall call(wires_.mutex_);
        if (take<PeerId>(identity) != peer || !identity.empty())
            throw Error("the peer's wire identity is malformed");
        if (wires_.set_up_fails()) throw Error("no wire leads there");
    }

    std::unique_ptr<ReceiveQueue> create_receive_queue(
        const QpAttributes& /*attributes*/) override {
        const WireCall call(wires_.mutex_);
        if (wires_.set_up_fails()) throw Error("no receive queue is left");
        return std::make_unique<CountedReceives>();
    }

    std::unique_ptr<QueuePair> create_queue_pair(PeerId peer, const QpAttributes& attributes,
                                                 ReceiveQueue& receives) override {
        const WireCall call(wires_.mutex_);
        if (wires_.set_up_fails()) throw Error("no queue pair is left");
        return std::make_unique<Pair>(wires_, self_, peer, attributes,
                                      static_cast<CountedReceives&>(receives), pairs_);
    }

    MemoryHandle register_memory(Bytes memory, Access access) override {
        const WireCall call(wires_.mutex_);
        if (!capabilities_.remote_write || wires_.set_up_fails() ||
            wires_.dice_.one_in(wires_.options_.registration_odds))
            return nullptr;
        ++counters_.registrations;
        return std::make_shared<Window>(wires_, self_, memory, access);
    }

    bool poll(std::vector<PeerId>& ready_peers) override {
        const WireCall call(wires_.mutex_);
        wires_.move_some();
        bool happened = false;
        for (Pair* pair : pairs_) happened = pair->publish(ready_peers) || happened;
        return happened;
    }

private:
    LooseWires& wires_;
    PeerId self_;
    std::vector<Pair*> pairs_;
};

WireOptions random_wire_options(Dice& dice) {
    return {.eager_bytes = dice.one_of({100U, 2048U, 32768U}),
            .bulk_bytes = dice.one_of({0U, 1000U, 16384U}),
            .remote_write = dice.one_in(2),
            .registers_freely = dice.one_in(2),
            .attach = dice.one_in(2),
            .sends_retire_at_once = dice.one_in(2),
            .post_odds = dice.one_of({0U, 5U}),
            .registration_odds = dice.one_of({0U, 3U}),
            .attach_odds = dice.one_of({0U, 3U})};
}

std::unique_ptr<Transport> LooseWires::open(PeerId self) {
    const WireCall call(mutex_);
    if (set_up_fails()) throw Error("the wires would not open");
    return std::make_unique<Port>(*this, self);
}

void LooseWires::step() {
    const WireCall call(mutex_);
    move_some();
}

void LooseWires::move_some() {
    for (std::uint32_t tries = dice_.below(8); tries > 0 && !moving_.empty(); --tries) {
        std::swap(moving_[dice_.below(moving_.size())], moving_.back());
        if (!moving_.back()->move()) moving_.pop_back();
    }
}

bool LooseWires::break_pair(PeerId owner, PeerId peer, std::string_view label) {
    const WireCall call(mutex_);
    return std::any_of(pairs_.begin(), pairs_.end(), [&](const auto& entry) {
        Pair& pair = *entry.second;
        if (pair.owner != owner || pair.peer != peer || pair.attributes.label != label)
            return false;
        pair.fault = "the wire was cut";
        return true;
    });
}

}  // namespace qpchain::unit

// What every transport presents: reliable, ordered queue pairs between two processes.
//
// Threads: the caller serialises all calls on a transport and on what it made, but successive
// calls may come from different threads.
// Errors: set-up throws Error, and leaves the transport usable. Posting and polling throw nothing
// but std::bad_alloc; a broken queue pair says so through failure().
// Lifetimes: a queue pair dies before its receive queue, and both, like regions, before their
// transport.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/bytes.hpp"
#include "support/error.hpp"

namespace qpchain {

// A process, by its rank in the job.
using PeerId = std::uint32_t;

enum class ReceiveMode : std::uint8_t { per_peer, shared, xrc };

// Both ends of a queue pair have the same attributes.
struct QpAttributes {
    std::string_view label;  // names the queue pair in messages; a static string
    ReceiveMode mode = ReceiveMode::per_peer;
    std::uint32_t send_depth = 0;     // posts in flight; with shared receives, a hard limit
    std::uint32_t receive_depth = 0;  // the most receives that will be posted at once
    std::uint32_t receive_low = 0;    // shared receives: the level at which to refill
    std::uint32_t buffer_bytes = 0;   // of each receive; 0 for empty receives
    std::uint32_t inline_bytes = 0;   // a hint: messages up to this size should take the least time
    bool bulk = false;                // carries writes, or long messages where there are none
    // In place of the user's settings, in the InfiniBand encoding. Only offload queues have these.
    std::optional<std::uint8_t> rnr_retry{};
    std::optional<std::uint8_t> rnr_timer{};
};

// No transport has a higher Capabilities::eager_bytes.
inline constexpr std::uint32_t most_eager_bytes = 128 * KiB;

struct Capabilities {
    // Receive modes other than per_peer. A transport without them is only asked for per_peer.
    bool shared_receives = false;
    // Bulk queue pairs take post_write, and register_memory can succeed.
    bool remote_write = false;
    // register_memory only takes a note, and pins nothing.
    bool registers_freely = false;
    // Arrivals show only after Transport::poll.
    bool needs_polling = true;
    // Connecting a queue pair does not show that the peer is reachable; a PathProbe does.
    bool needs_probing = false;
    // Up to here, copying through receive buffers beats asking the receiver first.
    std::uint32_t eager_bytes = 32 * KiB;
    // The most pairs of ports that the writes to one peer may be striped over; equal on all ranks.
    std::uint8_t most_rails = 1;
    // The process has another port that is as good as this one.
    bool has_equal_port = false;
    // This is such a port. open_other_ports lists those first.
    bool is_equal_port = false;
};

// The process may make no more queue pairs, on any of its ports.
class OverBudget : public Error {
public:
    using Error::Error;
};

// Memory that a device may read or, if registered for it, a peer may write. It stays so for as
// long as a reference is held.
class MemoryRegion {
public:
    virtual ~MemoryRegion() = default;
    // What a peer passes to post_write; at most max_remote_key_bytes.
    virtual Bytes remote_key() const = 0;
    // Whether it may be the source of a write, though it was registered as a target.
    virtual bool serves_as_source() const { return false; }
};

using MemoryHandle = std::shared_ptr<MemoryRegion>;

enum class Access : std::uint8_t { local_read, remote_write };

inline constexpr std::size_t max_remote_key_bytes = 160;
inline constexpr std::size_t max_address_bytes = 160;

// One message: `header` then `payload`, either of which may be empty. Both are copied before
// post_send returns.
struct Send {
    Bytes header{};
    Bytes payload{};
    std::uint32_t immediate = 0;
    // Sends with the same nonzero token have the same payload, so it may be staged just once.
    std::uint64_t share_token = 0;
};

// A zero-copy write of any nonzero length. When all of it is in place, the peer gets an empty
// arrival with `immediate`, which uses one receive.
struct Write {
    Bytes source{};
    const MemoryRegion* region = nullptr;  // covers `source`
    std::uint64_t remote_address = 0;
    Bytes remote_key{};
    std::uint32_t immediate = 0;
};

struct Arrival {
    Bytes header{};   // the first `header_bytes` of the message, or all of a shorter one
    Bytes payload{};  // the rest
    std::uint32_t immediate = 0;
};

// Posts on a queue pair are numbered from 1, and retire in that order. A post has retired when
// its source is reusable and it will reach the peer with no further call on this side, given a
// doorbell.
using Ticket = std::uint64_t;

// Receive buffers, owned by the transport. It serves one queue pair in per_peer mode, and all
// that were made with it otherwise.
class ReceiveQueue {
public:
    virtual ~ReceiveQueue() = default;
    // Posts `count` more receives. Buffers not yet popped plus those posted never exceed
    // receive_depth.
    virtual void post(std::uint32_t count) = 0;
    // Shared modes: true, once, after the posted receives fell below receive_low.
    virtual bool take_limit_event() { return false; }
};

class QueuePair {
public:
    virtual ~QueuePair() = default;

    // For the peer's connect; at most max_address_bytes.
    virtual Blob address() const = 0;
    // Makes this end ready to receive and send. Nobody posts until both ends have connected.
    virtual void connect(Bytes peer_address) = 0;

    // False if there is no room now: nothing was posted, and the caller tries again after polling.
    // In per_peer mode the caller knows that the peer has a receive posted. Header and payload
    // together fit max_send_bytes(). Posts may be held back until ring_doorbell.
    virtual bool post_send(const Send& send) = 0;
    virtual bool post_write(const Write& /*write*/) { return false; }
    // Hands all held posts to the device at once. Needed only while wants_doorbell().
    virtual void ring_doorbell() {}

    // Shows the oldest arrival, split after `header_bytes`, which is the size of the header it
    // was sent with. The memory stays valid until pop; a payload is aligned to 8 bytes if the
    // header's size is a multiple of 8.
    virtual bool peek(Arrival& arrival, std::size_t header_bytes) = 0;
    virtual void pop() = 0;

    // Copies between this process and the peer's memory at once, with no registration and no help
    // from the peer. Only where can_attach(); false if the copy failed.
    virtual bool read_peer(std::span<std::byte> /*target*/, std::uint64_t /*address*/) {
        return false;
    }
    virtual bool write_peer(Bytes /*source*/, std::uint64_t /*address*/) { return false; }

    // Memory to build the next post's payload in, which spares that post a copy. Null if there is
    // none. The caller has a credit, and posts these very bytes next, with no share token.
    virtual std::byte* lend_buffer(std::size_t /*payload_bytes*/) { return nullptr; }
    // Rings the doorbell. True if the peer then gets every post with no further call on this side.
    bool flush() {
        if (wants_doorbell_) ring_doorbell();
        return retired_ == posted_;
    }

    // Usually buffer_bytes. More on a bulk queue pair of a transport that stages long messages.
    std::uint32_t max_send_bytes() const { return max_send_bytes_; }
    bool can_attach() const { return can_attach_; }
    // Long messages may go between the two buffers as the OOB queue's tagged transfers.
    bool matches_tags() const { return matches_tags_; }
    bool wants_doorbell() const { return wants_doorbell_; }
    // The latest post that the caller must see retire; a post that retires at once need not count.
    Ticket posted() const { return posted_; }
    Ticket retired() const { return retired_; }
    // Empty while the queue pair works. Afterwards the cause, by its name in the transport's API.
    const std::string& failure() const { return failure_; }

protected:
    // Plain members, because the fast path reads them.
    Ticket posted_ = 0;
    Ticket retired_ = 0;
    std::uint32_t max_send_bytes_ = 0;
    bool can_attach_ = false;
    bool matches_tags_ = false;
    bool wants_doorbell_ = false;
    std::string failure_;
};

// One round trip between two ports, made before any queue pair depends on them. Both ends create a
// probe, connect it, and send once both have connected. Each end keeps its probe until the other
// has its result. Every function throws an Error that says why the path is unusable.
class PathProbe {
public:
    virtual ~PathProbe() = default;

    // For the peer's connect; at most max_address_bytes.
    virtual Blob address() const = 0;
    virtual void connect(Bytes peer_address) = 0;
    // In haste it gives up within a fraction of a second, and so may miss a path that is only slow.
    virtual void send(bool in_haste) = 0;
    // Polls for the answer, which needs no call at the peer. Gives up within seconds.
    virtual bool is_answered() = 0;
};

struct TransportCounters {
    std::uint64_t work_requests = 0;
    std::uint64_t doorbells = 0;
    std::uint64_t registrations = 0;
    std::uint64_t registration_hits = 0;
    std::uint64_t receive_memory_bytes = 0;  // held now
};

class OffloadDevice;

class Transport {
public:
    virtual ~Transport() = default;

    virtual std::string_view name() const = 0;
    // The device and mode in a few words, for messages and `qpchain info`.
    virtual std::string describe() const = 0;

    // What a peer needs to decide whether it can reach this process; any length.
    virtual Blob identity() const = 0;
    // Called once for a peer, before any queue pair to it is made. Throws an Error that says why
    // if this transport cannot reach it.
    virtual void add_peer(PeerId peer, Bytes identity) = 0;

    // Only where needs_probing. `identity` is that of one of the peer's ports.
    virtual std::unique_ptr<PathProbe> create_probe(PeerId /*peer*/, Bytes /*identity*/) {
        return nullptr;
    }
    // A transport uses one port. This opens another like it on each of the process's other usable
    // ports, best first, for peers that this one does not reach.
    virtual std::vector<std::unique_ptr<Transport>> open_other_ports() { return {}; }
    // Before add_peer, and in the same order at both ends: stripes the writes to `peer` over one
    // more proven path, from another port of this process. The caller polls that port too.
    virtual void add_rail(PeerId /*peer*/, Transport& /*port*/, Bytes /*identity*/) {}
    // Before the first peer: how many queue pairs, XRC aside, a peer may come to need. A transport
    // with a budget takes a peer only if it can keep that many for it.
    virtual void expect_roles(std::uint32_t /*roles*/) {}

    virtual std::unique_ptr<ReceiveQueue> create_receive_queue(const QpAttributes& attributes) = 0;
    // Receives may be posted as soon as this returns. Once the queue pair is destroyed, nothing
    // more is written through it and no source of its writes is read.
    virtual std::unique_ptr<QueuePair> create_queue_pair(PeerId peer,
                                                         const QpAttributes& attributes,
                                                         ReceiveQueue& receives) = 0;

    // Null if the memory cannot be registered; the caller then copies.
    virtual MemoryHandle register_memory(Bytes /*memory*/, Access /*access*/) { return nullptr; }

    // Null if the transport has no device that could run chains.
    virtual OffloadDevice* offload() { return nullptr; }

    // Collects completions. Adds to `ready_peers` (repeats allowed) the peers whose queue pairs got
    // an arrival or failed. True if anything happened.
    virtual bool poll(std::vector<PeerId>& /*ready_peers*/) { return false; }

    // A queue pair with nothing in flight survives this, however long it lasts.
    virtual bool port_is_down() { return false; }
    // A caller that only receives has sent nothing that could time out. This returns the cause for
    // it to fail with once both the outage and its wait have lasted as long as a sender would
    // retry, and until then nothing.
    virtual std::string outage_failure(std::chrono::milliseconds /*waited*/) { return {}; }

    // For a thread about to sleep: asks that wake_descriptor() become readable at the next
    // completion, and clears earlier wake-ups. False if there may be work already. Poll once more
    // after arming.
    virtual bool arm() { return true; }
    // -1 if sleepers must use a timer.
    virtual int wake_descriptor() const { return -1; }

    // At finalize, after every rank has finished its collectives and while queue pairs still
    // exist. From here on a peer that goes away is no failure.
    virtual void quiesce() {}

    const Capabilities& capabilities() const { return capabilities_; }
    const TransportCounters& counters() const { return counters_; }

protected:
    Capabilities capabilities_;
    TransportCounters counters_;
};

// Splits a message that lies in one piece, for QueuePair::peek.
inline Arrival split_arrival(Bytes message, std::size_t header_bytes, std::uint32_t immediate) {
    const std::size_t cut = message.size() < header_bytes ? message.size() : header_bytes;
    return {message.first(cut), message.subspan(cut), immediate};
}

}  // namespace qpchain

// How far one task of one run has come.
#pragma once

#include <array>
#include <memory>

#include "engine/host/envelope.hpp"
#include "qp-setup/channel.hpp"

namespace qpchain {

// Bytes that a wait has received but cannot use yet. Being contiguous, it also joins elements that
// arrived in pieces.
class Inbox {
public:
    bool empty() const { return read_ == bytes_.size(); }
    Bytes contents() const { return Bytes(bytes_).subspan(read_); }

    void add(Bytes more) {
        if (read_ > bytes_.size() / 2) {
            bytes_.erase(bytes_.begin(), bytes_.begin() + static_cast<std::ptrdiff_t>(read_));
            read_ = 0;
        }
        bytes_.insert(bytes_.end(), more.begin(), more.end());
    }
    void drop(std::size_t count) { read_ += count; }
    void reset() {
        if (bytes_.capacity() > 128 * KiB) bytes_ = Blob();
        bytes_.clear();
        read_ = 0;
    }

private:
    Blob bytes_;
    std::size_t read_ = 0;
};

// A grant as its sender holds it.
struct KeyedGrant {
    Grant grant;
    std::uint32_t key_bytes = 0;
    std::array<std::byte, max_remote_key_bytes> key{};
};

// A granted write as its receiver holds it.
struct Flight {
    std::uint64_t bytes = 0;
    std::uint32_t token = 0;
    BounceBuffer bounce;  // empty if the write goes straight to its place
    std::uint64_t applied = 0;
};

// The extra state of a message that was offered. It stays with a pooled run, to be used again.
struct Rendezvous {
    void reset() {
        region.reset();
        grants.clear();
        flights.clear();
        spare_bounce = BounceBuffer();
        chunks.clear();
        chunks_posted = 0;
        tag.reset();
        offer = {};
        landed = 0;
        last_notice = 0;
        own_share = 0;
        awaits_writer = attach_failed = false;
    }

    Offer offer;
    MemoryHandle region;
    // Of a tagged message: those in flight, and how many have been handed to the host.
    Fifo<std::shared_ptr<TaggedTransfer>> chunks;
    std::uint64_t chunks_posted = 0;
    // The sender's:
    std::shared_ptr<const std::uint32_t> tag;
    Fifo<KeyedGrant> grants;
    // The receiver's:
    Fifo<Flight> flights;
    std::size_t landed = 0;  // of the flights
    BounceBuffer spare_bounce;
    std::uint64_t last_notice = 0;
    // In an attached copy the receiver reads the first `own_share` bytes, and the sender writes
    // the rest.
    std::uint64_t own_share = 0;
    bool awaits_writer = false;
    bool attach_failed = false;
};

enum class Phase : std::uint8_t {
    fresh,  // nothing has been sent, or heard
    eager,
    offered,  // the receiver has yet to choose
    streamed,
    written,
    attached,
    tagged,
    closing,  // an attached copy is complete; the notice that says so has yet to leave
    finished,
};

struct TaskState {
    void reset() {
        done = moved = granted = 0;
        phase = Phase::fresh;
        active = stalled = counted = false;
        role = Role::regular;
        retirement = {};
        inbox.reset();
        if (rendezvous) rendezvous->reset();
    }

    // What later tasks may rely on: bytes written, or for a send, bytes free to be overwritten.
    std::uint64_t done = 0;
    // Bytes posted by a send, or received by a wait.
    std::uint64_t moved = 0;
    std::uint64_t granted = 0;
    // Whole edges from unfinished tasks, and fragment edges from tasks with nothing done.
    std::uint32_t blockers = 0;
    Phase phase = Phase::fresh;
    Role role = Role::regular;  // that a send or signal goes out on
    bool active = false;
    bool stalled = false;
    bool counted = false;  // a wait's message counts against run-ahead
    Retirement retirement;
    Inbox inbox;
    std::unique_ptr<Rendezvous> rendezvous;
};

}  // namespace qpchain

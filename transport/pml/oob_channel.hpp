#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "transport/transport.hpp"

namespace qpchain {

// One message for, or from, the MPI library's own point-to-point layer.
struct OobMessage {
    PeerId peer = 0;
    Blob bytes;
};

// Open MPI's TCP path sends this much without first asking the receiver.
inline constexpr std::size_t max_oob_bytes = 63 * KiB;

// A synchronous send, or a receive, that the MPI library matches by peer and tag, in the order of
// posting.
struct TaggedTransfer {
    static constexpr std::uint32_t tags = 30000;

    // Release and acquire: the data, and `moved`, come before the flag.
    void finish(std::size_t bytes_moved) {
        moved = bytes_moved;
        done.store(true, std::memory_order_release);
    }
    bool is_done() const { return done.load(std::memory_order_acquire); }
    // Relaxed: it only asks the MPI library to end a receive sooner.
    void cancel() { cancelled.store(true, std::memory_order_relaxed); }
    bool is_cancelled() const { return cancelled.load(std::memory_order_relaxed); }

    bool sends = false;
    PeerId peer = 0;
    std::uint32_t tag = 0;
    std::byte* address = nullptr;
    std::size_t bytes = 0;
    // What must live as long as the MPI library has the transfer: a bounce buffer, or the tag's
    // lease.
    std::shared_ptr<const void> memory;
    std::size_t moved = 0;
    std::atomic<bool> done = false;
    std::atomic<bool> cancelled = false;
};

// The MPI library's point-to-point layer. It may call back into progress, so it is used with no
// lock held, by one application thread at a time. It need not keep OOB messages in order.
class OobChannel {
public:
    virtual ~OobChannel() = default;

    virtual void send(OobMessage message) = 0;
    virtual void post(const std::shared_ptr<TaggedTransfer>& transfer) = 0;
    // Adds the OOB messages that have arrived, hands back those that have left for good, and
    // finishes the transfers that are complete.
    virtual void collect(std::vector<OobMessage>& arrived, std::vector<OobMessage>& completed) = 0;
};

}  // namespace qpchain

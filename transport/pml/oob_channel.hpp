#pragma once

#include <atomic>
#include <functional>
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

    // Relaxed: it only asks the MPI library to end a receive sooner.
    void cancel() { cancelled.store(true, std::memory_order_relaxed); }
    bool is_cancelled() const { return cancelled.load(std::memory_order_relaxed); }

    void finish() {
        done = true;
        if (on_done) on_done();
    }

    bool sends = false;
    PeerId peer = 0;
    std::uint32_t tag = 0;
    std::byte* address = nullptr;
    std::size_t bytes = 0;
    // What must live as long as the library has the transfer: a bounce buffer, and the tag.
    std::shared_ptr<const void> memory;
    std::shared_ptr<const void> lease;
    // The MPI library sets this, and then hands the transfer back.
    std::size_t moved = 0;
    // Only the core uses these two, under its lock.
    bool done = false;
    std::function<void()> on_done;
    std::atomic<bool> cancelled = false;
};

// Messages and transfers on their way to the MPI library, or from it.
struct OobBatch {
    bool empty() const { return messages.empty() && sent.empty() && transfers.empty(); }
    void clear() {
        messages.clear();
        sent.clear();
        transfers.clear();
    }

    std::vector<OobMessage> messages;
    // From the library only: our own messages, once their sends are complete.
    std::vector<OobMessage> sent;
    std::vector<std::shared_ptr<TaggedTransfer>> transfers;
};

// The MPI library's point-to-point layer. It may call back into progress, so it is used with no
// lock held, by one application thread at a time. It need not keep OOB messages in order. Each
// function throws an Error if the library fails.
class OobChannel {
public:
    virtual ~OobChannel() = default;

    virtual void send(OobMessage message) = 0;
    virtual void post(const std::shared_ptr<TaggedTransfer>& transfer) = 0;
    // Adds what has arrived or completed since the last call.
    virtual void poll(OobBatch& events) = 0;
};

}  // namespace qpchain

// A bound on what a TCP connection's socket holds, which UCX does not tell.
//
// Both ends count what they have sent and read, and every frame carries the latter. What the peer
// has read is no longer in the socket. A message that is never counted as read only makes the bound
// higher.
#pragma once

#include "support/bytes.hpp"

namespace qpchain::ucx {

class SocketFill {
public:
    void note_send(std::size_t bytes) { sent_ += cost_of(bytes); }
    void note_arrival(std::size_t bytes, std::uint32_t read_by_peer) {
        read_ += static_cast<std::uint32_t>(cost_of(bytes));
        // Counts wrap on the wire, and one that was overtaken is old.
        const std::uint32_t more = read_by_peer - static_cast<std::uint32_t>(acknowledged_);
        if (more <= sent_ - acknowledged_ && more < 1U << 31) acknowledged_ += more;
    }

    std::uint32_t read() const { return read_; }
    // All that is unread fits the smallest send buffer that Linux gives a socket.
    bool is_low() const { return sent_ - acknowledged_ <= 4 * KiB; }

private:
    // The kernel charges a socket for each packet's bookkeeping too.
    static std::uint64_t cost_of(std::size_t bytes) { return bytes + KiB; }

    std::uint64_t sent_ = 0;
    std::uint64_t acknowledged_ = 0;
    std::uint32_t read_ = 0;
};

}  // namespace qpchain::ucx

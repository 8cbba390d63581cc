// Staging buffers that travel with their messages.
//
// Whoever receives a message in a ping-pong buffer keeps it, and sends its own next message in it.
// Its cache has just taken those lines over, so that write needs nothing from the other core, and
// an exchange costs one transfer a line where a buffer that goes back to its sender costs two.
// Traffic that flows one way soon leaves the sender without ping-pong buffers, and it stages in its
// pool.
#pragma once

#include <optional>

#include "transport/shm/layout.hpp"

namespace qpchain::shm {

// One end's view. It numbers the ping-pong buffers behind its own ring from 0, and those behind the
// peer's from most_ping_pongs.
class PingPongBuffers {
public:
    // This end starts with its own.
    void start(std::byte* own, const RingShape& own_shape, std::byte* theirs,
               const RingShape& their_shape) {
        for (std::uint32_t i = 0; i < their_shape.ping_pongs; ++i) {
            memory_[most_ping_pongs + i] = theirs + their_shape.ping_pong_offset(i);
        }
        for (std::uint32_t i = 0; i < own_shape.ping_pongs; ++i) {
            memory_[i] = own + own_shape.ping_pong_offset(i);
            keep(i);
        }
    }

    bool any_here() const { return count_ > 0; }
    // The one that arrived last, which is the warmest.
    std::uint32_t take() {
        const std::uint32_t ping_pong = here_[--count_];
        is_here_[ping_pong] = false;
        return ping_pong;
    }
    void keep(std::uint32_t ping_pong) {
        here_[count_++] = static_cast<std::uint8_t>(ping_pong);
        is_here_[ping_pong] = true;
    }
    std::byte* memory_of(std::uint32_t ping_pong) const { return memory_[ping_pong]; }

    // This end's number for the one that the peer names, if the peer can have it.
    std::optional<std::uint32_t> from_peer(std::uint32_t theirs) const {
        const std::uint32_t ping_pong = theirs ^ most_ping_pongs;
        if (ping_pong >= memory_.size() || memory_[ping_pong] == nullptr || is_here_[ping_pong]) {
            return std::nullopt;
        }
        return ping_pong;
    }

private:
    static constexpr std::size_t both_ends = 2 * std::size_t{most_ping_pongs};

    std::uint32_t count_ = 0;
    std::array<std::uint8_t, both_ends> here_{};
    std::array<bool, both_ends> is_here_{};
    std::array<std::byte*, both_ends> memory_{};
};

}  // namespace qpchain::shm

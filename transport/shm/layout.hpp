// What lies in shared memory.
//
// A queue pair is two rings, each in its receiver's segment. A slot holds a stamp, the message's
// header and, if it fits, the payload. A longer payload lies in a ping-pong buffer, which a process
// has only for its first few peers, or in a buffer from the sender's pool. So a node's memory grows
// with its processes, and only slowly with its pairs.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "support/cpu.hpp"
#include "transport/shm/slot_cursor.hpp"
#include "transport/transport.hpp"

namespace qpchain::shm {

// Stamp::buffer is a pool buffer, first_ping_pong plus a ping-pong buffer, or this.
inline constexpr std::uint32_t no_buffer = Stamp::in_slot;

struct SizeClass {
    std::uint32_t bytes;
    std::uint32_t buffers;
};

// The longer has room for a header beside a round payload.
inline constexpr std::array<SizeClass, 2> size_classes{{{8 * KiB, 48}, {32 * KiB + 128, 16}}};
inline constexpr std::uint32_t pool_buffers = size_classes[0].buffers + size_classes[1].buffers;
inline constexpr std::uint32_t longest_message = size_classes[1].bytes;

constexpr std::size_t class_of_buffer(std::uint32_t buffer) {
    return buffer < size_classes[0].buffers ? 0 : 1;
}

// The pool begins with the segment's cookie.
constexpr std::size_t buffer_offset(std::uint32_t buffer) {
    const std::size_t small = std::min(buffer, size_classes[0].buffers);
    return 4 * KiB + small * size_classes[0].bytes + (buffer - small) * size_classes[1].bytes;
}

inline constexpr std::size_t pool_bytes = buffer_offset(pool_buffers);

inline constexpr std::uint32_t first_ping_pong = pool_buffers;
// Behind one ring.
inline constexpr std::uint32_t most_ping_pongs = 16;
static_assert(std::has_single_bit(most_ping_pongs) &&
              first_ping_pong + 2 * most_ping_pongs <= no_buffer);
// All that a process spends on ping-pong buffers.
inline constexpr std::size_t ping_pong_budget = 2112 * KiB;

// A count of the pool buffers that the ring's receiver has finished with, then slots, then
// ping-pong buffers.
struct RingShape {
    explicit RingShape(const QpAttributes& attributes)
        : slot_bytes(
              round_up(sizeof(Stamp) + std::max<std::size_t>(attributes.inline_bytes, 1), spacing)),
          slots(attributes.receive_depth),
          message_bytes(attributes.bulk ? longest_message
                                        : std::min(attributes.buffer_bytes, longest_message)) {}

    // Enough for an eager message, or to keep a stream of long fragments going.
    std::uint32_t ping_pongs_wanted() const {
        if (message_bytes < 1 * KiB) return 0;
        return message_bytes > 16 * KiB ? most_ping_pongs / 4 : most_ping_pongs;
    }
    std::size_t slot_capacity() const { return slot_bytes - sizeof(Stamp); }
    std::size_t first_slot() const { return spacing; }
    std::size_t end_of_slots() const { return first_slot() + slots * slot_bytes; }
    std::size_t ping_pong_offset(std::uint32_t ping_pong) const {
        return end_of_slots() + ping_pong * round_up(message_bytes, spacing);
    }
    std::size_t bytes() const { return ping_pong_offset(ping_pongs); }

    // The count, each slot and each ping-pong buffer begin on a multiple of this.
    std::size_t spacing = false_sharing_bytes();
    std::size_t slot_bytes;
    std::size_t slots;
    std::uint32_t message_bytes;
    std::uint32_t ping_pongs = 0;
};

}  // namespace qpchain::shm

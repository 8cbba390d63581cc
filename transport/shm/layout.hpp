// What lies in shared memory.
//
// A queue pair is two rings, each in its receiver's segment. A slot holds a stamp, the message's
// header and, if it fits, the payload. A longer payload lies in a buffer from the sender's pool,
// so a node's memory grows with its processes, and only slowly with its pairs.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "transport/transport.hpp"

namespace qpchain::shm {

// Processors fetch lines in pairs, so data with different writers stays this far apart.
inline constexpr std::size_t line_pair = 2 * cache_line;

using SharedWord = std::atomic<std::uint64_t>;
static_assert(SharedWord::is_always_lock_free);

// A slot's first word. One store publishes the whole message.
struct Stamp {
    std::uint64_t lap : 1;     // flips each time round the ring, so the last message looks empty
    std::uint64_t buffer : 8;  // in the sender's pool; no_buffer if all is in the slot
    std::uint64_t bytes : 23;  // header and payload
    std::uint64_t immediate : 32;
};
static_assert(sizeof(Stamp) == sizeof(std::uint64_t));

inline constexpr std::uint32_t no_buffer = 255;

// The ring begins with a count of the pool buffers that its receiver has finished with.
struct RingShape {
    explicit RingShape(const QpAttributes& attributes)
        : slot_bytes(round_up(sizeof(Stamp) + std::max<std::size_t>(attributes.inline_bytes, 1),
                              line_pair)),
          slots(attributes.receive_depth) {}

    std::size_t slot_capacity() const { return slot_bytes - sizeof(Stamp); }
    std::size_t bytes() const { return line_pair + slots * slot_bytes; }

    std::size_t slot_bytes;
    std::size_t slots;
};

struct SizeClass {
    std::uint32_t bytes;
    std::uint32_t buffers;
};

inline constexpr std::array<SizeClass, 2> size_classes{{{8 * KiB, 48}, {32 * KiB, 16}}};
inline constexpr std::uint32_t pool_buffers = size_classes[0].buffers + size_classes[1].buffers;
inline constexpr std::uint32_t longest_message = size_classes[1].bytes;
static_assert(pool_buffers <= no_buffer);

constexpr std::size_t class_of_buffer(std::uint32_t buffer) {
    return buffer < size_classes[0].buffers ? 0 : 1;
}

// The pool begins with the segment's cookie.
constexpr std::size_t buffer_offset(std::uint32_t buffer) {
    const std::size_t small = std::min(buffer, size_classes[0].buffers);
    return 4 * KiB + small * size_classes[0].bytes + (buffer - small) * size_classes[1].bytes;
}

inline constexpr std::size_t pool_bytes = buffer_offset(pool_buffers);

}  // namespace qpchain::shm

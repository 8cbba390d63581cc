// What the ucx transport sends. An active message is a run of frames, for any of the queue pairs
// between two processes, so that one doorbell costs one system call on TCP. UCP does not promise
// to keep active messages in order; each frame carries its position on its queue pair.
#pragma once

#include <cstdint>
#include <optional>

#include "support/bytes.hpp"

namespace qpchain::ucx {

inline constexpr unsigned frames_message_id = 0;
// With UCP's own header, this fits one segment of UCX's TCP transport. Longer messages work, but
// are put together again in a buffer that UCX allocates.
inline constexpr std::size_t preferred_message_bytes = 64 * KiB - 64;
inline constexpr std::uint32_t first_sequence = -std::uint32_t{64};

enum class FrameKind : std::uint32_t {
    send,      // the body is the message
    piece,     // the body is a PieceHeader and part of a write
    written,   // a put is in place
    closed,    // the sending queue pair was destroyed
    departed,  // the sending process has quiesced
};

struct FrameHeader {
    std::uint32_t queue_pair = 0;  // the receiving one
    FrameKind kind = FrameKind::send;
    std::uint32_t sequence = 0;
    std::uint32_t immediate = 0;
    std::uint32_t body_bytes = 0;
    std::uint32_t read = 0;  // by the sender from the receiver, as SocketFill counts
};

struct PieceHeader {
    std::uint64_t region = 0;
    std::uint64_t address = 0;
    std::uint64_t write_bytes = 0;  // of all its pieces together
};

struct QueuePairAddress {
    std::uint32_t id = 0;
    std::uint32_t buffer_bytes = 0;
    std::uint32_t receive_depth = 0;
};

// Followed by UCP's packed key, if the memory is mapped.
struct RegionKey {
    std::uint64_t id = 0;
    std::uint64_t address = 0;
    std::uint64_t bytes = 0;

    bool covers(std::uint64_t at, std::uint64_t length) const {
        return at >= address && length <= bytes && at - address <= bytes - length;
    }
};

// UCP unpacks addresses and keys without knowing their length, so ours travel behind a checksum,
// which also changes with this format.
inline std::uint64_t checksum(Bytes bytes) {
    constexpr std::uint64_t format_version = 2;
    std::uint64_t sum = mix(format_version, bytes.size());
    for (const std::byte byte : bytes) sum = mix(sum, std::to_integer<std::uint8_t>(byte));
    return sum;
}

inline Blob seal(Bytes contents) {
    Blob sealed = blob_of(checksum(contents));
    append(sealed, contents);
    return sealed;
}

inline std::optional<Bytes> unseal(Bytes sealed) {
    const auto sum = take<std::uint64_t>(sealed);
    return sum == checksum(sealed) ? std::optional(sealed) : std::nullopt;
}

}  // namespace qpchain::ucx

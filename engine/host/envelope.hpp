// The messages of the engine.
//
// A message of at most the transport's eager size is sent at once, in fragments on the regular
// role, as long as the stream has run-ahead left. Any other begins with an offer, and moves only
// as the receiver grants it. So what a rank must hold for calls it has not reached is bounded, and
// every notice concerns a call that its receiver has already started.
#pragma once

#include <cstdint>

#include "chain/collective.hpp"
#include "engine/host/kernels/kernels.hpp"
#include "qp-setup/role.hpp"

namespace qpchain {

enum class MessageKind : std::uint8_t {
    // On the regular and large-buffer roles:
    eager,    // a fragment that counts against run-ahead
    granted,  // a fragment that the receiver asked for
    signal,   // a signal that does not fit an immediate
    offer,    // an Offer follows
    // On the credit role:
    grant,    // ready to receive; a Grant and its key follow
    written,  // an attach grant has been served; one byte follows, 1 if the copy worked
    taken,    // the receiver has all of an attached message
    // On the sync role:
    sync,  // a Sync follows
    // Through the host, which reaches ranks that have no queue pair too:
    abort,  // the call has failed at the sender; an Outcome and the cause follow
};

// What all ranks must agree on about a call, in one word.
struct Signature {
    // The call's size, where MPI makes it the same on all ranks.
    std::uint64_t bytes : 48;
    std::uint64_t collective : 8;
    std::uint64_t operation : 8;

    bool operator==(const Signature&) const = default;
};

struct Envelope {
    std::uint64_t stream = 0;  // names the communicator and the stream in it
    Signature signature{};
    std::uint32_t sequence = 0;  // of the call in its stream
    std::uint32_t step : 28 = 0;
    std::uint32_t kind : 4 = 0;
    std::uint32_t root = 0;
    // The low bits of the message's length and of this fragment's offset. Fragments arrive in
    // order, so these only check.
    std::uint32_t length = 0;
    std::uint32_t offset = 0;
    // Sync riding along: the run-ahead that the sender has consumed from this peer and stream.
    std::uint32_t consumed = 0;

    MessageKind message_kind() const { return static_cast<MessageKind>(kind); }
};
static_assert(sizeof(Envelope) == data_header_bytes);

struct Offer {
    std::uint64_t bytes = 0;
    std::uint64_t address = 0;
    // Bytes that the sender's other tasks move, for sharing an attached copy fairly.
    std::uint64_t other_work = 0;
    std::uint64_t flags = 0;
    std::uint32_t tag = 0;
    std::uint32_t chunk_bytes = 0;

    std::uint64_t chunks() const { return (bytes + chunk_bytes - 1) / chunk_bytes; }

    static constexpr std::uint64_t bulk = 1;       // the large-buffer role is connected
    static constexpr std::uint64_t can_write = 2;  // the source is registered
    static constexpr std::uint64_t readable = 4;   // all of the source is at `address`, to attach
    // The data follows unasked, as chunks() messages of the host's with `tag`. All of them are sent
    // and received even if the call fails; those of a failed sender are empty.
    static constexpr std::uint64_t tagged = 8;
};

enum class Delivery : std::uint32_t {
    streamed,  // as `granted` fragments
    written,   // by one zero-copy write, whose immediate is the token
    attached,  // by cross-memory attach
};

struct Grant {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::uint64_t address = 0;
    std::uint32_t token = 0;
    Delivery delivery = Delivery::streamed;
};
static_assert(sizeof(Envelope) + sizeof(Grant) + max_remote_key_bytes + 8 <= control_message_bytes);

// A barrier's signal in 32 bits: the receiver's alias for the stream, the low bits of the sequence
// and the step. The receiver restores the sequence from its oldest unfinished call.
struct CompactSignal {
    static constexpr std::uint32_t window = 1024;
    // The other half of the window lies behind, for signals of a barrier that has failed.
    static constexpr std::uint32_t reach = window / 2;
    static constexpr std::uint32_t steps = 64;

    static constexpr std::uint32_t encode(std::uint32_t alias, std::uint32_t sequence,
                                          std::uint32_t step) {
        return (alias * window + sequence % window) * steps + step;
    }
    static constexpr std::uint32_t alias(std::uint32_t signal) { return signal / steps / window; }
    static constexpr std::uint32_t step(std::uint32_t signal) { return signal % steps; }
    static constexpr std::uint32_t sequence(std::uint32_t signal, std::uint32_t oldest) {
        return oldest - reach + (signal / steps - oldest + reach) % window;
    }
};

// Lets the peer name this stream in an immediate.
struct Sync {
    std::uint32_t alias = no_alias;
    std::uint32_t oldest = 0;  // no earlier call is unfinished

    static constexpr std::uint32_t no_alias = 0xffff;

    bool allows_compact(std::uint32_t sequence, std::uint32_t step) const {
        return alias != no_alias && sequence - oldest < CompactSignal::reach &&
               step < CompactSignal::steps;
    }
};

}  // namespace qpchain

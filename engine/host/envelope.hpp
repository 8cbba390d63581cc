// The host executor's messages. Each begins with an envelope that names its call and its task.
#pragma once

#include <cstdint>

#include "chain/collective.hpp"
#include "chain/operation.hpp"
#include "qp-setup/role.hpp"

namespace qpchain {

enum class MessageKind : std::uint8_t {
    // To a wait, on the regular or the large-buffer role:
    eager,   // a fragment that nobody asked for
    signal,  // a signal that does not fit an immediate
    rts,     // ready to send: the start of a rendezvous
    data,    // a fragment that a CTS asked for
    // On the credit role. What follows the envelope is each protocol's own business.
    cts,  // to a send: clear to send
    fin,  // to a send: the receiver has all of the message
    ack,  // to a wait: what a CTS asked for has been done
    // On the sync role:
    sync,
    // Out of band, which also reaches ranks that have no queue pair:
    abort,  // the call has failed at the sender; an Outcome and the cause follow
    probe,  // the sender has waited long, and the two may disagree about the call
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
    MessageKind message_kind() const { return static_cast<MessageKind>(kind); }
    // Only these may come before their call has started. The others answer something.
    bool is_unsolicited() const {
        return message_kind() <= MessageKind::rts || message_kind() >= MessageKind::abort;
    }

    std::uint64_t stream = 0;  // names the communicator and the stream in it
    Signature signature{};
    std::uint32_t step : 26 = 0;
    // In a rendezvous: whose message this is, by its index in the RTS.
    std::uint32_t proposal_index : 2 = 0;
    std::uint32_t kind : 4 = 0;
    std::uint32_t root = 0;
    // The low bits of the message's length and of this fragment's offset. Fragments arrive in
    // order, so these only check.
    std::uint32_t length = 0;
    std::uint32_t offset = 0;
    std::uint32_t sequence = 0;  // of the call in its stream
    // Sync riding along: the run-ahead that the sender has consumed from this peer and stream.
    std::uint32_t consumed = 0;
};
static_assert(sizeof(Envelope) == data_header_bytes);

// The envelope of a whole eager message of a few bytes. Together they fit the 32 bytes that an mlx5
// completion carries, which spares the device a write to the receive buffer. Nothing is lost: what
// it leaves out follows from the message. Any other message is longer, which tells the two apart.
struct ShortEnvelope {
    static constexpr std::size_t most_payload = 8;

    static bool can_replace(const Envelope& full, std::size_t payload_bytes) {
        return payload_bytes <= most_payload && full.message_kind() == MessageKind::eager &&
               full.offset == 0 && full.length == payload_bytes &&
               (full.signature.bytes | full.step) <= UINT8_MAX;
    }
    static ShortEnvelope of(const Envelope& full) {
        return {full.stream,
                static_cast<std::uint8_t>(full.signature.bytes),
                static_cast<std::uint8_t>(full.signature.collective),
                static_cast<std::uint8_t>(full.signature.operation),
                static_cast<std::uint8_t>(full.step),
                full.root,
                full.sequence,
                full.consumed};
    }

    // Gives an arrival that has a short envelope the full one, which `full` then holds. Any other
    // stays as it is.
    static void widen(Arrival& arrival, Envelope& full) {
        Bytes rest = arrival.header;
        const auto brief = take<ShortEnvelope>(rest);
        if (!brief || rest.size() > most_payload) return;
        full = {.stream = brief->stream,
                .signature = {brief->bytes, brief->collective, brief->operation},
                .step = brief->step,
                .kind = static_cast<std::uint32_t>(MessageKind::eager),
                .root = brief->root,
                .length = static_cast<std::uint32_t>(rest.size()),
                .sequence = brief->sequence,
                .consumed = brief->consumed};
        arrival.header = bytes_of(full);
        arrival.payload = rest;
    }

    std::uint64_t stream;
    std::uint8_t bytes;
    std::uint8_t collective;
    std::uint8_t operation;
    std::uint8_t step;
    std::uint32_t root;
    std::uint32_t sequence;
    std::uint32_t consumed;
};
static_assert(sizeof(ShortEnvelope) + ShortEnvelope::most_payload == 32);

struct Message {
    MessageKind kind() const { return envelope.message_kind(); }

    const Envelope& envelope;
    Bytes payload;
    // It cannot be left in its queue for later.
    bool must_take = true;
    // It has come by the peer's early endpoint, and so do all that go with it.
    bool is_early = false;
};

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

// Lets a peer name a stream in a compact signal.
struct StreamAlias {
    static constexpr std::uint32_t none = 0xffff;

    bool covers(std::uint32_t sequence, std::uint32_t step) const {
        return number != none && sequence - oldest < CompactSignal::reach &&
               step < CompactSignal::steps;
    }

    std::uint32_t number = none;
    std::uint32_t oldest = 0;  // no earlier call is unfinished
};

}  // namespace qpchain

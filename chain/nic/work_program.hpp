// A chain compiled for a NIC: work requests on in-order queues, all posted when the call starts.
//
// A rank has one queue to each peer, which no other request shares. Its CPU runs only twice: the
// tasks in `before` at the start, and those in `after` once every queue has finished.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "chain/chain.hpp"

namespace qpchain {

enum class Mechanism : std::uint8_t {
    // Any RC device holds a send until its receiver has posted a receive. A queue can wait for
    // nothing else, so this serves chains of one round.
    gate,
    // An mlx5 queue waits until a local word has a value, which serves chains of any depth.
    wait_on_data,
};

inline constexpr std::array mechanisms{Mechanism::gate, Mechanism::wait_on_data};
inline constexpr std::array<std::string_view, 2> mechanism_names{"gate", "wait-on-data"};

constexpr std::string_view name_of(Mechanism mechanism) {
    return mechanism_names[static_cast<std::size_t>(mechanism)];
}

enum class WorkKind : std::uint8_t {
    write,  // a piece of the send `task`, to where the peer's wait wants it

    // The gate. `send` and `write_notice` each use one of the peer's receives.
    send,          // with no payload
    read,          // of a spare word; it cannot pass the send before it
    write_notice,  // a write with an immediate

    // Wait-on-data. A flag has one writer, and only rises.
    tell_ready,    // this rank has started, so its buffers may be written
    await_ready,   // the same, from the peer
    tell_pieces,   // `count` pieces of this call have been written to the peer
    await_pieces,  // `count` pieces of this call have come from the peer of queue `index`
    add,           // the signal `task`: one more on the counter that the peer has for it
    await_count,   // counter `index` has had all its signals of this call
};

struct WorkEntry {
    bool writes() const { return kind == WorkKind::write || kind == WorkKind::write_notice; }
    bool waits() const {
        return kind == WorkKind::await_ready || kind == WorkKind::await_pieces ||
               kind == WorkKind::await_count;
    }
    bool uses_receive() const { return kind == WorkKind::send || kind == WorkKind::write_notice; }

    WorkKind kind = WorkKind::send;
    // It does not begin, nor read its source, before all earlier entries have finished.
    bool is_fenced = false;
    TaskId task = 0;
    std::uint32_t index = 0;
    std::uint32_t count = 0;
    // A piece, within its task.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
};

struct WorkQueue {
    std::vector<WorkEntry> entries;
    // Posting these opens the peer's gate. The call ends only when all have been used.
    std::uint32_t receives = 0;
    std::uint32_t pieces_out = 0;
    std::uint32_t pieces_in = 0;
};

// Where the short messages of nonblocking calls lie in scratch, so that a sender knows its target
// without being told. Each has a header before it, by which its receiver finds a mismatched call.
struct Slots {
    static constexpr std::uint64_t header_bytes = 64;
    static constexpr std::uint64_t most_bytes = 4096;
    static constexpr std::uint64_t stride = header_bytes + most_bytes;

    static std::uint64_t incoming(Rank sender) {
        return static_cast<std::uint64_t>(sender) * stride + header_bytes;
    }
    // One from each rank, as many to them, and the chain's own scratch.
    static std::uint64_t scratch_bytes(Rank ranks) {
        return 3 * static_cast<std::uint64_t>(ranks) * stride;
    }
};

struct WorkProgram {
    // Calls of one stream that may be posted at once; a persistent request has only one.
    static constexpr std::uint32_t window = 4;
    // A counter is compared for equality, so it must not move on while a queue has yet to look at
    // it. Calls take turns on this many sets: no peer gets so far ahead through a barrier.
    static constexpr std::uint32_t counter_sets = 2 * window;

    Mechanism mechanism = Mechanism::gate;
    // It computes the same as the original, but no wait combines, or overwrites what is being sent.
    Chain chain;
    std::vector<TaskId> before;
    std::vector<TaskId> after;
    // By Chain::peers.
    std::vector<WorkQueue> queues;
    // The signals that each counter gets in a call, and for each wait of a barrier, its counter.
    std::vector<std::uint32_t> counter_signals;
    std::vector<std::uint32_t> counter_of;
};

struct CompileOptions {
    Mechanism mechanism = Mechanism::gate;
    // Long messages are cut into pieces, so that a rank forwards one while it receives the next.
    // Equal on all ranks.
    bool is_pipelined = false;
    // If set, messages go through the Slots of a communicator of so many ranks.
    std::optional<Rank> slot_ranks{};
};

inline constexpr std::size_t most_nic_peers = 63;
inline constexpr std::size_t most_queue_entries = 1024;

// Throws an Error that says why the mechanism cannot run the chain.
WorkProgram compile(const Chain& chain, Rank self, const CompileOptions& options);

}  // namespace qpchain

// A chain: one rank's part in one collective call, as a static list of tasks.
//
// Chains see packed bytes at offsets in three buffers, and know nothing of datatypes or
// addresses. They are immutable once built.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace qpchain {

using Rank = std::int32_t;
using TaskId = std::uint32_t;

// The send buffer is never written.
enum class Buffer : std::uint8_t { send, receive, scratch };

inline constexpr std::size_t buffer_count = 3;

struct Place {
    Buffer buffer = Buffer::send;
    std::uint64_t offset = 0;

    bool operator==(const Place&) const = default;
};

enum class TaskKind : std::uint8_t {
    signal,  // tells `peer`, with no payload
    send,    // source -> peer; done when the source is reusable
    wait,    // peer -> target, combined with `source` if asked; with no bytes, awaits a signal
    copy,    // source -> target; the two do not overlap
    reduce,  // target = source op operand
};

// How a wait treats what arrives. Operand order matters: lower ranks belong on the left.
enum class Combine : std::uint8_t {
    store,           // target = incoming
    incoming_left,   // target = incoming op source
    incoming_right,  // target = source op incoming
};

enum class Edge : std::uint8_t {
    // The task does nothing until the other is done.
    whole,
    // Both have the same length, and the task stays at or behind the other, byte for byte.
    fragment,
    // A fragment edge from a send to a wait that overwrites what is being sent. The wait accepts
    // a bounded window beyond the send and holds it aside, so two ranks can swap in place.
    exchange,
};

// A task's dependency on an earlier one.
struct Dependency {
    TaskId task = 0;
    Edge edge = Edge::whole;
};

// In a reduction the target is exactly one of its inputs or overlaps neither, and `bytes` and
// every send that feeds it are whole elements. Sends, copies and reduces are never empty.
struct Task {
    TaskKind kind = TaskKind::signal;
    Combine combine = Combine::store;
    // Signals, sends and waits: an index into Chain::peers.
    std::uint32_t peer = 0;
    // A rank's n-th signal or send to a peer, from 0, meets that peer's n-th wait for it.
    std::uint32_t step = 0;
    // Sends with the same nonzero number carry the same bytes, which a transport may stage once.
    std::uint32_t share = 0;
    std::uint64_t bytes = 0;
    Place source;
    Place operand;
    Place target;
    // Ranges of Chain::dependencies and Chain::successors.
    std::uint32_t first_dependency = 0;
    std::uint32_t dependency_count = 0;
    std::uint32_t first_successor = 0;
    std::uint32_t successor_count = 0;
};

struct ChainPeer {
    Rank rank = 0;
    std::vector<TaskId> sends;  // signals and sends, by step
    std::vector<TaskId> waits;  // by step
};

// Every dependency points backwards. Run one at a time in list order, with sends buffered, the
// chains of all ranks also complete: the fast path runs them so.
struct Chain {
    std::vector<Task> tasks;
    std::vector<Dependency> dependencies;
    // The same edges, seen from the earlier task.
    std::vector<Dependency> successors;
    // In ascending order of rank; never this rank.
    std::vector<ChainPeer> peers;
    std::uint64_t scratch_bytes = 0;

    std::span<const Dependency> dependencies_of(const Task& task) const {
        return {dependencies.data() + task.first_dependency, task.dependency_count};
    }
    std::span<const Dependency> successors_of(const Task& task) const {
        return {successors.data() + task.first_successor, task.successor_count};
    }
};

}  // namespace qpchain

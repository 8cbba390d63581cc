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
    // A bundle holds short blocks of a vector collective, on their way through ranks that do not
    // know their lengths. `bytes` is its capacity, and only what it holds is moved.
    bundle,    // parcels -> target
    merge,     // `count` bundles, side by side in source -> target
    unbundle,  // source -> parcels; it fails unless the bundle has just these for this rank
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

    bool operator==(const Dependency&) const = default;
};

// In a reduction the target is exactly one of its inputs or overlaps neither, and `bytes` and
// every send that feeds it are whole elements. Sends, copies and reduces are never empty.
struct Task {
    TaskKind kind = TaskKind::signal;
    Combine combine = Combine::store;
    // Sends and waits: the message is a bundle.
    bool is_bundle = false;
    // Signals, sends and waits: an index into Chain::peers.
    std::uint32_t peer = 0;
    // A rank's n-th signal or send to a peer, from 0, meets that peer's n-th wait for it.
    std::uint32_t step = 0;
    // Sends with the same nonzero number carry the same bytes, which a transport may stage once.
    std::uint32_t share = 0;
    // If not 0, the message goes by the node's board, and both ends have this label. A rank's
    // signals or sends with one label stand together, and are one post for all their readers.
    std::uint32_t label = 0;
    // A range of Chain::parcels.
    std::uint32_t first_parcel = 0;
    std::uint32_t count = 0;
    std::uint64_t bytes = 0;
    Place source;
    Place operand;
    Place target;
    // Ranges of Chain::dependencies and Chain::successors.
    std::uint32_t first_dependency = 0;
    std::uint32_t dependency_count = 0;
    std::uint32_t first_successor = 0;
    std::uint32_t successor_count = 0;

    bool operator==(const Task&) const = default;
};

inline bool is_outgoing(const Task& task) {
    return task.kind == TaskKind::signal || task.kind == TaskKind::send;
}

inline bool has_peer(const Task& task) {
    return task.kind <= TaskKind::wait;
}

inline bool handles_bundles(const Task& task) {
    return task.is_bundle || task.kind >= TaskKind::bundle;
}

// A block for, or from, a rank. It is not empty. If it is longer than Chain::longest_parcel, a
// bundle has only its length, and the block goes by itself.
struct Parcel {
    Rank rank = 0;
    Place place;
    std::uint64_t bytes = 0;

    bool operator==(const Parcel&) const = default;
};

// A bundle begins with its length, and each parcel in it with its two ranks and its length.
inline constexpr std::uint64_t bundle_header_bytes = 8;
inline constexpr std::uint64_t parcel_header_bytes = 16;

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
    // Each task's are in ascending order of rank.
    std::vector<Parcel> parcels;
    std::uint64_t longest_parcel = 0;
    std::uint64_t scratch_bytes = 0;

    std::span<const Parcel> parcels_of(const Task& task) const {
        return {parcels.data() + task.first_parcel, task.kind == TaskKind::merge ? 0 : task.count};
    }
    // The tasks of the post that begins with `first`.
    TaskId post_length(TaskId first) const {
        TaskId end = first + 1;
        while (end < tasks.size() && is_outgoing(tasks[end]) &&
               tasks[end].label == tasks[first].label)
            ++end;
        return end - first;
    }
    std::span<const Dependency> dependencies_of(const Task& task) const {
        return {dependencies.data() + task.first_dependency, task.dependency_count};
    }
    std::span<const Dependency> successors_of(const Task& task) const {
        return {successors.data() + task.first_successor, task.successor_count};
    }
};

}  // namespace qpchain

// A chain bound to a stream, and to the peers that it will use.
#pragma once

#include "engine/host/executor_state.hpp"
#include "engine/host/node_board.hpp"
#include "engine/host/registrations.hpp"
#include "support/copy.hpp"

namespace qpchain {

class Addresses {
public:
    Addresses() = default;
    Addresses(const Operands& operands, std::byte* scratch)
        : bases_{const_cast<std::byte*>(operands.send), operands.receive, scratch} {}

    std::byte* at(const Place& place, std::uint64_t skip = 0) const {
        // In integers, because a base may be null (MPI_BOTTOM) under an absolute offset.
        const auto base =
            reinterpret_cast<std::uintptr_t>(bases_[static_cast<std::size_t>(place.buffer)]);
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return reinterpret_cast<std::byte*>(base + place.offset + skip);
    }

private:
    std::array<std::byte*, buffer_count> bases_{};
};

// A task with all that the inline path would otherwise look up or work out on every call.
struct InlineTask {
    enum class Action : std::uint8_t { send, receive, signal, await_signal, local, post, read };

    Action action = Action::local;
    Flow* flow = nullptr;
    Channel* channel = nullptr;
    Envelope envelope;
    Task task;
    TaskId id = 0;
    // On the board: an index into HostPlan::posts or of the writer, and the post in call 0.
    std::uint32_t index = 0;
    shm::PostAddress address{};
};

// The tasks of one post.
struct PlannedPost {
    TaskId first;
    TaskId count;
};

struct HostPlan final : Plan {
    HostPlan(Executor& owner, Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on,
             ExecutorState& state);

    // Works out all that depends on the tasks' offsets and lengths.
    void measure();
    // For a peer that has only posts, this waits until they cannot go by the board. It must then be
    // called on an application thread.
    Flow& open_flow(std::size_t peer, ExecutorState& state);

    shm::PostAddress address_of(const Task& task) const {
        return {mix(mix(post_seed, task.label), task.bytes),
                static_cast<std::uint32_t>(stream->key) + task.label};
    }
    shm::PostSummary summary_of(const Task& task, std::uint32_t sequence) const {
        return std::bit_cast<shm::PostSummary>(
            PostEnvelope{stream->key, signature, static_cast<std::uint32_t>(traits.root), sequence,
                         task.label, static_cast<std::uint32_t>(task.bytes)});
    }
    shm::Readers readers_of(std::size_t post) const {
        return std::span(readers).subspan(post * reader_words, reader_words);
    }
    // The index in `posts` of the one that has this task.
    std::size_t post_of(TaskId id) const;

    PeerId process_of(std::size_t peer) const {
        return stream->members->peer_of(chain.peers[peer].rank);
    }
    // The index into Chain::peers, or the size of that list.
    std::size_t index_of(PeerId peer) const;
    // Leaves offset, sequence and consumed at 0.
    Envelope envelope_for(const Task& task, MessageKind kind,
                          std::uint32_t proposal_index = 0) const {
        return {.stream = stream->key,
                .signature = signature,
                .step = task.step,
                .proposal_index = proposal_index,
                .kind = static_cast<std::uint32_t>(kind),
                .root = static_cast<std::uint32_t>(traits.root),
                .length = static_cast<std::uint32_t>(task.bytes)};
    }

    std::uint64_t elements_in(std::uint64_t bytes) const {
        return element_shift >= 0 ? bytes >> element_shift : bytes / traits.element_bytes;
    }
    std::uint64_t whole_elements(std::uint64_t bytes) const {
        return elements_in(bytes) * traits.element_bytes;
    }
    // As many whole elements as fit, or all of `room` if not even one does.
    std::uint64_t piece_within(std::uint64_t room) const {
        return room < traits.element_bytes ? room : whole_elements(room);
    }

    // If it is short enough to run inline. Only the first task of a post has one.
    std::vector<InlineTask> inline_tasks;
    std::shared_ptr<Stream> stream;
    Signature signature{};
    // Division is slow enough to show in the smallest calls. Negative unless a power of two.
    int element_shift = -1;
    // Too long to stay in the caches until the caller reads it.
    bool has_long_result = false;
    bool has_bundles = false;
    // By Chain::peers: see open_flow, and the index on the board, if any.
    std::vector<Flow*> flows;
    std::vector<std::uint32_t> board_indexes;
    // Tasks with a label try the board first.
    bool uses_board = false;
    std::vector<PlannedPost> posts;
    std::vector<std::uint64_t> readers;
    std::size_t reader_words = 0;
    std::uint64_t post_seed = 0;
    // Sends to other nodes that are long enough to be worth announcing early.
    std::vector<TaskId> long_sends;
    std::vector<std::pair<PeerId, std::uint32_t>> peer_indices;
    // Found when a call first registers memory.
    std::optional<Extents> extents;
    // A persistent call's buffers stay registered from one start to the next.
    Registrations pinned;
};

}  // namespace qpchain

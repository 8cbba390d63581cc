// A chain bound to a stream, and to the peers that it will use.
#pragma once

#include "engine/host/executor_state.hpp"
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
    enum class Action : std::uint8_t { send, receive, signal, await_signal, local };

    Action action = Action::local;
    Flow* flow = nullptr;
    Channel* channel = nullptr;
    Envelope envelope;
    Task task;
};

struct HostPlan final : Plan {
    HostPlan(Executor& owner, Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on,
             ExecutorState& state);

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

    // Short enough to run inline, by task.
    std::vector<InlineTask> inline_tasks;
    std::shared_ptr<Stream> stream;
    Signature signature{};
    // Division is slow enough to show in the smallest calls. Negative unless a power of two.
    int element_shift = -1;
    // Too long to stay in the caches until the caller reads it.
    bool has_long_result = false;
    // By Chain::peers.
    std::vector<Flow*> flows;
    std::vector<std::pair<PeerId, std::uint32_t>> peer_indices;
    // Found when a call first registers memory.
    std::optional<Extents> extents;
    // A persistent call's buffers stay registered from one start to the next.
    Registrations pinned;
};

}  // namespace qpchain

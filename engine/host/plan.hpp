// A chain bound to a stream and to the endpoints that it will use. Plans are what callers cache.
#pragma once

#include <array>
#include <memory>

#include "engine/host/stream.hpp"
#include "support/copy.hpp"

namespace qpchain {

// What a chain does not say about its call.
struct CallTraits {
    Collective collective = Collective::barrier;
    Operation operation = Operation::none;
    Rank root = 0;
    // The call's size if all ranks know it, otherwise 0.
    std::uint64_t agreed_bytes = 0;
    std::uint64_t element_bytes = 1;
    // Null if the chain reduces nothing, or the host must.
    Kernel kernel = nullptr;
};

// The addresses of the send and receive buffers, and the host's operation if there is one.
struct Operands {
    const std::byte* send = nullptr;
    std::byte* receive = nullptr;
    HostReducer* reducer = nullptr;
};

class Addresses {
public:
    Addresses() = default;
    Addresses(const Operands& operands, std::byte* scratch)
        : bases_{const_cast<std::byte*>(operands.send), operands.receive, scratch} {}

    std::byte* at(const Place& place, std::uint64_t skip = 0) const {
        // In integers, because a base may be null (MPI_BOTTOM) under an absolute offset.
        const auto base =
            reinterpret_cast<std::uintptr_t>(bases_[static_cast<std::size_t>(place.buffer)]);
        return reinterpret_cast<std::byte*>(base + place.offset +
                                            skip);  // NOLINT(performance-no-int-to-ptr)
    }

private:
    std::array<std::byte*, buffer_count> bases_{};
};

// A task with all that the slot line would otherwise look up or work out on every call.
struct ResolvedTask {
    enum class Action : std::uint8_t { send, receive, signal, await_signal, local };

    Action action = Action::local;
    Lane* lane = nullptr;
    Channel* channel = nullptr;
    // Of the message's first fragment, less the sequence and the sync.
    Envelope envelope;
    Task task;
};

struct Plan : std::enable_shared_from_this<Plan> {
    Plan(Chain tasks, const CallTraits& call, std::shared_ptr<Stream> on, Network& network);

    Lane& lane_of(const Task& task) const { return *lanes[task.peer]; }
    // The index into Chain::peers, or the size of that list.
    std::size_t index_of(PeerId peer) const;

    Envelope envelope_for(const Task& task, std::uint32_t sequence, MessageKind kind,
                          std::uint64_t offset, std::uint32_t consumed = 0) const {
        return {.stream = stream->key,
                .signature = signature,
                .sequence = sequence,
                .step = task.step,
                .kind = static_cast<std::uint32_t>(kind),
                .root = static_cast<std::uint32_t>(traits.root),
                .length = static_cast<std::uint32_t>(task.bytes),
                .offset = static_cast<std::uint32_t>(offset),
                .consumed = consumed};
    }

    // The most that one fragment carries: whole elements, unless one is too big for it.
    std::uint64_t fragment_bytes(const Channel& channel) const {
        std::uint64_t room = channel.queue_pair().max_send_bytes() - sizeof(Envelope);
        // Later fragments then start on a cache line, if the buffer does.
        if (room > 4 * KiB) room -= room % (2 * cache_line);
        return room < traits.element_bytes ? room : whole_elements(room);
    }
    std::uint64_t elements_in(std::uint64_t bytes) const {
        return element_shift >= 0 ? bytes >> element_shift : bytes / traits.element_bytes;
    }
    std::uint64_t whole_elements(std::uint64_t bytes) const {
        return elements_in(bytes) * traits.element_bytes;
    }

    // Stores, or reduces with the kernel, what a wait has received at `offset`.
    void apply(const Task& task, const Addresses& addresses, std::uint64_t offset,
               Bytes incoming) const {
        std::byte* target = addresses.at(task.target, offset);
        if (task.combine == Combine::store) return copy_short(target, incoming);
        const std::byte* own = addresses.at(task.source, offset);
        const bool left = task.combine == Combine::incoming_left;
        traits.kernel(target, left ? incoming.data() : own, left ? own : incoming.data(),
                      elements_in(incoming.size()));
    }

    // A whole copy, or a whole reduction with the kernel.
    void perform_locally(const Task& task, const Addresses& addresses) const {
        if (task.kind == TaskKind::copy)
            return copy_short(addresses.at(task.target), {addresses.at(task.source), task.bytes});
        traits.kernel(addresses.at(task.target), addresses.at(task.source),
                      addresses.at(task.operand), elements_in(task.bytes));
    }

    // As apply, for a task that bypasses the cache.
    void apply_past_cache(const Task& task, const Addresses& addresses, std::uint64_t offset,
                          Bytes incoming) const;
    // Storing past the cache spares reading the target first, and leaves the inputs cached. That
    // pays if the result is too long to stay there anyway, and the chain does not touch it again.
    bool bypasses_cache(const Task& task) const {
        return long_result && task.successor_count == 0 && task.target.buffer == Buffer::receive &&
               !(task.combine != Combine::store && task.source == task.target);
    }

    Chain chain;
    CallTraits traits;
    std::shared_ptr<Stream> stream;
    Signature signature{};
    // Division is slow enough to show in the smallest calls. Negative unless a power of two.
    int element_shift = -1;
    // Short enough to try as a straight line.
    bool straight = true;
    bool long_result = false;
    // The bytes that all tasks move.
    std::uint64_t work_bytes = 0;
    std::vector<Lane*> lanes;
    // By task, if the plan is straight.
    std::vector<ResolvedTask> resolved;
    std::vector<std::pair<PeerId, std::uint32_t>> peer_indices;
    // By task, for a persistent call: its buffers stay registered from one start to the next.
    std::vector<MemoryHandle> pinned;
};

}  // namespace qpchain

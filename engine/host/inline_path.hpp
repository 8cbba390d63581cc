// The fast path: a short chain run task by task in the caller, polling only the awaited queue.
//
// It builds nothing, allocates nothing and makes no system call. When a message is not the expected
// one, or does not come within the spin budget, it stops, and the scheduler carries on from there.
#pragma once

#include "engine/host/eager_message.hpp"
#include "qp-setup/roles/barrier.hpp"
#include "qp-setup/roles/regular.hpp"

namespace qpchain {

// Tasks before `task` are finished, and `bytes` of that one have moved.
struct Position {
    TaskId task = 0;
    std::uint64_t bytes = 0;
    // Part of the task's message has moved, or its signal has been posted.
    bool begun = false;
    // Nothing was amiss but that a wait's message had not come, so the path can be run again.
    bool resumable = false;
};

class InlinePath {
public:
    // The stream must have no unfinished call and no unexpected message. `spins` is how often to
    // poll in vain, over the whole call. `stop` is written only if the call is not finished.
    InlinePath(ExecutorState& state, const HostPlan& plan, const Addresses& addresses,
               std::uint32_t spins, Position& stop)
        : state_(state),
          plan_(plan),
          addresses_(addresses),
          stop_(stop),
          sequence_(plan.stream->next_sequence),
          spins_(spins) {}

    // From `received` bytes into task `first` on. True if the call is done; the caller then
    // advances the stream's sequence.
    [[gnu::always_inline]] bool run(TaskId first, std::uint64_t received) {
        for (const InlineTask& each : std::span(plan_.inline_tasks).subspan(first)) {
            if (!perform(each, std::exchange(received, 0))) [[unlikely]]
                return false;
        }
        return true;
    }

private:
    using Action = InlineTask::Action;

    // Polling a device takes about this many times as long as polling shared memory.
    static constexpr std::uint32_t cost_of_a_device_poll = 8;

    TaskId id_of(const InlineTask& each) const {
        return static_cast<TaskId>(&each - plan_.inline_tasks.data());
    }

    [[gnu::always_inline]] bool stop_at(const InlineTask& each, std::uint64_t bytes = 0,
                                        bool begun = false, bool resumable = false) const {
        stop_ = {id_of(each), bytes, begun, resumable};
        return false;
    }

    [[gnu::always_inline]] bool perform(const InlineTask& each, std::uint64_t received) {
        if (each.action == Action::local) {
            copy_or_reduce(each.task);
            return true;
        }
        if (!each.channel->is_open()) [[unlikely]]
            return stop_at(each, received, received > 0);
        if (each.action == Action::send) return send(each);
        if (each.action == Action::receive) return receive(each, received);
        return each.action == Action::signal ? signal(each) : await_signal(each);
    }

    [[gnu::always_inline]] void copy_or_reduce(const Task& task) const {
        std::byte* target = addresses_.at(task.target);
        if (task.kind == TaskKind::copy)
            return copy_short(target, {addresses_.at(task.source), task.bytes});
        plan_.traits.kernel(target, addresses_.at(task.source), addresses_.at(task.operand),
                            plan_.elements_in(task.bytes));
    }

    [[gnu::always_inline]] void apply(const Task& task, std::uint64_t offset,
                                      Bytes incoming) const {
        std::byte* target = addresses_.at(task.target, offset);
        if (task.combine == Combine::store) return copy_short(target, incoming);
        const std::byte* own = addresses_.at(task.source, offset);
        const bool left = task.combine == Combine::incoming_left;
        plan_.traits.kernel(target, left ? incoming.data() : own, left ? own : incoming.data(),
                            plan_.elements_in(incoming.size()));
    }

    // Polls with the role's hook until it shows an arrival. False once the budget is spent.
    template <auto get_preposted_recv>
    [[gnu::always_inline]] bool await(Channel& channel, Arrival& arrival) {
        // A count in memory would fill the store queue behind the message just posted.
        std::uint32_t left = spins_;
        for (; !get_preposted_recv(channel, arrival); --left) {
            if (left < cost_of_a_device_poll) return false;
            if (Transport* transport = channel.transport_to_poll()) {
                // Only the MPI library's progress can bring a message of the pml transport.
                if (channel.queue_pair().matches_tags()) return false;
                state_.network.poll(*transport);
                left -= cost_of_a_device_poll - 1;
            }
        }
        spins_ = left;
        return true;
    }

    // One look for credits and sync notices. False if there is no hope, or no time left.
    [[gnu::noinline]] bool await_room(const InlineTask& each) {
        Endpoint& endpoint = each.flow->peer->endpoint;
        each.channel->ring_doorbell();
        const bool has_news = endpoint.service_control();
        if (has_news || endpoint.failed()) return !endpoint.failed();
        state_.count_stall(state_.call_serial);
        if (spins_ < 2 * cost_of_a_device_poll || each.channel->queue_pair().matches_tags())
            return false;
        if (Transport* transport = each.channel->transport_to_poll())
            state_.network.poll(*transport);
        spins_ -= 2 * cost_of_a_device_poll;
        return true;
    }

    [[gnu::always_inline]] static void pop(const InlineTask& each) {
        each.channel->pop();
        if (each.channel->owes_credits()) [[unlikely]]
            each.flow->peer->endpoint.flush();
    }

    [[gnu::always_inline]] bool send(const InlineTask& each) {
        const Task& task = each.task;
        if (task.bytes > each.channel->eager_bytes()) [[unlikely]]
            return stop_at(each);
        while (!state_.flow_control.admits(*each.flow, task.bytes)) [[unlikely]] {
                if (!await_room(each)) return stop_at(each);
            }
        Envelope envelope = each.envelope;
        envelope.sequence = sequence_;
        std::uint64_t offset = 0;
        do {
            const Bytes payload{
                addresses_.at(task.source, offset),
                next_fragment(plan_, each.channel->queue_pair(), task.bytes - offset)};
            if (post_fragment(*each.channel, *each.flow, envelope, offset, payload,
                              share_token(state_.call_serial, task, offset))) [[likely]] {
                // Afterwards, because the peer is waiting.
                if (offset == 0) FlowControl::charge(*each.flow, task.bytes);
                offset += payload.size();
            } else if (!await_room(each)) {
                return stop_at(each, offset, offset > 0);
            }
        } while (offset < task.bytes);
        // A post that still needs this side's progress is left to the scheduler.
        return each.channel->queue_pair().flush() || stop_at(each, task.bytes, true);
    }

    [[gnu::always_inline]] bool receive(const InlineTask& each, std::uint64_t offset) {
        const Task& task = each.task;
        Channel& channel = *each.channel;
        if (task.bytes > channel.eager_bytes()) [[unlikely]]
            return stop_at(each);
        do {
            Arrival arrival;
            if (!await<roles::regular::get_preposted_recv>(channel, arrival))
                return stop_at(each, offset, offset > 0, true);
            const std::uint64_t bytes = arrival.payload.size();
            const bool fits =
                bytes == task.bytes - offset ||
                (bytes > 0 && bytes < task.bytes - offset && plan_.whole_elements(bytes) == bytes);
            const std::byte* header = arrival.header.data();
            const auto field = [header](std::size_t at) {
                std::uint32_t value = 0;
                std::memcpy(&value, header + at, sizeof value);
                return value;
            };
            if (!fits || std::memcmp(header, &each.envelope, offsetof(Envelope, offset)) != 0 ||
                field(offsetof(Envelope, offset)) != offset ||
                field(offsetof(Envelope, sequence)) != sequence_) [[unlikely]] {
                return stop_at(each, offset, offset > 0);
            }
            apply(task, offset, arrival.payload);
            each.flow->acknowledge(field(offsetof(Envelope, consumed)));
            pop(each);
            state_.flow_control.release(*each.flow->peer, static_cast<std::uint32_t>(offset),
                                        bytes);
            offset += bytes;
        } while (offset < task.bytes);
        state_.flow_control.note_consumed(*plan_.stream, *each.flow, task.bytes);
        return true;
    }

    [[gnu::always_inline]] bool signal(const InlineTask& each) {
        const StreamAlias& alias = each.flow->their_alias;
        if (!alias.covers(sequence_, each.task.step)) [[unlikely]] {
            Endpoint& endpoint = each.flow->peer->endpoint;
            endpoint.service_control();
            if (endpoint.failed() || !alias.covers(sequence_, each.task.step)) return stop_at(each);
        }
        const std::uint32_t word = CompactSignal::encode(alias.number, sequence_, each.task.step);
        while (!roles::barrier::try_signal(*each.channel, word)) [[unlikely]] {
                if (!await_room(each)) return stop_at(each);
            }
        return each.channel->queue_pair().flush() || stop_at(each, 0, true);
    }

    [[gnu::always_inline]] bool await_signal(const InlineTask& each) {
        Stream& stream = *plan_.stream;
        if (!each.flow->our_alias.covers(sequence_, each.task.step)) [[unlikely]]
            return stop_at(each);
        const std::uint32_t expected =
            CompactSignal::encode(stream.alias, sequence_, each.task.step);
        Arrival arrival;
        if (!await<roles::barrier::get_preposted_recv>(*each.channel, arrival))
            return stop_at(each, 0, false, true);
        if (arrival.immediate != expected) [[unlikely]]
            return stop_at(each);
        pop(each);
        state_.flow_control.note_signal(stream, *each.flow);
        return true;
    }

    ExecutorState& state_;
    const HostPlan& plan_;
    const Addresses& addresses_;
    Position& stop_;
    const std::uint32_t sequence_;
    std::uint32_t spins_;
};

}  // namespace qpchain

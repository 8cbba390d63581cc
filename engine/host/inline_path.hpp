// The fast path: a short chain run task by task in the caller, polling only the awaited queue.
//
// It builds nothing, allocates nothing and makes no system call. When a message is not the expected
// one, or does not come within the spin budget, it stops, and the scheduler carries on from there.
// What a rank does between one message's arrival and its next post is all that it adds to a bare
// flag exchange. So the path is compiled twice: for shared memory's own queue-pair class, with no
// virtual call, and for any queue pair.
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

template <class Queue>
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
            if (each.action == Action::local) {
                copy_or_reduce(each.task);
                continue;
            }
            Queue* queue = each.channel->template queue_pair_as<Queue>();
            if (queue == nullptr) [[unlikely]] {
                if constexpr (std::is_same_v<Queue, QueuePair>) {
                    return stop_at(each, received, received > 0);
                } else {
                    return run_on_any(state_, plan_, addresses_, spins_, stop_, id_of(each),
                                      received);
                }
            }
            if (!perform(each, *queue, std::exchange(received, 0))) [[unlikely]]
                return false;
        }
        return true;
    }

private:
    using Action = InlineTask::Action;

    // Polling a device takes about this many times as long as polling shared memory.
    static constexpr std::uint32_t cost_of_a_device_poll = 8;

    // This and poll_for_room take no `this`, so that the members can stay in registers.
    [[gnu::noinline]] static bool run_on_any(ExecutorState& state, const HostPlan& plan,
                                             const Addresses& addresses, std::uint32_t spins,
                                             Position& stop, TaskId first, std::uint64_t received) {
        return InlinePath<QueuePair>(state, plan, addresses, spins, stop).run(first, received);
    }

    TaskId id_of(const InlineTask& each) const {
        return static_cast<TaskId>(&each - plan_.inline_tasks.data());
    }

    [[gnu::always_inline]] bool stop_at(const InlineTask& each, std::uint64_t bytes = 0,
                                        bool begun = false, bool resumable = false) const {
        stop_ = {id_of(each), bytes, begun, resumable};
        return false;
    }

    [[gnu::always_inline]] bool perform(const InlineTask& each, Queue& queue,
                                        std::uint64_t received) {
        if (each.action == Action::send) return send(each, queue);
        if (each.action == Action::receive) return receive(each, queue, received);
        return each.action == Action::signal ? signal(each, queue) : await_signal(each, queue);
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

    // Polls until `peek` succeeds. False once the budget is spent.
    template <class Peek>
    [[gnu::always_inline]] bool await(const Channel& channel, const Peek& peek) {
        // A count in memory would fill the store queue behind the message just posted.
        std::uint32_t left = spins_;
        for (; !peek(); --left) {
            if (left < cost_of_a_device_poll) return false;
            if constexpr (std::is_same_v<Queue, QueuePair>) {
                // Only the MPI library's progress can bring such a message.
                if (channel.queue_pair().matches_tags()) return false;
                if (Transport* transport = channel.transport_to_poll()) {
                    state_.network.poll(*transport);
                    left -= cost_of_a_device_poll - 1;
                }
            }
        }
        spins_ = left;
        return true;
    }

    // One look for credits and sync notices. Returns the spins that are left, or nothing to give
    // up.
    [[gnu::noinline]] static std::optional<std::uint32_t> poll_for_room(ExecutorState& state,
                                                                        const InlineTask& each,
                                                                        std::uint32_t spins) {
        Endpoint& endpoint = each.flow->peer->endpoint;
        each.channel->ring_doorbell();
        const bool has_news = endpoint.service_control();
        if (endpoint.failed()) return std::nullopt;
        if (has_news) return spins;
        state.count_stall(state.call_serial);
        if (spins < 2 * cost_of_a_device_poll || each.channel->queue_pair().matches_tags())
            return std::nullopt;
        if (Transport* transport = each.channel->transport_to_poll())
            state.network.poll(*transport);
        return spins - 2 * cost_of_a_device_poll;
    }

    [[gnu::always_inline]] bool await_room(const InlineTask& each) {
        const std::optional<std::uint32_t> left = poll_for_room(state_, each, spins_);
        spins_ = left.value_or(0);
        return left.has_value();
    }

    [[gnu::always_inline]] static void pop(const InlineTask& each, Queue& queue) {
        each.channel->pop(queue);
        if (each.channel->owes_credits()) [[unlikely]]
            each.flow->peer->endpoint.flush();
    }

    [[gnu::always_inline]] bool send(const InlineTask& each, Queue& queue) {
        const Task& task = each.task;
        if (task.bytes > each.channel->eager_bytes()) [[unlikely]]
            return stop_at(each);
        while (!state_.flow_control.admits(*each.flow, task.bytes)) [[unlikely]] {
                if (!await_room(each)) return stop_at(each);
            }
        std::uint64_t offset = 0;
        do {
            const Bytes payload{addresses_.at(task.source, offset),
                                next_fragment(plan_, queue, task.bytes - offset)};
            if (post_fragment(*each.channel, queue, *each.flow, each.envelope, sequence_, offset,
                              payload, share_token(state_.call_serial, task, offset))) [[likely]] {
                // Afterwards, because the peer is waiting.
                if (offset == 0) FlowControl::charge(*each.flow, task.bytes);
                offset += payload.size();
            } else if (!await_room(each)) {
                return stop_at(each, offset, offset > 0);
            }
        } while (offset < task.bytes);
        // A post that still needs this side's progress is left to the scheduler.
        return queue.flush() || stop_at(each, task.bytes, true);
    }

    [[gnu::always_inline]] bool receive(const InlineTask& each, Queue& queue,
                                        std::uint64_t offset) {
        const Task& task = each.task;
        Channel& channel = *each.channel;
        if (task.bytes > channel.eager_bytes()) [[unlikely]]
            return stop_at(each);
        do {
            Arrival arrival;
            const auto peek = [&]() __attribute__((always_inline)) {
                return roles::regular::peek(channel, queue, arrival);
            };
            if (!await(channel, peek)) return stop_at(each, offset, offset > 0, true);
            const EnvelopeHeader expected{each.envelope, static_cast<std::uint32_t>(offset),
                                          sequence_, 0};
            const std::uint64_t bytes = arrival.payload.size();
            const bool fits =
                bytes == task.bytes - offset ||
                (bytes > 0 && bytes < task.bytes - offset && plan_.whole_elements(bytes) == bytes);
            if (!fits || !expected.matches(arrival.header.data())) [[unlikely]]
                return stop_at(each, offset, offset > 0);
            apply(task, offset, arrival.payload);
            each.flow->acknowledge(
                EnvelopeHeader::field(arrival.header.data(), offsetof(Envelope, consumed)));
            pop(each, queue);
            state_.flow_control.release(*each.flow->peer, expected.offset, bytes);
            offset += bytes;
        } while (offset < task.bytes);
        state_.flow_control.note_consumed(*plan_.stream, *each.flow, task.bytes);
        return true;
    }

    [[gnu::always_inline]] bool signal(const InlineTask& each, Queue& queue) {
        const StreamAlias& alias = each.flow->their_alias;
        if (!alias.covers(sequence_, each.task.step)) [[unlikely]] {
            Endpoint& endpoint = each.flow->peer->endpoint;
            endpoint.service_control();
            if (endpoint.failed() || !alias.covers(sequence_, each.task.step)) return stop_at(each);
        }
        const std::uint32_t word = CompactSignal::encode(alias.number, sequence_, each.task.step);
        while (!roles::barrier::try_signal(*each.channel, queue, word)) [[unlikely]] {
                if (!await_room(each)) return stop_at(each);
            }
        return queue.flush() || stop_at(each, 0, true);
    }

    [[gnu::always_inline]] bool await_signal(const InlineTask& each, Queue& queue) {
        Stream& stream = *plan_.stream;
        if (!each.flow->our_alias.covers(sequence_, each.task.step)) [[unlikely]]
            return stop_at(each);
        const std::uint32_t expected =
            CompactSignal::encode(stream.alias, sequence_, each.task.step);
        Arrival arrival;
        const auto peek = [&]() __attribute__((always_inline)) {
            return roles::barrier::peek(*each.channel, queue, arrival);
        };
        if (!await(*each.channel, peek)) return stop_at(each, 0, false, true);
        if (arrival.immediate != expected) [[unlikely]]
            return stop_at(each);
        pop(each, queue);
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

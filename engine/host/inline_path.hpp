// The fast path: a short chain run task by task in the caller, polling only the awaited queue.
//
// It builds nothing, allocates nothing and makes no system call. When a message is not the expected
// one, or does not come within the spin budget, it stops, and the scheduler carries on from there.
#pragma once

#include "engine/host/eager_message.hpp"
#include "qp-setup/roles/barrier.hpp"
#include "qp-setup/roles/regular.hpp"
#include "support/cpu.hpp"

namespace qpchain {

// Tasks before `task` are finished, and `bytes` of that one have moved.
struct Position {
    TaskId task = 0;
    std::uint64_t bytes = 0;
    // Part of the task's message has moved, or its signal has been posted.
    bool begun = false;
    // Nothing was amiss but that a wait's message had not come, or the board was full, so the path
    // can be run again.
    bool resumable = false;
    // In HostPlan::inline_tasks.
    std::uint32_t index = 0;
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

    // From `received` bytes into inline task `first` on. True if the call is done; the caller then
    // advances the stream's sequence.
    [[gnu::always_inline]] bool run(std::uint32_t first, std::uint64_t received) {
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

    [[gnu::always_inline]] bool stop_at(const InlineTask& each, std::uint64_t bytes = 0,
                                        bool begun = false, bool resumable = false) const {
        stop_ = {each.id, bytes, begun, resumable,
                 static_cast<std::uint32_t>(&each - plan_.inline_tasks.data())};
        return false;
    }

    [[gnu::always_inline]] bool perform(const InlineTask& each, std::uint64_t received) {
        if (each.action >= Action::local) {
            if (each.action != Action::local)
                return each.action == Action::post ? post(each) : read(each);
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
            } else {
                spin_hint();
                left -= spin_hint_cost;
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
            Envelope widened;
            if (arrival.header.size() != sizeof(Envelope)) [[unlikely]]
                ShortEnvelope::widen(arrival, widened);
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

    [[gnu::noinline]] bool post(const InlineTask& each) {
        const Task& task = each.task;
        NodeBoard& board = *state_.board;
        const Stream& stream = *plan_.stream;
        const shm::Post post{each.address.in_call(stream.calls),
                             plan_.readers_of(each.index),
                             plan_.summary_of(task, sequence_),
                             {stream.key, state_.call_serial, each.id, stream.blocked_thread()}};
        if (!board.reaches(post.readers)) return stop_at(each);
        for (;; spins_ -= cost_of_a_device_poll) {
            board.writer.allow_refresh();
            const auto claim = board.writer.claim(post, task.bytes, false);
            if (claim.flag != NodeBoard::none) {
                copy_short(claim.payload, {addresses_.at(task.source), task.bytes});
                board.writer.publish(post, claim, post.address.tag, task.bytes, false);
                return true;
            }
            state_.count_stall(state_.call_serial);
            if (spins_ < cost_of_a_device_poll) return stop_at(each, 0, false, true);
            spin_hint();
        }
    }

    [[gnu::noinline]] bool read(const InlineTask& each) {
        const Task& task = each.task;
        NodeBoard& board = *state_.board;
        if (!board.reaches(each.index)) return stop_at(each);
        const shm::PostAddress address = each.address.in_call(plan_.stream->calls);
        std::uint32_t flag = NodeBoard::none;
        std::uint32_t left = spins_;
        for (; (flag = board.find(each.index, address)) == NodeBoard::none; --left) {
            if (left <= spin_hint_cost) return stop_at(each, 0, false, true);
            spin_hint();
            left -= spin_hint_cost;
        }
        spins_ = left;
        const std::byte* payload =
            task.bytes <= shm::Flag::capacity
                ? board.flag(each.index, flag).contents.data()
                : board.pool(each.index) + board.pointer_in(each.index, flag).at;
        if (task.bytes != 0) apply(task, 0, {payload, task.bytes});
        board.acknowledge(each.index, flag);
        ++board.reads;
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

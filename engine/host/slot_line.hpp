// The start of the fast path: tasks whose messages each take one slot of a shared-memory ring.
//
// What a rank does between one message's arrival and its next post is all that it adds to a bare
// flag exchange, so this handles only the plain case. Anything else is left to the straight line.
#pragma once

#include "engine/host/straight_line.hpp"

namespace qpchain {

class SlotLine {
public:
    SlotLine(Workspace& workspace, const Plan& plan, const Addresses& addresses,
             std::uint32_t spins)
        : workspace_(workspace),
          plan_(plan),
          addresses_(addresses),
          sequence_(plan.stream->next_sequence),
          spins_(spins) {}

    // As run_straight, from the start of task `first`.
    [[gnu::always_inline]] bool run(TaskId first, Position& position) {
        for (const ResolvedTask& each : std::span(plan_.resolved).subspan(first)) {
            const Step step = perform(each);
            if (step == Step::done) [[likely]]
                continue;
            position = {.task = static_cast<TaskId>(&each - plan_.resolved.data()),
                        .resumable = true};
            return step == Step::not_plain &&
                   run_straight(workspace_, plan_, addresses_, spins_, position);
        }
        return true;
    }

private:
    using Action = ResolvedTask::Action;
    enum class Step : std::uint8_t { done, still_waiting, not_plain };

    [[gnu::always_inline]] Step perform(const ResolvedTask& each) {
        if (each.action == Action::local) {
            plan_.perform_locally(each.task, addresses_);
            return Step::done;
        }
        SlotRings* slots = each.channel->slots();
        if (slots == nullptr) [[unlikely]]
            return Step::not_plain;
        if (each.action == Action::send) return send(each, slots->out);
        if (each.action == Action::receive) return receive(each, slots->in);
        return each.action == Action::signal ? signal(each) : await_signal(each, slots->in);
    }

    [[gnu::always_inline]] Step send(const ResolvedTask& each, SlotCursor& ring) {
        Lane& lane = *each.lane;
        const Bytes payload{addresses_.at(each.task.source), each.task.bytes};
        if (!each.channel->has_credit() || !lane.has_room(workspace_.options.run_ahead))
            [[unlikely]] {
            return Step::not_plain;
        }
        // The receiver polls the first line, so it is written last and in one burst.
        std::byte* const slot = ring.contents();
        std::uint32_t buffer = Stamp::in_slot;
        if (sizeof(Envelope) + payload.size() <= ring.capacity()) {
            copy_short(slot + sizeof(Envelope), payload);
        } else if (each.task.share != 0 ||
                   !each.channel->stage(payload, sizeof(Envelope), buffer)) {
            return Step::not_plain;
        }
        const std::uint32_t consumed = lane.consumed;
        std::memcpy(slot, &each.envelope, sizeof(Envelope));
        std::memcpy(slot + offsetof(Envelope, sequence), &sequence_, sizeof sequence_);
        std::memcpy(slot + offsetof(Envelope, consumed), &consumed, sizeof consumed);
        each.channel->send_slot(sizeof(Envelope), payload.size(), buffer);
        lane.sent += Lane::cost_of(payload.size());
        lane.consumed_told = consumed;
        return Step::done;
    }

    // Whether the envelope in a slot is `expected`, in this call.
    [[gnu::always_inline]] bool is_expected(const std::byte* slot, const Envelope& expected) const {
        constexpr std::size_t before = offsetof(Envelope, sequence);
        constexpr std::size_t after = before + sizeof sequence_;
        const std::byte* wanted = bytes_of(expected).data();
        return std::memcmp(slot, wanted, before) == 0 &&
               std::memcmp(slot + before, &sequence_, sizeof sequence_) == 0 &&
               std::memcmp(slot + after, wanted + after, offsetof(Envelope, consumed) - after) == 0;
    }

    [[gnu::always_inline]] Step receive(const ResolvedTask& each, const SlotCursor& ring) {
        const Task& task = each.task;
        Channel& channel = *each.channel;
        if (task.bytes > channel.eager_bytes()) [[unlikely]]
            return Step::not_plain;
        Stamp stamp;
        if (!ring.await(stamp, spins_)) return Step::still_waiting;
        const std::byte* const slot = ring.contents();
        if (stamp.bytes != sizeof(Envelope) + task.bytes || !is_expected(slot, each.envelope))
            [[unlikely]] {
            return Step::not_plain;
        }
        const std::byte* payload = slot + sizeof(Envelope);
        if (stamp.buffer != Stamp::in_slot || stamp.bytes > ring.capacity()) {
            payload = channel.queue_pair().find_staged(stamp.buffer, task.bytes);
            if (payload == nullptr) return Step::not_plain;
        }
        plan_.apply(task, addresses_, 0, {payload, task.bytes});
        std::uint32_t consumed = 0;
        std::memcpy(&consumed, slot + offsetof(Envelope, consumed), sizeof consumed);
        each.lane->acknowledge(consumed);
        channel.accept_credits(stamp.immediate);
        if (stamp.buffer == Stamp::in_slot) {
            channel.pop_slot();
        } else {
            channel.pop();
        }
        return_credits_if_due(each);
        workspace_.streams.note_consumed(*plan_.stream, *each.lane, task.bytes,
                                         workspace_.options.run_ahead);
        return Step::done;
    }

    [[gnu::always_inline]] Step signal(const ResolvedTask& each) const {
        const Lane& lane = *each.lane;
        if (!each.channel->has_credit() || !lane.can_compact(sequence_, each.task.step))
            [[unlikely]]
            return Step::not_plain;
        each.channel->signal_slot(
            CompactSignal::encode(lane.theirs.alias, sequence_, each.task.step));
        return Step::done;
    }

    [[gnu::always_inline]] Step await_signal(const ResolvedTask& each, const SlotCursor& ring) {
        Stream& stream = *plan_.stream;
        if (!each.lane->expects_compact(sequence_, each.task.step)) [[unlikely]]
            return Step::not_plain;
        const std::uint32_t expected =
            CompactSignal::encode(stream.alias, sequence_, each.task.step);
        Stamp stamp;
        if (!ring.await(stamp, spins_)) return Step::still_waiting;
        if (stamp.buffer != Stamp::in_slot || stamp.immediate != expected) [[unlikely]]
            return Step::not_plain;
        each.channel->accept_credits_beside_signal({ring.contents(), stamp.bytes});
        each.channel->pop_slot();
        return_credits_if_due(each);
        workspace_.streams.note_signal(stream, *each.lane);
        return Step::done;
    }

    [[gnu::always_inline]] static void return_credits_if_due(const ResolvedTask& each) {
        if (each.channel->owes_credits()) [[unlikely]]
            each.lane->endpoint->flush();
    }

    Workspace& workspace_;
    const Plan& plan_;
    const Addresses& addresses_;
    const std::uint32_t sequence_;
    std::uint32_t spins_;
};

}  // namespace qpchain

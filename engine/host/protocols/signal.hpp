// A message with no data. It is all in an immediate on the barrier role once the receiver has given
// the stream an alias, and until then an envelope on the regular role.
#pragma once

#include "engine/host/protocols/protocol.hpp"
#include "qp-setup/roles/barrier.hpp"

namespace qpchain {

class SignalProtocol final : public Protocol {
public:
    // The inline path may have posted it already.
    SignalProtocol(const TaskContext& task_context, bool is_posted)
        : Protocol(task_context), has_moved_(is_posted) {}

    MatchResult deliver(const Message& message) override {
        if (message.kind() != MessageKind::signal || std::exchange(has_moved_, true))
            throw Error("a signal has come twice, or as the wrong kind");
        return MatchResult::consumed;
    }

private:
    bool send() override {
        if (!has_moved_ && !post()) return false;
        has_moved_ = true;
        const QueuePair& queue = context.channel(role_).queue_pair();
        if (!context.await_completion(role_, completion_.update(queue, 1) == 1)) return false;
        context.finish();
        return true;
    }

    bool post() {
        if (!context.connect(Role::regular)) return false;
        const bool has_barrier_role = context.endpoint().connect(Role::barrier);
        const StreamAlias& alias = context.flow().their_alias;
        const std::uint32_t sequence = context.call().sequence;
        const std::uint32_t step = context.task().step;
        role_ = has_barrier_role && alias.covers(sequence, step) ? Role::barrier : Role::regular;
        if (role_ == Role::regular) return context.post(role_, MessageKind::signal, 0, {});
        if (roles::barrier::try_signal(context.channel(role_),
                                       CompactSignal::encode(alias.number, sequence, step))) {
            return true;
        }
        context.await_room(role_);
        return false;
    }

    bool receive() override {
        if (!has_moved_) return false;
        context.state().flow_control.note_signal(*context.plan().stream, context.flow());
        context.finish();
        return true;
    }

    bool has_moved_;
    Role role_ = Role::barrier;
    SendCompletion completion_;
};

}  // namespace qpchain

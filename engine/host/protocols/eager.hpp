// A short message, sent unasked on the regular role. Flow control has admitted it.
#pragma once

#include "engine/host/protocols/fragments.hpp"
#include "engine/host/protocols/protocol.hpp"

namespace qpchain {

class EagerProtocol final : public Protocol {
public:
    // The inline path may have moved some bytes already.
    EagerProtocol(const TaskContext& task_context, std::uint64_t moved) : Protocol(task_context) {
        fragments_.skip_to(moved);
    }

    MatchResult deliver(const Message& message) override {
        return fragments_.deliver(message, context.task().bytes);
    }
    bool abort() override { return fragments_.sink().abort(); }

private:
    bool send() override { return fragments_.send(Role::regular, context.task().bytes); }

    bool receive() override {
        const std::uint64_t bytes = context.task().bytes;
        const bool worked = fragments_.sink().advance(fragments_.moved() < bytes);
        if (context.done() < bytes) return worked;
        context.state().flow_control.note_consumed(*context.plan().stream, context.flow(), bytes);
        context.finish();
        return true;
    }

    Fragments fragments_{context, MessageKind::eager};
};

}  // namespace qpchain

// The rendezvous that always works: the sender copies fragments through the transport's buffers, as
// far as the receiver's latest CTS allows.
#pragma once

#include "engine/host/protocols/fragments.hpp"
#include "engine/host/protocols/protocol.hpp"

namespace qpchain {

class PipelinedCopy final : public RendezvousProtocol {
public:
    using RendezvousProtocol::RendezvousProtocol;

    bool propose(Proposal& /*proposal*/) override { return true; }

    bool accept(const Proposal& /*proposal*/) override {
        fragments_.skip_to(cleared_ = context.done());
        return true;
    }

    MatchResult deliver(const Message& message) override {
        if (!is_sender()) return fragments_.deliver(message, cleared_);
        Bytes body = message.payload;
        const auto cts = take<Cts>(body);
        if (message.kind() != MessageKind::cts || !cts || cts->begin >= cts->end ||
            cts->end > context.task().bytes || (cleared_ > 0 && cts->begin != cleared_)) {
            throw Error("malformed CTS");
        }
        // Another protocol may have moved the first part.
        if (cleared_ == 0) fragments_.skip_to(cts->begin);
        cleared_ = cts->end;
        return MatchResult::consumed;
    }

    bool abort() override { return fragments_.sink().abort(); }

private:
    struct Cts {
        std::uint64_t begin;
        std::uint64_t end;
    };

    bool send() override {
        const bool has_bulk_buffers =
            context.is_long &&
            context.channel(Role::large_buffer).queue_pair().max_send_bytes() > sizeof(Envelope);
        return fragments_.send(has_bulk_buffers ? Role::large_buffer : Role::regular, cleared_);
    }

    bool receive() override {
        const bool worked = fragments_.sink().advance(fragments_.moved() < cleared_);
        if (context.done() < context.task().bytes) return clear_more() || worked;
        context.finish();
        return true;
    }

    // Clears what can be used on arrival, and a window more where it must be. So what the sink
    // holds is bounded whatever the message's length.
    bool clear_more() {
        const HostPlan& plan = context.plan();
        const std::uint64_t bytes = context.task().bytes;
        const std::uint64_t step = context.state().network.table().bulk_fragment;
        const std::uint64_t window = chunks_in_flight * step;
        std::uint64_t limit = context.frontier(window);
        if (fragments_.sink().needs_callback())
            limit =
                std::min(limit, context.done() + std::max(window, 2 * plan.traits.element_bytes));
        // End on an element, so that later fragments can still be reduced where they arrive.
        if (plan.traits.element_bytes <= step && limit < bytes) limit = plan.whole_elements(limit);
        if (limit <= cleared_) return false;
        // Few and large, unless the sender is about to run dry.
        if (limit < bytes && limit - cleared_ < std::min(step, cleared_ - fragments_.moved()))
            return false;
        context.notify(MessageKind::cts, bytes_of(Cts{cleared_, limit}));
        cleared_ = limit;
        return true;
    }

    Fragments fragments_{context, MessageKind::data};
    std::uint64_t cleared_ = 0;
};

}  // namespace qpchain

#include "engine/host/protocols/rendezvous.hpp"

#include "engine/host/eager_message.hpp"
#include "engine/host/protocols/attach.hpp"
#include "engine/host/protocols/pipelined_copy.hpp"
#include "engine/host/protocols/rdma_write.hpp"
#include "engine/host/protocols/tagged.hpp"

namespace qpchain {
namespace {

struct ListedProtocol {
    Recycler::Pointer<RendezvousProtocol> (*make)(const TaskContext& context);
    decltype(&RendezvousProtocol::discard) discard;
};

template <class Class>
constexpr ListedProtocol listed{
    [](const TaskContext& context) -> Recycler::Pointer<RendezvousProtocol> {
        return context.state().memory.make<Class>(context);
    },
    Class::discard};

// In order of preference. An RTS proposes only the first two that apply to its message, and the
// last, which always does.
constexpr std::array rendezvous_protocols{
    listed<TaggedSend>,
    listed<RdmaWrite>,
    listed<CrossMemoryAttach>,
    listed<PipelinedCopy>,
};

}  // namespace

Rts Rts::parse(Bytes payload) {
    const auto rts = take<Rts>(payload);
    const auto is_listed = [](const Proposal& proposal) {
        return proposal.protocol < rendezvous_protocols.size();
    };
    if (!rts || rts->count == 0 || rts->count > rts->proposals.size() ||
        !std::all_of(rts->proposals.begin(), rts->proposals.end(), is_listed)) {
        throw Error("malformed RTS");
    }
    return *rts;
}

void Rendezvous::discard(ExecutorState& state, const Endpoint& endpoint, const Rts& rts) {
    for (const Proposal& proposal : std::span(rts.proposals).first(rts.count))
        rendezvous_protocols[proposal.protocol].discard(state, endpoint, proposal, rts.bytes);
}

void Rendezvous::announce() {
    context.is_long = true;
    propose();
    is_announced_ = post_fragment(context.channel(Role::regular), context.flow(),
                                  context.envelope(MessageKind::rts), 0, bytes_of(rts_), 0);
}

bool Rendezvous::send() {
    if (is_announced_) return chosen_ != nullptr && chosen_->advance();
    context.is_long =
        context.is_long || context.task().bytes > context.channel(Role::regular).eager_bytes();
    if (!context.is_long) context.state().count_stall(context.call().serial);
    if (context.is_long && !context.connect(Role::large_buffer)) return false;
    if (rts_.count == 0) propose();
    if (!context.post(Role::regular, MessageKind::rts, 0, bytes_of(rts_))) return false;
    is_announced_ = true;
    if (chosen_ != nullptr) chosen_->advance();
    return true;
}

void Rendezvous::propose() {
    rts_.bytes = context.task().bytes;
    rts_.is_long = context.is_long ? 1 : 0;
    for (std::uint32_t index = 0; index < rendezvous_protocols.size(); ++index) {
        const bool is_last = index + 1 == rendezvous_protocols.size();
        if (!is_last && rts_.count + 1 == rts_.proposals.size()) continue;
        context.proposal_index = rts_.count;
        auto protocol = rendezvous_protocols[index].make(context);
        Proposal proposal{.protocol = index};
        if (!protocol->propose(proposal)) continue;
        if (protocol->needs_no_cts()) {
            chosen_ = protocol.get();
            position_ = rts_.count;
        }
        rts_.proposals[rts_.count] = proposal;
        protocols_[rts_.count++] = std::move(protocol);
        if (chosen_ != nullptr) return;
    }
}

bool Rendezvous::receive() {
    if (context.is_long && !context.connect(Role::large_buffer)) return false;
    const bool has_accepted = (chosen_ == nullptr || chosen_->wants_fallback()) && accept_next();
    return chosen_->advance() || has_accepted || chosen_->wants_fallback();
}

bool Rendezvous::accept_next() {
    while (position_ < rts_.count) {
        context.proposal_index = position_++;
        const Proposal& proposal = rts_.proposals[context.proposal_index];
        auto protocol = rendezvous_protocols[proposal.protocol].make(context);
        if (!protocol->accept(proposal)) continue;
        chosen_ = protocol.get();
        protocols_[context.proposal_index] = std::move(protocol);
        return true;
    }
    throw Error("an RTS proposes no protocol that this end accepts");
}

MatchResult Rendezvous::deliver(const Message& message) {
    if (message.kind() == MessageKind::rts && !is_announced_) {
        rts_ = Rts::parse(message.payload);
        is_announced_ = true;
        context.is_long = rts_.is_long != 0;
        return MatchResult::consumed;
    }
    const std::uint32_t position = message.envelope.proposal_index;
    RendezvousProtocol* protocol = position < rts_.count ? protocols_[position].get() : nullptr;
    if (protocol == nullptr || !is_announced_ ||
        (is_sender() ? position < position_ : protocol != chosen_)) {
        throw Error("a message is for a protocol that was not agreed");
    }
    if (is_sender()) {
        chosen_ = protocol;
        position_ = position;
    }
    // The receiver is done with the message, so no other protocol has anything to wait for.
    if (message.kind() == MessageKind::fin) {
        for (auto& other : protocols_) {
            if (other.get() != protocol) other.reset();
        }
    }
    return protocol->deliver(message);
}

bool Rendezvous::abort() {
    if (!is_announced_) return true;
    if (!is_sender() && position_ == 0) {
        position_ = rts_.count;
        discard(context.state(), context.endpoint(), rts_);
    }
    bool is_quiet = true;
    for (const auto& protocol : protocols_) {
        if (protocol && !protocol->abort()) is_quiet = false;
    }
    return is_quiet;
}

}  // namespace qpchain

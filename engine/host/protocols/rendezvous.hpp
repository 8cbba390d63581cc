// Agrees on the protocol for a message that is not eager, and then stands in for it.
#pragma once

#include "engine/host/protocols/protocol.hpp"

namespace qpchain {

struct Rts {
    // There is room for no more in the smallest regular buffer, or in Envelope::proposal_index.
    static constexpr std::size_t most_proposals = 3;

    // Throws Error if it is malformed.
    static Rts parse(Bytes payload);

    std::uint64_t bytes = 0;
    std::uint32_t is_long = 0;
    std::uint32_t count = 0;
    // In order of preference.
    std::array<Proposal, most_proposals> proposals{};
};

class Rendezvous final : public Protocol {
public:
    using Protocol::Protocol;

    // For an RTS that no wait will accept.
    static void discard(ExecutorState& state, const Endpoint& endpoint, const Rts& rts);

    // Sends the RTS of a task that need not be active, so that the CTS is back when the data is
    // ready. The two roles must be connected. If there is no room for it, the first turn sends it.
    void announce();

    MatchResult deliver(const Message& message) override;
    bool abort() override;

private:
    bool send() override;
    bool receive() override;
    void propose();
    bool accept_next();

    Rts rts_;
    bool is_announced_ = false;  // the RTS has been posted, or received
    // By proposal.
    std::array<Recycler::Pointer<RendezvousProtocol>, Rts::most_proposals> protocols_{};
    RendezvousProtocol* chosen_ = nullptr;
    // At the receiver, the proposals that have been tried; at the sender, the chosen one's index.
    std::uint32_t position_ = 0;
};

}  // namespace qpchain

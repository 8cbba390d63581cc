// Finds the call that a message belongs to, by stream and sequence. A message for a call that has
// not started goes to the stream's unexpected queue.
#pragma once

#include "engine/host/run.hpp"

namespace qpchain {

class Matcher final : public EndpointListener {
public:
    Matcher(ExecutorState& state, const std::vector<std::unique_ptr<Run>>& runs)
        : state_(state), runs_(runs) {}

    MatchResult on_signal(Endpoint& endpoint, std::uint32_t signal, bool must_take) override;
    MatchResult on_data(Endpoint& endpoint, const Arrival& received, bool must_take) override;
    void on_write(Endpoint& endpoint, std::uint32_t token) override;
    void on_notice(Endpoint& endpoint, Bytes notice) override;
    void on_failure(Endpoint& endpoint) override;
    // Throws Error if it is malformed.
    void on_abort_notice(Endpoint& endpoint, Bytes notice);

    // Looks at one more neighbour's posts for this process. No task finds a post on which the ranks
    // disagree, so this is what reports it, and what frees those of calls that have failed.
    void sweep_board();
    // Matches the messages that came before this call, which has now started or been refused.
    void match_unexpected(Stream& stream, std::uint32_t sequence);

private:
    MatchResult match(Peer& peer, const Message& message);
    MatchResult match_started(Stream* stream, Peer& peer, const Message& message);
    void note_stray(Stream& stream, const Endpoint& endpoint, const Envelope& envelope);

    ExecutorState& state_;
    const std::vector<std::unique_ptr<Run>>& runs_;
    std::uint32_t swept_ = 0;
};

}  // namespace qpchain

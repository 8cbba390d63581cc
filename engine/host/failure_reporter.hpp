// Says why a call has failed or stalls: to the user, and to the other ranks.
#pragma once

#include <set>

#include "engine/host/stream.hpp"

namespace qpchain {

class FailureReporter {
public:
    // In an abort notice: every zero-copy write that the peer has asked for will come.
    static constexpr std::uint32_t all_writes = UINT32_MAX;

    FailureReporter(Runtime& runtime, Network& network) : runtime_(runtime), network_(network) {}

    // "rank 1 (world rank 3, host n7, PID 4242)"
    static std::string describe_peer(const Stream& stream, const Endpoint& endpoint);
    std::string describe_self(const Stream& stream) const;
    // What each of the two does or has: "calls bcast", "has 16 bytes".
    std::string describe_mismatch(const Stream& stream, const Endpoint& endpoint,
                                  std::string_view ours, std::string_view theirs) const;
    // The same, for the first thing in which two envelopes of one call differ.
    std::string describe_mismatch(const Stream& stream, const Endpoint& endpoint,
                                  const Envelope& ours, const Envelope& theirs) const;

    // Up to what the call waits for.
    std::string describe_stall(const Stream& stream, Collective collective,
                               std::uint32_t sequence) const;

    // Prints nothing if this process has printed the same before.
    void print(const Stream& stream, Collective collective, Outcome outcome,
               std::string_view cause);

    // Tells a peer that a call has failed here, after `writes` zero-copy writes to it. Only the
    // first such number counts.
    void send_abort(PeerId peer, std::uint64_t stream, std::uint32_t sequence, Outcome outcome,
                    std::string_view cause, std::uint32_t writes = all_writes);
    // Ranks that disagree on a call may run different algorithms, so any of them may wait for us.
    void send_abort_to_all(const Stream& stream, std::uint32_t sequence, Outcome outcome,
                           std::string_view cause);

private:
    Runtime& runtime_;
    Network& network_;
    std::set<std::string> printed_;
};

}  // namespace qpchain

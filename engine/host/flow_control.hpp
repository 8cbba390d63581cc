// Bounds what a process must hold for calls that it has not started.
//
// An eager message needs room in two windows, and otherwise goes by rendezvous. Run-ahead is one
// for each peer and stream, and keeps a fast sender near its receiver. The allowance is one for
// each peer, and all the allowances that a process gives add up to `unexpected_bytes`. Half of that
// is dealt out evenly, and the other half goes to peers that run short. Sync notices reopen both.
#pragma once

#include "engine/host/stream.hpp"
#include "engine/options.hpp"

namespace qpchain {

class FlowControl {
public:
    // What holding a message costs beside its bytes.
    static constexpr std::uint32_t overhead = 128;

    FlowControl(const EngineOptions& options, std::uint32_t job_size, StreamTable& streams);

    Peer& peer_of(Endpoint& endpoint);

    // The sender's side, once for each message.
    bool admits(const Flow& flow, std::uint64_t bytes) const {
        return flow.sent - flow.acknowledged < run_ahead_ &&
               bytes + overhead <= flow.peer->send_limit - flow.peer->sent;
    }
    std::uint64_t room_in(const Flow& flow) const {
        return std::min(run_ahead_ - std::min(run_ahead_, flow.sent - flow.acknowledged),
                        flow.peer->send_limit - flow.peer->sent);
    }
    static void charge(Flow& flow, std::uint64_t bytes) {
        flow.sent += static_cast<std::uint32_t>(bytes) + overhead;
        flow.peer->sent += static_cast<std::uint32_t>(bytes) + overhead;
    }

    // The receiver's side: an eager fragment has reached its call, or has been dropped.
    void release(Peer& peer, std::uint32_t offset, std::size_t bytes) {
        peer.released += static_cast<std::uint32_t>(bytes) + (offset == 0 ? overhead : 0);
        if (peer.released - peer.released_told >= peer.allowance / 2) send_sync(peer, 0, {});
    }
    // A whole eager message has been used.
    void note_consumed(const Stream& stream, Flow& flow, std::uint64_t bytes) {
        flow.consumed += static_cast<std::uint32_t>(bytes) + overhead;
        if (flow.consumed - flow.consumed_told >= run_ahead_ / 2) send_sync(stream, flow);
    }
    // A signal has been heard. The peer is given an alias, or a newer one before its own runs out.
    void note_signal(Stream& stream, Flow& flow) {
        if (flow.our_alias.number == StreamAlias::none ||
            stream.oldest() - flow.our_alias.oldest >= CompactSignal::reach / 2) {
            send_alias(stream, flow);
        }
    }
    // The peer has sent an RTS for a message that is short enough to be eager.
    void note_shortage(Peer& peer);
    // Throws Error if it is malformed.
    void receive_sync(Peer& peer, const Message& message);

private:
    void send_alias(Stream& stream, Flow& flow);
    static void send_sync(const Stream& stream, Flow& flow);
    static void send_sync(Peer& peer, std::uint64_t stream, const Flow& flow);

    const std::uint32_t run_ahead_;
    const std::uint32_t first_allowance_;
    std::uint32_t spare_allowance_;
    StreamTable& streams_;
    // By Endpoint::index.
    std::vector<std::unique_ptr<Peer>> peers_;
};

}  // namespace qpchain

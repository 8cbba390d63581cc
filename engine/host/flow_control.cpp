#include "engine/host/flow_control.hpp"

#include "qp-setup/roles/control.hpp"

namespace qpchain {
namespace {

// In a huge job a peer may still send a few short messages. Its queues take far more than this.
constexpr std::uint32_t least_allowance = 4 * KiB;

struct SyncNotice {
    std::uint32_t send_limit;
    StreamAlias alias;
};

}  // namespace

FlowControl::FlowControl(const EngineOptions& options, std::uint32_t job_size, StreamTable& streams)
    : run_ahead_(options.run_ahead),
      first_allowance_(
          std::max(least_allowance, options.unexpected_bytes / 2 / std::max(job_size - 1, 1U))),
      spare_allowance_(options.unexpected_bytes / 2),
      streams_(streams) {}

Peer& FlowControl::peer_of(Endpoint& endpoint) {
    if (endpoint.index() >= peers_.size()) peers_.resize(endpoint.index() + 1);
    std::unique_ptr<Peer>& peer = peers_[endpoint.index()];
    if (!peer) peer = std::make_unique<Peer>(endpoint.main_endpoint(), first_allowance_);
    return *peer;
}

void FlowControl::note_shortage(Peer& peer) {
    const std::uint32_t more =
        std::min(spare_allowance_, run_ahead_ - std::min(run_ahead_, peer.allowance));
    spare_allowance_ -= more;
    peer.allowance += more;
    if (more > 0 || peer.released != peer.released_told) send_sync(peer, 0, {});
}

void FlowControl::receive_sync(Peer& peer, const Message& message) {
    Bytes body = message.payload;
    const auto sync = take<SyncNotice>(body);
    if (!sync || sync->alias.number > StreamAlias::none) throw Error("malformed sync notice");
    // A notice by the early endpoint may have been overtaken.
    if (static_cast<std::int32_t>(sync->send_limit - peer.send_limit) > 0)
        peer.send_limit = sync->send_limit;
    // The notice may be about no stream, or the communicator may have been freed since.
    Stream* stream = streams_.find(message.envelope.stream);
    if (stream == nullptr) return;
    if (const auto flow = stream->flows.find(peer.endpoint.peer()); flow != stream->flows.end()) {
        flow->second.acknowledge(message.envelope.consumed);
        flow->second.their_alias = sync->alias;
    }
}

void FlowControl::send_alias(Stream& stream, Flow& flow) {
    if (!streams_.give_alias(stream)) return;
    flow.our_alias = {stream.alias, stream.oldest()};
    send_sync(stream, flow);
}

void FlowControl::send_sync(const Stream& stream, Flow& flow) {
    flow.consumed_told = flow.consumed;
    send_sync(*flow.peer, stream.key, flow);
}

void FlowControl::send_sync(Peer& peer, std::uint64_t stream, const Flow& flow) {
    Endpoint* endpoint =
        peer.endpoint.carries_control() ? &peer.endpoint : peer.endpoint.early_if_any();
    if (endpoint == nullptr || endpoint->failed()) return;
    peer.released_told = peer.released;
    const Envelope envelope{.stream = stream,
                            .kind = static_cast<std::uint32_t>(MessageKind::sync),
                            .consumed = flow.consumed};
    const SyncNotice sync{peer.released + peer.allowance, flow.our_alias};
    roles::control::send(*endpoint, Role::sync, ControlKind::notice,
                         {bytes_of(envelope), bytes_of(sync)});
    endpoint->flush();
}

}  // namespace qpchain

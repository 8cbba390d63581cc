#include "engine/host/workspace.hpp"

namespace qpchain {

void Workspace::report(const Stream& stream, Collective collective, Outcome outcome,
                       std::string_view cause) {
    constexpr std::size_t most_remembered = 256;
    // A bad parameter gets one message for the whole job, from the host.
    if (!network.misconfiguration().empty()) return;
    const std::string line =
        cat(outcome == Outcome::mismatch ? "mismatch" : "error", " in ",
            name_of(collective, stream.form), " on ", stream.members->name(), ": ", cause);
    if (reported.size() == most_remembered) reported.clear();
    // One broken endpoint can fail thousands of calls of many kinds.
    if (reported
            .emplace(outcome == Outcome::endpoint_failed || outcome == Outcome::peer_aborted ? cause
                                                                                             : line)
            .second)
        host.print(line);
}

void Workspace::abort(PeerId peer, std::uint64_t stream, std::uint32_t sequence, Outcome outcome,
                      std::string_view cause, std::uint32_t writes) {
    // A bad parameter stops the job, and a peer's error would be a second message about it.
    if (!network.misconfiguration().empty()) return;
    const Envelope envelope{.stream = stream,
                            .sequence = sequence,
                            .kind = static_cast<std::uint32_t>(MessageKind::abort),
                            .length = writes};
    network.oob().post(
        peer, Topic::abort,
        {bytes_of(envelope), bytes_of(outcome), bytes_of_text(cause.substr(0, 4 * KiB))});
}

void Workspace::abort_to_all(const Stream& stream, std::uint32_t sequence, Outcome outcome,
                             std::string_view cause) {
    const Members& members = *stream.members;
    for (Rank rank = 0; rank < members.size(); ++rank) {
        if (rank != members.own_rank())
            abort(members.peer_of(rank), stream.key, sequence, outcome, cause);
    }
}

void Workspace::discard(const Endpoint& endpoint, Bytes offer, std::uint64_t chunks_taken) {
    const auto terms = take<Offer>(offer);
    if (!terms || (terms->flags & Offer::tagged) == 0 || terms->chunk_bytes == 0 ||
        endpoint.failed())
        return;
    const auto bin = std::make_shared<Pages>(terms->chunk_bytes);
    for (std::uint64_t chunk = chunks_taken; chunk < terms->chunks(); ++chunk)
        network.oob().receive_tagged(endpoint.peer(), terms->tag, bin->data(), terms->chunk_bytes,
                                     bin);
}

}  // namespace qpchain

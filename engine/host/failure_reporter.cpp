#include "engine/host/failure_reporter.hpp"

namespace qpchain {
namespace {

std::string describe_rank(Rank rank, PeerId peer, const PeerLocation& location) {
    return cat("rank ", rank, " (world rank ", peer, ", ", location.describe(), ")");
}

}  // namespace

std::string FailureReporter::describe_peer(const Stream& stream, const Endpoint& endpoint) {
    return describe_rank(stream.members->rank_of(endpoint.peer()), endpoint.peer(),
                         endpoint.location());
}

std::string FailureReporter::describe_self(const Stream& stream) const {
    return describe_rank(stream.members->own_rank(), network_.self(), network_.own_location());
}

std::string FailureReporter::describe_mismatch(const Stream& stream, const Endpoint& endpoint,
                                               std::string_view ours,
                                               std::string_view theirs) const {
    // The lower rank comes first, so that the line is the same whichever end notices.
    std::pair first{describe_self(stream), ours};
    std::pair second{describe_peer(stream, endpoint), theirs};
    if (stream.members->rank_of(endpoint.peer()) < stream.members->own_rank())
        std::swap(first, second);
    constexpr std::string_view unit = " bytes";
    if (first.second.ends_with(unit) && second.second.ends_with(unit))
        second.second.remove_suffix(unit.size());
    return cat(first.first, ' ', first.second, ", ", second.first, ' ', second.second);
}

std::string FailureReporter::describe_mismatch(const Stream& stream, const Endpoint& endpoint,
                                               const Envelope& ours, const Envelope& theirs) const {
    const auto describe = [&](const Envelope& envelope) -> std::string {
        const Signature signature = envelope.signature;
        if (signature.collective >= collective_count) return "calls an unknown collective";
        if (ours.signature.collective != theirs.signature.collective)
            return "calls " + name_of(static_cast<Collective>(signature.collective), stream.form);
        if (ours.signature.bytes != theirs.signature.bytes)
            return cat("has ", std::uint64_t{signature.bytes}, " bytes");
        if (ours.root != theirs.root) return cat("has root ", envelope.root);
        return cat("has ", name_of(static_cast<Operation>(signature.operation)));
    };
    return describe_mismatch(stream, endpoint, describe(ours), describe(theirs));
}

std::string FailureReporter::describe_stall(const Stream& stream, Collective collective,
                                            std::uint32_t sequence) const {
    return cat("stall in ", name_of(collective, stream.form), " #", Stream::call_number(sequence),
               " on ", stream.members->name(), ": ", describe_self(stream), " waits for ");
}

void FailureReporter::print(const Stream& stream, Collective collective, Outcome outcome,
                            std::string_view cause) {
    constexpr std::size_t most_remembered = 256;
    // A bad parameter gets one message for the whole job, from the runtime.
    if (!network_.misconfiguration().empty()) return;
    const std::string line =
        cat(outcome == Outcome::mismatch ? "mismatch" : "error", " in ",
            name_of(collective, stream.form), " on ", stream.members->name(), ": ", cause);
    if (printed_.size() == most_remembered) printed_.clear();
    // One broken endpoint can fail thousands of calls of many kinds.
    const bool is_lost = outcome == Outcome::endpoint_failed || outcome == Outcome::peer_aborted;
    if (printed_.emplace(is_lost ? cause : line).second) runtime_.print(line);
}

void FailureReporter::send_abort(PeerId peer, std::uint64_t stream, std::uint32_t sequence,
                                 Outcome outcome, std::string_view cause, std::uint32_t writes) {
    // A bad parameter stops the job, and a peer's error would be a second message about it.
    if (!network_.misconfiguration().empty()) return;
    const Envelope envelope{.stream = stream,
                            .kind = static_cast<std::uint32_t>(MessageKind::abort),
                            .length = writes,
                            .sequence = sequence};
    network_.oob().post(
        peer, Topic::abort,
        {bytes_of(envelope), bytes_of(outcome), bytes_of_text(cause.substr(0, 4 * KiB))});
}

void FailureReporter::send_abort_to_all(const Stream& stream, std::uint32_t sequence,
                                        Outcome outcome, std::string_view cause) {
    const Members& members = *stream.members;
    for (Rank rank = 0; rank < members.size(); ++rank) {
        if (rank != members.own_rank())
            send_abort(members.peer_of(rank), stream.key, sequence, outcome, cause);
    }
}

}  // namespace qpchain

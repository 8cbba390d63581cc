// How a call fails, and how it explains a stall.
//
// A failed call tells its peers, so that they fail too and do not hang. It ends only when no peer
// can still write to its buffers: each granted write has landed, or its sender has given up, or
// the link is gone. Nor may a peer still read them, and take what it finds for the call's data.
#include <algorithm>

#include "chain/engine/run.hpp"

namespace qpchain {
namespace {

std::string collective_named(std::uint64_t number, Form form) {
    return number < collective_count ? name_of(static_cast<Collective>(number), form)
                                     : "an unknown collective";
}

std::string_view operation_named(std::uint64_t number) {
    return number <= static_cast<std::uint64_t>(Operation::user)
               ? name_of(static_cast<Operation>(number))
               : "an unknown operation";
}

}  // namespace

bool Run::agrees(const Link& link, const Envelope& envelope) {
    const Signature ours = plan_->signature;
    const Signature theirs = envelope.signature;
    const auto root = static_cast<std::uint32_t>(plan_->traits.root);
    if (ours == theirs && envelope.root == root) return true;

    const Form form = plan_->stream->form;
    if (ours.collective != theirs.collective) {
        fail_mismatch(link, "calls " + collective_named(ours.collective, form),
                      "calls " + collective_named(theirs.collective, form));
    } else if (ours.bytes != theirs.bytes) {
        fail_mismatch(link, cat("has ", std::uint64_t{ours.bytes}, " bytes"),
                      cat("has ", std::uint64_t{theirs.bytes}, " bytes"));
    } else if (envelope.root != root) {
        fail_mismatch(link, cat("has root ", root), cat("has root ", envelope.root));
    } else {
        fail_mismatch(link, cat("has ", operation_named(ours.operation)),
                      cat("has ", operation_named(theirs.operation)));
    }
    return false;
}

void Run::fail_mismatch(const Link& link, std::string_view ours, std::string_view theirs) {
    const Members& members = *plan_->stream->members;
    // The lower rank comes first, so that the line is the same whichever end notices.
    std::pair first{workspace_.describe_self(members), ours};
    std::pair second{Workspace::describe_peer(members, link), theirs};
    if (members.rank_of(link.peer()) < members.own_rank()) std::swap(first, second);
    constexpr std::string_view unit = " bytes";
    if (first.second.ends_with(unit) && second.second.ends_with(unit))
        second.second.remove_suffix(unit.size());
    fail(Outcome::mismatch,
         cat(first.first, ' ', first.second, ", ", second.first, ' ', second.second));
}

void Run::hear_give_up(const Link& link, std::uint32_t writes, Bytes cause) {
    if (const std::size_t peer = plan_->index_of(link.peer());
        peer < writes_.size() && !writes_[peer].promised) {
        writes_[peer].promised = writes;
    }
    const auto outcome = take<Outcome>(cause);
    // The rank that found a mismatch has printed it.
    if (outcome == Outcome::mismatch || outcome == Outcome::bad_arguments)
        return fail_in_silence(Outcome::mismatch, text_of(cause));
    if (outcome_ != Outcome::success) return;
    workspace_.report(
        *plan_->stream, plan_->traits.collective, Outcome::peer_gave_up,
        cat(Workspace::describe_peer(*plan_->stream->members, link), " gave up: ", text_of(cause)));
    fail_in_silence(Outcome::peer_gave_up, text_of(cause));
}

void Run::fail_in_silence(Outcome outcome, std::string_view cause) noexcept {
    if (outcome_ != Outcome::success || ended_) return;
    outcome_ = outcome;
    plan_->stream->note_failure(sequence_);
    if (job_state_ == JobState::wanted) job_state_ = JobState::none;
    try {
        cause_ = cause;
    } catch (const std::bad_alloc&) {
        cause_.clear();
    }
}

void Run::fail(Outcome outcome, std::string_view cause) noexcept {
    if (outcome_ != Outcome::success || ended_) return;
    fail_in_silence(outcome, cause);
    found_here_ = true;
    try {
        workspace_.report(*plan_->stream, plan_->traits.collective, outcome, cause);
    } catch (const std::bad_alloc&) {
        workspace_.host.print("error in a collective: out of memory");
    }
}

bool Run::still_exposed(TaskId id) const {
    const Task& task = task_of(id);
    const Rendezvous* rendezvous = states_[id].rendezvous.get();
    if (rendezvous == nullptr || (task.kind != TaskKind::wait && task.kind != TaskKind::send))
        return false;
    if (link_of(task).failed()) return false;
    const Writes& writes = writes_[task.peer];
    if (task.kind == TaskKind::send) {
        const Phase phase = states_[id].phase;
        return (phase == Phase::offered || phase == Phase::attached) &&
               (rendezvous->offer.flags & Offer::readable) != 0 && !writes.promised;
    }
    // The notice travels apart from the writes, and may overtake them.
    if (rendezvous->landed < rendezvous->flights.size())
        return !writes.promised || writes.landed < *writes.promised;
    return rendezvous->awaits_writer && !writes.promised;
}

Activity Run::wind_up() {
    if (job_state_ == JobState::running) return Activity::asleep;
    const auto task_count = static_cast<TaskId>(plan_->chain.tasks.size());
    if (!peers_told_) {
        // The device must be done with the source.
        for (TaskId id = 0; id < task_count; ++id) {
            const Task& task = task_of(id);
            TaskState& state = states_[id];
            if (task.kind != TaskKind::send || state.phase != Phase::written ||
                link_of(task).failed())
                continue;
            const QueuePair& writes = link_of(task).channel(Role::large_buffer).queue_pair();
            if (state.retirement.update(writes, state.moved) < state.moved)
                return Activity::polling;
        }
        peers_told_ = true;
        for (std::size_t peer = 0; peer < writes_.size(); ++peer) {
            const Link& link = *plan_->lanes[peer]->link;
            if (link.failed()) continue;
            workspace_.give_up(link.peer(), plan_->stream->key, sequence_, outcome_, cause_,
                               writes_[peer].posted);
        }
        if (found_here_ && outcome_ == Outcome::mismatch)
            workspace_.give_up_to_all(*plan_->stream, sequence_, outcome_, cause_);
    }
    bool settled = true;
    for (TaskId id = 0; id < task_count; ++id) settled = settle_chunks(id) && settled;
    if (!settled) return Activity::polling;
    for (TaskId id = 0; id < task_count; ++id) {
        if (still_exposed(id)) return Activity::asleep;
    }
    end();
    return Activity::worked;
}

void Run::abandon() noexcept {
    fail(Outcome::out_of_memory, "out of memory");
    if (ended_ || job_state_ == JobState::running) return;
    // The host may still hold receives, so the call need not end here.
    peers_told_ = true;
    try {
        wind_up();
    } catch (const std::exception&) {
        end();
    }
}

void Run::end() {
    ended_ = true;
    if (outcome_ == Outcome::success) return;
    for (TaskId id = 0; id < plan_->chain.tasks.size(); ++id) {
        const Rendezvous* rendezvous = states_[id].rendezvous.get();
        if (rendezvous == nullptr) continue;
        for (std::size_t i = rendezvous->landed; i < rendezvous->flights.size(); ++i) {
            workspace_.grants.remove(rendezvous->flights[i].token);
        }
    }
}

std::string Run::describe_stall() const {
    const Stream& stream = *plan_->stream;
    const std::string lead = cat("stall in ", name_of(plan_->traits.collective, stream.form), " #",
                                 Stream::call_number(sequence_), " on ", stream.members->name(),
                                 ": ", workspace_.describe_self(*stream.members), " waits for ");
    // The earliest unfinished message is the one that holds the others up.
    for (TaskId id = 0; id < plan_->chain.tasks.size() && job_state_ == JobState::none; ++id) {
        const Task& task = task_of(id);
        const TaskState& state = states_[id];
        if (state.phase == Phase::finished || task.kind == TaskKind::copy ||
            task.kind == TaskKind::reduce)
            continue;
        const Link& link = link_of(task);
        Role role = task.bytes == 0 ? Role::barrier : Role::regular;
        if (state.phase > Phase::eager && task.bytes > link.channel(Role::regular).eager_bytes())
            role = Role::large_buffer;
        const Channel& channel = link.channel(role);
        return cat(lead, Workspace::describe_peer(*stream.members, link), " (role ",
                   workspace_.network.table()[role].name, ", transport ",
                   channel.is_open() ? channel.fabric().source().name : "not connected",
                   ", credits ", channel.credits(), ")");
    }
    return lead + "an MPI call in which to apply a user-defined operation";
}

}  // namespace qpchain

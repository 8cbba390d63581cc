// How a call fails, and how it explains a stall.
//
// A failed call tells its peers, so that they fail too and do not hang. It ends only when no peer
// can still write to its buffers: each granted write has landed, or its sender has given up, or
// the link is gone.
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

std::string describe_call(const Stream& stream, Collective collective) {
    return cat(name_of(collective, stream.form), " on ", stream.members->name());
}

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

void Run::hear_give_up(const Link& link, Bytes cause) {
    peers_given_up_.push_back(link.peer());
    const auto outcome = take<Outcome>(cause);
    // A mismatch is the same error at both ends, and reads the same.
    if (outcome == Outcome::mismatch) return fail(Outcome::mismatch, text_of(cause));
    fail(Outcome::peer_gave_up, cat(Workspace::describe_peer(*plan_->stream->members, link),
                                    " gave up: ", text_of(cause)));
}

void Run::fail(Outcome outcome, std::string_view cause) noexcept {
    if (outcome_ != Outcome::success || ended_) return;
    outcome_ = outcome;
    plan_->stream->has_failed = true;
    if (job_state_ == JobState::wanted) job_state_ = JobState::none;
    try {
        cause_ = cause;
        // One broken link can fail thousands of outstanding calls.
        if (outcome != Outcome::mismatch && workspace_.last_printed_cause == cause) return;
        workspace_.last_printed_cause = cause;
        // A bad parameter gets one message for the whole job, from the host.
        if (!workspace_.network.misconfiguration().empty()) return;
        workspace_.host.print(cat(outcome == Outcome::mismatch ? "mismatch" : "error", " in ",
                                  describe_call(*plan_->stream, plan_->traits.collective), ": ",
                                  cause));
    } catch (const std::bad_alloc&) {
        workspace_.host.print("error in a collective: out of memory");
    }
}

bool Run::still_exposed(TaskId id) const {
    const Task& task = task_of(id);
    const Rendezvous* rendezvous = states_[id].rendezvous.get();
    if (task.kind != TaskKind::wait || rendezvous == nullptr) return false;
    const Link& link = link_of(task);
    return (rendezvous->awaits_writer || rendezvous->landed < rendezvous->flights.size()) &&
           !link.failed() &&
           std::find(peers_given_up_.begin(), peers_given_up_.end(), link.peer()) ==
               peers_given_up_.end();
}

Activity Run::wind_up() {
    if (job_state_ == JobState::running) return Activity::asleep;
    const auto task_count = static_cast<TaskId>(plan_->chain.tasks.size());
    if (!peers_told_) {
        // Giving up promises that nothing more of this call will land at the peer.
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
        for (const Lane* lane : plan_->lanes) {
            if (!lane->link->failed() && !lane->link->carries_control()) return Activity::polling;
        }
        peers_told_ = true;
        // A bad parameter stops the job, and a peer's error would be a second message about it.
        if (workspace_.network.misconfiguration().empty()) {
            for (const Lane* lane : plan_->lanes)
                queue_give_up(*lane->link, plan_->stream->key, sequence_, outcome_, cause_);
        }
    }
    for (TaskId id = 0; id < task_count; ++id) {
        if (still_exposed(id)) return Activity::asleep;
    }
    end();
    return Activity::worked;
}

void Run::abandon() noexcept {
    fail(Outcome::out_of_memory, "out of memory");
    if (!ended_ && job_state_ != JobState::running) end();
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

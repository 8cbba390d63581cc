#include "engine/nic/nic_stream.hpp"

namespace qpchain {

NicStream::NicStream(NicState& state, std::shared_ptr<Stream> stream)
    : state_(state), stream_(std::move(stream)) {
    stream_->observer = this;
    posted_.reserve(WorkProgram::window);
}

NicStream::~NicStream() {
    // Destroying a queue delivers the completions of others.
    is_ready_ = true;
    queues_.reset();
    agreement_.reset();
    std::erase(state_.ready, this);
    stream_->observer = nullptr;
}

void NicStream::make_ready() noexcept {
    if (!std::exchange(is_ready_, true)) state_.ready.push_back(this);
}

void NicStream::propose(Agreement::Proposal proposal) {
    std::shared_ptr<const NicPlan> plan = proposal.plan;
    agreement_ = std::make_unique<Agreement>(state_.host, *stream_, std::move(proposal),
                                             static_cast<OffloadObserver&>(*this));
    agreed_plan_ = std::move(plan);
    has_proposed_ = true;
    ++state_.agreements;
    make_ready();
}

void NicStream::start(NicPlan& plan, const Operands& operands, Completion& completion) {
    auto shared = std::static_pointer_cast<NicPlan>(plan.shared_from_this());
    waiting_.reserve(waiting_.size() + 1);
    const Collective collective = plan.traits.collective;
    if (!has_proposed_ && plan.needs_addresses) {
        // Its peers may still be about to post the call that this rank has refused.
        const bool has_refused = must_tell_of_drop_ || !refusals_.empty();
        propose({.collective = collective,
                 .plan = collective == Collective::barrier ? shared : nullptr,
                 .objection = has_refused ? "an earlier call had bad arguments" : ""});
    }
    waiting_.push({std::move(shared), operands, FloatModes::current(), &completion});
    ++state_.waiting_calls;
    make_ready();
}

void NicStream::refuse(Collective collective, Outcome outcome, std::string cause) {
    waiting_.reserve(waiting_.size() + 1);
    refusals_.reserve(refusals_.size() + 1);

    refusals_.push({collective, outcome, std::move(cause)});
    waiting_.push({});
    ++state_.waiting_calls;
    make_ready();
}

bool NicStream::advance(Caller caller) {
    is_ready_ = false;
    bool worked = false;
    if (agreement_) {
        // It is polled until it ends, since its completions come without the lock.
        make_ready();
        if (caller == Caller::application) worked = agreement_->advance();
        if (agreement_->has_ended()) settle();
    }
    if (queues_) check_peers();
    while (finish_oldest() || launch_next(caller)) worked = true;
    return worked;
}

void NicStream::settle() {
    const std::unique_ptr<Agreement> agreement = std::move(agreement_);
    --state_.agreements;
    const Members& members = agreement->members();
    Network& network = host_state().network;
    std::unique_ptr<QueueSet> queues = agreement->take_queues();
    if (queues) {
        for (const QueueSet::Link& link : queues->links()) {
            endpoints_.push_back(&network.endpoint_to(members.peer_of(link.peer)));
            host_state().counters.gated_peers.insert(endpoints_.back()->peer());
        }
    }
    if (members.own_rank() == 0) {
        network.trace(cat(name_of(agreement->collective(), stream_->form), " on ", members.name(),
                          queues ? cat(" runs on the NIC, by ", name_of(queues->mechanism()))
                                 : " runs on the host: " + agreement->reason()));
    }
    if (dropped_for_) return;
    if (agreement->has_failed() || (queues && must_tell_of_drop_)) {
        const Outcome outcome = agreement->has_failed() ? Outcome::peer_aborted : Outcome::mismatch;
        dropped_for_ = outcome;
        return tell_all(members,
                        {.stream = key(),
                         .kind = Notice::Kind::dropped,
                         .outcome = static_cast<std::uint64_t>(outcome)},
                        agreement->reason());
    }
    queues_ = std::move(queues);
    if (is_closed_) tell_peers_of_close();
}

const WorkProgram* NicStream::program_of(const Call& call) const {
    if (!queues_) return nullptr;
    const std::optional<WorkProgram>& program = call.plan->programs[queues_->mechanism()].program;
    return program ? &*program : nullptr;
}

// A rank that has refused the call, or makes a longer one, has not joined the agreement.
bool NicStream::is_next_call_doomed() const {
    const auto messages = stream_->unexpected.find(stream_->next_sequence);
    return messages != stream_->unexpected.end() &&
           std::ranges::any_of(messages->second, [this](const UnexpectedMessage& message) {
               return message.envelope.message_kind() == MessageKind::abort ||
                      !waiting_.front().plan->is_same_call(message.envelope);
           });
}

void NicStream::refuse_next(const Refusal& refusal) {
    must_tell_of_drop_ = true;
    drop_queues(refusal.outcome, refusal.cause);
    state_.host.refuse(*stream_, refusal.collective, refusal.outcome, refusal.cause);
}

bool NicStream::launch_next(Caller caller) {
    if (waiting_.empty()) return false;
    const Call& next = waiting_.front();
    const bool is_persistent = stream_->form == Form::persistent;
    if (next.plan && is_agreeing() && (next.plan->needs_addresses || is_persistent) &&
        !is_next_call_doomed())
        return false;
    if (!next.plan && has_posted_calls()) return false;
    const bool is_stale = queues_ && queues_->has_stale_buffer();
    const bool is_for_nic = next.plan && program_of(next) != nullptr && !is_stale;
    if (is_for_nic && posted_.size() == queues_->window()) return false;
    if (!is_for_nic && caller != Caller::application) {
        make_ready();
        return false;
    }
    if (is_for_nic) {
        post(next);
    } else if (!next.plan) {
        refuse_next(refusals_.front());
        refusals_.pop();
    } else if (is_stale || (is_persistent && dropped_for_)) {
        const Outcome outcome = is_stale ? Outcome::bad_arguments : *dropped_for_;
        refuse_next(
            {next.plan->traits.collective, outcome,
             is_stale ? "has unmapped pages of a buffer that the request keeps pinned for the NIC"
                      : "starts a request that has failed on the NIC before"});
        state_.ended.push({next.completion, outcome});
    } else {
        run_on_host(next);
    }
    waiting_.pop();
    --state_.waiting_calls;
    if (is_for_nic) {
        // Last, because messages that have come for the call may fail it.
        state_.host.skip_call(*stream_);
        if (std::exchange(stream_->fails_next_call, false)) drop_queues(Outcome::mismatch, {});
        if (queues_) check_peers();
    }
    return true;
}

void NicStream::run_on_host(const Call& call) {
    const FloatModes::Scope modes(call.modes);
    HostPlan& plan = *call.plan->on_host;
    if (state_.host.try_inline(plan, call.operands, 0)) {
        state_.ended.push({call.completion, Outcome::success});
    } else {
        state_.host.start(plan, call.operands, *call.completion);
    }
    call.plan->programs.count_call(std::nullopt);
}

void NicStream::post(Call call) {
    const WorkProgram& program = *program_of(call);
    call.sequence = stream_->next_sequence;
    call.number = calls_posted_++;
    run_tasks(call, program.before);
    queues_->post(call.number, program, call.plan->envelope(MessageKind::eager, call.sequence));
    call.plan->programs.count_call(program.mechanism);
    Traffic& traffic = host_state().counters.gated;
    for (const ChainPeer& peer : program.chain.peers) {
        traffic.messages += peer.sends.size();
        for (const TaskId id : peer.sends) traffic.bytes += program.chain.tasks[id].bytes;
    }
    if (posted_.empty()) watch_ = {};
    posted_.push(std::move(call));
    ++state_.posted_calls;
}

void NicStream::run_tasks(const Call& call, const std::vector<TaskId>& tasks) const {
    if (tasks.empty()) return;
    const FloatModes::Scope modes(call.modes);
    const Addresses buffers(call.operands, queues_->scratch_of(call.number));
    const CallTraits& traits = call.plan->traits;
    const Chain& chain = program_of(call)->chain;
    for (const TaskId id : tasks) {
        const Task& task = chain.tasks[id];
        if (task.kind == TaskKind::copy) {
            std::memcpy(buffers.at(task.target), buffers.at(task.source), task.bytes);
        } else {
            traits.kernel(buffers.at(task.target), buffers.at(task.source),
                          buffers.at(task.operand), task.bytes / traits.element_bytes);
        }
    }
}

bool NicStream::finish_oldest() {
    if (posted_.empty()) return false;
    const Call& call = posted_.front();
    const WorkProgram& program = *program_of(call);
    for (const ChainPeer& peer : program.chain.peers) {
        if (!queues_->is_done(call.number, queues_->link_to(peer.rank))) return false;
    }
    if (!headers_match(call)) return true;
    run_tasks(call, program.after);
    end_oldest(Outcome::success);
    watch_ = {};
    return true;
}

void NicStream::end_oldest(Outcome outcome) noexcept {
    if (outcome != Outcome::success) stream_->note_failure(posted_.front().sequence);
    state_.ended.push({posted_.front().completion, outcome});
    posted_.pop();
    --state_.posted_calls;
}

const Endpoint& NicStream::endpoint_of(Rank rank) const {
    return *endpoints_[static_cast<std::size_t>(&queues_->link_to(rank) - queues_->links().data())];
}

// If not, it fails the stream.
bool NicStream::headers_match(const Call& call) {
    for (const ChainPeer& peer : program_of(call)->chain.peers) {
        if (peer.waits.empty()) continue;
        const std::optional<Envelope> header = queues_->header_from(peer.rank, call.number);
        if (!header) break;
        if (header->sequence == call.sequence && call.plan->is_same_call(*header)) continue;
        fail_for_mismatch(call, endpoint_of(peer.rank), *header);
        return false;
    }
    return true;
}

// A queue that fails with no call on it fails the next call that uses it.
void NicStream::check_peers(std::optional<std::int64_t> now_ms) {
    constexpr std::int64_t ms_for_notice = 200;
    for (std::size_t index = 0; index < posted_.size(); ++index) {
        const Call& call = posted_[index];
        for (const ChainPeer& peer : program_of(call)->chain.peers) {
            const QueueSet::Link& link = queues_->link_to(peer.rank);
            if (queues_->is_done(call.number, link)) continue;
            const Endpoint& endpoint = endpoint_of(peer.rank);
            const auto closed = closed_peers_.find(endpoint.peer());
            std::string cause = endpoint.failure();
            if (closed != closed_peers_.end() && closed->second <= call.number) {
                cause = cat("it has freed the ",
                            stream_->form == Form::persistent ? "request" : "communicator");
            } else if (!link.queue->failure().empty()) {
                if (!watch_.broken_since_ms) watch_.broken_since_ms = now_ms;
                if (!now_ms || *now_ms - *watch_.broken_since_ms < ms_for_notice) continue;
                cause = link.queue->failure() + ", on a gated queue pair";
            } else if (!endpoint.failed()) {
                continue;
            }
            return fail(Outcome::endpoint_failed,
                        cat(host_state().reporter.describe_self(*stream_), " lost ",
                            FailureReporter::describe_peer(*stream_, endpoint), ": ", cause));
        }
    }
}

// A waiting queue has no timeout, and checks no header.
void NicStream::check_for_stall(std::int64_t now_ms) {
    check_peers(now_ms);
    if (posted_.empty()) return;
    if (!watch_.quiet_since_ms) watch_.quiet_since_ms = now_ms;
    const std::int64_t quiet_ms = now_ms - *watch_.quiet_since_ms;
    const EngineOptions& options = host_state().options;
    const bool probes = quiet_ms >= options.probe_ms && !std::exchange(watch_.has_probed, true);
    const Call& call = posted_.front();
    const ChainPeer* awaited = nullptr;
    for (const ChainPeer& peer : program_of(call)->chain.peers) {
        if (queues_->is_done(call.number, queues_->link_to(peer.rank))) continue;
        // A queue that only sends may be waiting for what another receives.
        if (awaited == nullptr || (awaited->waits.empty() && !peer.waits.empty())) awaited = &peer;
        if (!probes) continue;
        host_state().network.oob().post(
            endpoint_of(peer.rank).peer(), Topic::abort,
            {bytes_of(call.plan->envelope(MessageKind::probe, call.sequence))});
    }
    const std::int64_t limit_ms = std::int64_t{options.stall_seconds} * 1000;
    if (awaited == nullptr || limit_ms == 0 || quiet_ms < limit_ms ||
        std::exchange(watch_.has_reported, true))
        return;
    host_state().runtime.print(cat(
        host_state().reporter.describe_stall(*stream_, call.plan->traits.collective, call.sequence),
        FailureReporter::describe_peer(*stream_, endpoint_of(awaited->rank)),
        " (role gated, mechanism ", name_of(queues_->mechanism()), ")"));
}

bool NicStream::on_message(const Endpoint& endpoint, const Message& message) {
    const Envelope& envelope = message.envelope;
    for (std::size_t index = 0; index < posted_.size(); ++index) {
        const Call& call = posted_[index];
        if (call.sequence != envelope.sequence) continue;
        if (message.kind() == MessageKind::abort) {
            Bytes cause = message.payload;
            const Outcome theirs = take<Outcome>(cause).value_or(Outcome::peer_aborted);
            fail_for_peer(endpoint, theirs, text_of(cause), nullptr);
        } else if (message.kind() != MessageKind::probe || !call.plan->is_same_call(envelope)) {
            fail_for_mismatch(call, endpoint, envelope);
        }
        return true;
    }
    return false;
}

void NicStream::on_notice(const Endpoint& endpoint, Bytes notice) {
    const auto head = take<Notice>(notice);
    if (!head || head->outcome > static_cast<std::uint64_t>(Outcome::out_of_memory) ||
        (head->kind != Notice::Kind::closed && head->calls > WorkProgram::window))
        throw Error("malformed notice");
    make_ready();
    if (head->kind == Notice::Kind::closed) {
        closed_peers_[endpoint.peer()] = head->calls;
        return;
    }
    const auto theirs = static_cast<Outcome>(head->outcome);
    dropped_for_ = theirs == Outcome::mismatch ? theirs : Outcome::peer_aborted;
    fail_for_peer(endpoint, theirs, text_of(notice), &*head);
}

void NicStream::fail(Outcome outcome, const std::string& cause) {
    host_state().reporter.print(*stream_, posted_.front().plan->traits.collective, outcome, cause);
    drop_queues(outcome, cause);
}

void NicStream::fail_for_mismatch(const Call& call, const Endpoint& endpoint,
                                  const Envelope& theirs) {
    const FailureReporter& reporter = host_state().reporter;
    const bool is_same = call.plan->is_same_call(theirs) || theirs.sequence != call.sequence;
    fail(Outcome::mismatch,
         is_same ? reporter.describe_mismatch(
                       *stream_, endpoint,
                       cat("runs call #", Stream::call_number(call.sequence), " on the NIC"),
                       "does not")
                 : reporter.describe_mismatch(*stream_, endpoint,
                                              call.plan->envelope(MessageKind::probe, 0), theirs));
}

void NicStream::fail_for_peer(const Endpoint& endpoint, Outcome theirs, std::string_view cause,
                              const Notice* notice) {
    // The rank that found a mismatch has printed it.
    if (theirs == Outcome::mismatch || theirs == Outcome::bad_arguments)
        return drop_queues(Outcome::mismatch, cause, notice);
    if (!posted_.empty()) {
        host_state().reporter.print(
            *stream_, posted_.front().plan->traits.collective, Outcome::peer_aborted,
            cat(FailureReporter::describe_peer(*stream_, endpoint), " aborted: ", cause));
    }
    drop_queues(Outcome::peer_aborted, cause, notice);
}

// Ranks that hear of the drop before they post a call run that on the host. So each call that fails
// here is aborted everywhere, unless the notice says that it has been.
void NicStream::drop_queues(Outcome outcome, std::string_view cause, const Notice* heard) {
    if (!queues_) return;
    queues_.reset();
    dropped_for_ = outcome;
    make_ready();
    if (is_closed_) return;
    std::array<std::uint32_t, WorkProgram::window> failed{};
    const std::size_t count = posted_.size();
    for (std::size_t index = 0; index < count; ++index) {
        failed[index] = posted_.front().sequence;
        end_oldest(outcome);
    }
    if (heard == nullptr) {
        tell_all(*stream_->members,
                 {stream_->key, Notice::Kind::dropped, count, failed,
                  static_cast<std::uint64_t>(outcome)},
                 cause);
    }
    for (const std::uint32_t sequence : std::span(failed).first(count)) {
        if (heard == nullptr || !heard->lists(sequence))
            host_state().reporter.send_abort_to_all(*stream_, sequence, outcome, cause);
    }
}

void NicStream::tell_all(const Members& members, const Notice& notice,
                         std::string_view cause) const {
    for (Rank rank = 0; rank < members.size(); ++rank) {
        if (rank == members.own_rank()) continue;
        host_state().network.oob().post(
            members.peer_of(rank), Topic::offload,
            {bytes_of(notice), bytes_of_text(cause.substr(0, 4 * KiB))});
    }
}

// The peers learn of it from their endpoints, which all fail.
void NicStream::abort() noexcept {
    queues_.reset();
    dropped_for_ = Outcome::out_of_memory;
    while (!posted_.empty()) end_oldest(Outcome::out_of_memory);
    drop_waiting_calls();
    make_ready();
}

void NicStream::drop_waiting_calls() noexcept {
    for (; !waiting_.empty(); waiting_.pop(), --state_.waiting_calls) {
        if (Completion* completion = waiting_.front().completion)
            state_.ended.push({completion, Outcome::out_of_memory});
    }
    refusals_.clear();
}

void NicStream::close() noexcept {
    is_closed_ = true;
    stream_->observer = nullptr;
    // Only refusals can be left: a request keeps its communicator.
    drop_waiting_calls();
    make_ready();
    try {
        tell_peers_of_close();
    } catch (const std::bad_alloc&) {
        queues_.reset();
    }
}

void NicStream::tell_peers_of_close() {
    if (!queues_) return;
    queues_->release_buffers();
    const Notice notice{.stream = stream_->key, .calls = calls_posted_};
    for (const Endpoint* endpoint : endpoints_)
        host_state().network.oob().post(endpoint->peer(), Topic::offload, {bytes_of(notice)});
}

bool NicStream::is_gone() const {
    return is_closed_ && !agreement_ &&
           (!queues_ || std::ranges::all_of(endpoints_, [this](const Endpoint* endpoint) {
               return endpoint->failed() || closed_peers_.contains(endpoint->peer());
           }));
}

}  // namespace qpchain

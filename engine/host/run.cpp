#include "engine/host/run.hpp"

#include "engine/host/bundle_task.hpp"
#include "engine/host/local_task.hpp"
#include "engine/host/protocols/board.hpp"
#include "engine/host/protocols/eager.hpp"
#include "engine/host/protocols/rendezvous.hpp"
#include "engine/host/protocols/signal.hpp"

namespace qpchain {

void Run::begin(HostPlan& plan, const Operands& operands, const FloatModes& modes,
                Position position, Pages& scratch, Completion& completion) {
    Stream& stream = *plan.stream;
    if (position.task > 0 || position.begun) std::swap(scratch_, scratch);
    scratch_.reserve(plan.chain.scratch_bytes);
    handlers_.resize(plan.chain.tasks.size());
    stream.runs.reserve(stream.runs.size() + 1);
    if (plan.has_bundles) own_tasks_ = plan.chain.tasks;
    call_.tasks = plan.has_bundles ? own_tasks_ : plan.chain.tasks;
    call_.posts.assign(plan.posts.size(), CallState::PostState::unmade);
    for (call_.next_post = 0;
         call_.next_post < plan.posts.size() && plan.posts[call_.next_post].first < position.task;)
        call_.posts[call_.next_post++] = CallState::PostState::made;
    oldest_long_send_ = next_long_send_ = 0;
    call_.plan = std::static_pointer_cast<HostPlan>(plan.shared_from_this());
    call_.peers.assign(plan.flows.size(), {});
    call_.buffers.bind(plan, operands, scratch_.data());
    call_.sequence = stream.next_sequence;
    call_.number = stream.calls;
    call_.blocked_thread = stream.blocked_thread();
    call_.serial = call_.state.call_serial;
    call_.float_modes = modes;
    completion_ = &completion;
    status_ = {};
    outcome_ = Outcome::success;

    TaskGraph::begin(plan.chain, plan.is_traced);
    for (TaskId id = 0; id < position.task; ++id) finish(id);
    if (position.begun) {
        const TaskContext context(call_, position.task);
        Recycler& memory = call_.state.memory;
        handlers_[position.task] = context.task().bytes == 0
                                       ? HandlerPointer(memory.make<SignalProtocol>(context, true))
                                       : memory.make<EagerProtocol>(context, position.bytes);
        set_done(position.task, position.bytes);
    }

    stream.runs.push(this);
    stream.advance();
    for (std::uint32_t peer = 0; peer < plan.flows.size(); ++peer) {
        if (plan.flows[peer] != nullptr) await_peer(peer);
    }
    if (std::exchange(stream.fails_next_call, false)) fail_in_silence(Outcome::mismatch, {});
}

void Run::clear() {
    for (TaskId id = 0; id < times().size() && outcome_ == Outcome::success; ++id) {
        const Task& task = call_.tasks[id];
        const auto [began, ended] = times()[id];
        const PeerId peer = has_peer(task) ? plan().process_of(task.peer) : 0;
        call_.state.tracer->on_task(task, peer, began != 0 ? began : ended, ended);
    }
    handlers_.clear();
    call_.buffers.release_registrations();
    call_.plan.reset();
}

// False if the peer has no flow yet, and this thread cannot open one.
bool Run::await_peer(std::uint32_t peer) {
    if (call_.peers[peer].is_awaited) return true;
    ExecutorState& state = call_.state;
    if (plan().flows[peer] == nullptr && state.caller != Caller::application) {
        wait_in(state.awaiting_application);
        return false;
    }
    Endpoint& endpoint = call_.plan->open_flow(peer, state).peer->endpoint;
    endpoint.add_waiter();
    call_.peers[peer].is_awaited = true;
    if (endpoint.failed()) fail_for(endpoint);
    return true;
}

// A connection takes far longer than a call, so a pair that meets only a few times does without.
void Run::contact_peers() {
    ExecutorState& state = call_.state;
    const std::uint32_t early_calls =
        state.network.allows_early() && plan().stream->form == Form::blocking
            ? state.options.early_calls
            : 0;
    for (std::size_t index = 0; index < plan().flows.size(); ++index) {
        if (plan().flows[index] == nullptr) continue;
        Peer& peer = *plan().flows[index]->peer;
        if (peer.endpoint.channel(Role::regular).is_open()) continue;
        const bool may_go_early =
            !peer.endpoint.same_node() && peer.unconnected_calls++ < early_calls;
        if (!may_go_early || peer.unconnected_calls > early_calls / 2)
            peer.endpoint.connect(Role::regular);
        call_.peers[index].may_go_early = may_go_early;
        if (may_go_early && !std::exchange(status_.is_early, true)) ++state.early_runs;
    }
    if (outcome_ == Outcome::success) announce_long_sends();
}

// Sends that will not be eager get their RTS now, a few dozen ahead of the data.
void Run::announce_long_sends() {
    constexpr std::size_t most_ahead = 64;
    const std::vector<TaskId>& sends = plan().long_sends;
    while (oldest_long_send_ < sends.size() && is_finished(sends[oldest_long_send_]))
        ++oldest_long_send_;
    for (; next_long_send_ < std::min(sends.size(), oldest_long_send_ + most_ahead);
         ++next_long_send_) {
        const TaskId id = sends[next_long_send_];
        const TaskContext context(call_, id);
        const Channel& regular = context.channel(Role::regular);
        if (handlers_[id] || is_finished(id) || !regular.is_open()) continue;
        const std::uint64_t bytes = context.task().bytes;
        std::uint64_t& eager_bytes = context.peer_status().eager_bytes;
        if (bytes <= regular.eager_bytes() &&
            eager_bytes < call_.state.flow_control.room_in(context.flow())) {
            eager_bytes += bytes + FlowControl::overhead;
        } else if (context.endpoint().connect(Role::large_buffer)) {
            auto rendezvous = call_.state.memory.make<Rendezvous>(context);
            rendezvous->announce();
            handlers_[id] = std::move(rendezvous);
        }
    }
}

void Run::wake_board_tasks() {
    for (TaskId id = 0; plan().uses_board && id < call_.tasks.size(); ++id) {
        if (call_.tasks[id].label != 0) wake(id);
    }
}

// Null if the task has to wait. A wait on queue pairs gets its handler with its first message.
HandlerPointer Run::open(TaskContext& context) {
    Task& task = call_.tasks[context.id()];
    Recycler& memory = call_.state.memory;
    if (task.kind >= TaskKind::bundle) return memory.make<BundleTask>(context);
    if (!has_peer(task)) return memory.make<LocalTask>(context);
    if (task.is_bundle && is_outgoing(task))
        task.bytes = BundleTask::length_of(call_.buffers.address(task.source));
    const bool tries_board = plan().uses_board && task.label != 0;
    if (!is_outgoing(task)) return tries_board ? memory.make<BoardRead>(context) : HandlerPointer();
    if (tries_board) {
        const std::size_t post = plan().post_of(context.id());
        if (call_.posts[post] != CallState::PostState::by_queue_pairs)
            return plan().posts[post].first == context.id() ? memory.make<BoardPost>(context)
                                                            : HandlerPointer();
    }
    return await_peer(task.peer) && outcome_ == Outcome::success ? open_send(context) : nullptr;
}

HandlerPointer Run::open_send(TaskContext& context) {
    const Task& task = context.task();
    ExecutorState& state = call_.state;
    if (context.peer_status().may_go_early && !context.channel(Role::regular).is_open()) {
        context.endpoint().early();
        context.is_early = true;
    }
    if (task.kind == TaskKind::signal) return state.memory.make<SignalProtocol>(context, false);
    if (!context.connect(Role::regular)) return nullptr;
    // Decide only when something can be sent: the windows may have opened by then.
    const Channel& regular = context.channel(Role::regular);
    if (!regular.has_credit()) {
        context.await_room(Role::regular);
        return nullptr;
    }
    std::uint64_t& expected = context.peer_status().eager_bytes;
    expected -= std::min(expected, task.bytes + FlowControl::overhead);
    if (task.bytes > regular.eager_bytes() ||
        !state.flow_control.admits(context.flow(), task.bytes))
        return state.memory.make<Rendezvous>(context);
    FlowControl::charge(context.flow(), task.bytes);
    return state.memory.make<EagerProtocol>(context, std::uint64_t{0});
}

bool Run::advance(TaskId id) noexcept {
    TaskContext context(call_, id);
    HandlerPointer& handler = handlers_[id];
    try {
        try {
            const FloatModes::Scope modes(call_.float_modes);
            if (!handler) handler = open(context);
            if (!handler) return false;
            // A writer that has left the board can be reached, or found lost, only by queue pairs.
            if (const std::uint32_t peer = context.task().peer;
                handler->is_on_board() && !call_.state.board->reaches(plan().board_indexes[peer]) &&
                await_peer(peer)) {
                context.endpoint().connect(Role::regular);
            }
            const bool worked = handler->advance() || is_finished(id);
            if (is_finished(id) || handler->gives_way()) handler.reset();
            if (is_finished(id) && next_long_send_ < plan().long_sends.size())
                announce_long_sends();
            status_.has_moved = status_.has_moved || worked;
            return worked;
        } catch (const LengthMismatch& mismatch) {
            fail_for_length(endpoint_of(mismatch.rank), mismatch.ours, mismatch.theirs);
        } catch (const Error& error) {
            if (has_peer(context.task()) && call_.peers[context.task().peer].is_awaited) {
                context.endpoint().fail(error.what());
            } else {
                fail(Outcome::endpoint_failed, error.what());
            }
        }
    } catch (const PackFailure&) {
        fail_to_pack();
    } catch (const std::exception&) {
        call_.state.is_out_of_memory = true;
        fail(Outcome::out_of_memory, "out of memory");
    }
    return true;
}

Endpoint& Run::endpoint_of(Rank rank) const {
    return call_.state.network.endpoint_to(plan().stream->members->peer_of(rank));
}

void Run::fail_for_length(const Endpoint& endpoint, std::uint64_t ours, std::uint64_t theirs) {
    const bool expects = ours != 0;
    fail(Outcome::mismatch,
         call_.state.reporter.describe_mismatch(
             *plan().stream, endpoint, expects ? cat("has ", ours, " bytes") : "expects nothing",
             cat(expects ? "has " : "sends ", theirs, " bytes")));
}

// If so, it fails the call.
bool Run::has_other_signature(Endpoint& endpoint, const Envelope& envelope) {
    if (envelope.signature == plan().signature &&
        envelope.root == static_cast<std::uint32_t>(plan().traits.root))
        return false;
    fail(Outcome::mismatch,
         call_.state.reporter.describe_mismatch(
             *plan().stream, endpoint, plan().envelope_for({}, envelope.message_kind()), envelope));
    return true;
}

bool Run::rejects(PeerId writer, const PostEnvelope& post) {
    if (outcome_ != Outcome::success) return true;
    const Chain& chain = plan().chain;
    std::uint64_t ours = 0;
    if (const std::size_t peer = plan().index_of(writer); peer < chain.peers.size()) {
        for (const TaskId id : chain.peers[peer].waits) {
            if (chain.tasks[id].label != post.label) continue;
            ours = chain.tasks[id].bytes;
            if (plan().summary_of(chain.tasks[id], post.sequence) ==
                std::bit_cast<shm::PostSummary>(post))
                return false;
        }
    }
    Endpoint& endpoint = call_.state.network.endpoint_to(writer);
    if (!has_other_signature(endpoint, post.envelope()))
        fail_for_length(endpoint, ours, post.length);
    return true;
}

MatchResult Run::deliver(Endpoint& endpoint, const Message& message) {
    MatchResult result = MatchResult::consumed;
    try {
        const FloatModes::Scope modes(call_.float_modes);
        result = deliver_to_task(endpoint, message);
    } catch (const PackFailure&) {
        fail_to_pack();
    }
    if (result != MatchResult::deferred) status_.has_moved = true;
    return result;
}

MatchResult Run::deliver_to_task(Endpoint& endpoint, const Message& message) {
    const Envelope& envelope = message.envelope;
    const MessageKind kind = message.kind();
    if (kind == MessageKind::abort) {
        note_abort(endpoint, message);
        return MatchResult::consumed;
    }
    if (has_other_signature(endpoint, envelope) || kind == MessageKind::probe)
        return MatchResult::consumed;
    const std::size_t peer = plan().index_of(endpoint.peer());
    const bool is_for_send = kind == MessageKind::cts || kind == MessageKind::fin;
    std::span<const TaskId> steps;
    if (peer < plan().flows.size())
        steps = is_for_send ? plan().chain.peers[peer].sends : plan().chain.peers[peer].waits;
    if (envelope.step >= steps.size()) {
        fail_for_length(endpoint, 0, envelope.length);
        return MatchResult::consumed;
    }
    const TaskId id = steps[envelope.step];
    const bool is_control = kind > MessageKind::data;
    if (outcome_ != Outcome::success && (!is_control || !handlers_[id]))
        return MatchResult::consumed;
    if (is_finished(id) || (is_control && !handlers_[id]))
        throw Error("a message has come twice, or answers nothing");
    const MatchResult result =
        is_control ? handlers_[id]->deliver(message) : deliver_to_wait(id, message);
    if (result != MatchResult::deferred) wake(id);
    return result;
}

MatchResult Run::deliver_to_wait(TaskId id, const Message& message) {
    TaskContext context(call_, id);
    context.is_early = message.is_early;
    Task& task = call_.tasks[id];
    // The endpoint exists, so any thread can open its flow.
    call_.plan->open_flow(task.peer, call_.state);
    await_peer(task.peer);
    const std::uint64_t& bytes = task.bytes;
    const MessageKind kind = message.kind();
    const bool is_rts = kind == MessageKind::rts;
    const std::uint64_t theirs =
        is_rts ? Rts::parse(message.payload).bytes : message.envelope.length;
    if (task.is_bundle && theirs >= bundle_header_bytes) task.bytes = std::min(task.bytes, theirs);
    if (theirs != (is_rts ? bytes : static_cast<std::uint32_t>(bytes))) {
        fail_for_length(context.endpoint(), bytes, theirs);
        return MatchResult::consumed;
    }
    // A compact signal has no room for sync.
    if (kind != MessageKind::signal) context.flow().acknowledge(message.envelope.consumed);
    HandlerPointer& handler = handlers_[id];
    Recycler& memory = call_.state.memory;
    // Its answer then crosses the network while the tasks that it follows begin.
    if (is_rts && !context.endpoint().same_node()) hasten(id);
    if (!handler || handler->is_on_board()) {
        handler = bytes == 0 ? HandlerPointer(memory.make<SignalProtocol>(context, false))
                  : is_rts   ? HandlerPointer(memory.make<Rendezvous>(context))
                             : memory.make<EagerProtocol>(context, std::uint64_t{0});
    }
    return handler->deliver(message);
}

void Run::note_abort(const Endpoint& endpoint, const Message& message) {
    const std::size_t peer = plan().index_of(endpoint.peer());
    if (peer < call_.peers.size() && !call_.peers[peer].writes_at_abort)
        call_.peers[peer].writes_at_abort = message.envelope.length;
    if (outcome_ != Outcome::success) return;
    Bytes cause = message.payload;
    const auto outcome = take<Outcome>(cause);
    // The rank that found a mismatch has printed it.
    if (outcome == Outcome::mismatch || outcome == Outcome::bad_arguments)
        return fail_in_silence(Outcome::mismatch, text_of(cause));
    fail_in_silence(Outcome::peer_aborted, text_of(cause));
    call_.state.reporter.print(
        *plan().stream, plan().traits.collective, outcome_,
        cat(FailureReporter::describe_peer(*plan().stream, endpoint), " aborted: ", cause_));
}

void Run::fail_in_silence(Outcome outcome, std::string_view cause) noexcept {
    if (outcome_ != Outcome::success || status_.has_ended) return;
    outcome_ = outcome;
    plan().stream->note_failure(call_.sequence);
    halt();
    try {
        cause_ = cause;
    } catch (const std::bad_alloc&) {
        cause_.clear();
    }
}

void Run::fail(Outcome outcome, std::string_view cause) noexcept {
    if (outcome_ != Outcome::success || status_.has_ended) return;
    fail_in_silence(outcome, cause);
    status_.found_mismatch = outcome == Outcome::mismatch;
    try {
        call_.state.reporter.print(*plan().stream, plan().traits.collective, outcome, cause);
    } catch (const std::bad_alloc&) {
        call_.state.runtime.print("error in a collective: out of memory");
    }
}

void Run::fail_for(const Endpoint& lost) noexcept {
    if (outcome_ != Outcome::success || status_.has_ended) return;
    try {
        const Stream& stream = *plan().stream;
        fail(Outcome::endpoint_failed,
             cat(call_.state.reporter.describe_self(stream), " lost ",
                 FailureReporter::describe_peer(stream, lost), ": ", lost.failure()));
    } catch (const std::bad_alloc&) {
        fail(Outcome::out_of_memory, "out of memory");
    }
}

void Run::fail_to_pack() noexcept {
    fail(Outcome::bad_arguments, "the MPI library cannot pack or unpack a buffer");
}

void Run::notify_peers() {
    FailureReporter& reporter = call_.state.reporter;
    for (std::size_t peer = 0; peer < call_.peers.size(); ++peer) {
        if (call_.peers[peer].is_awaited && plan().flows[peer]->peer->endpoint.failed()) continue;
        reporter.send_abort(plan().process_of(peer), plan().stream->key, call_.sequence, outcome_,
                            cause_, call_.peers[peer].writes_posted);
    }
    if (status_.found_mismatch)
        reporter.send_abort_to_all(*plan().stream, call_.sequence, outcome_, cause_);
}

bool Run::conclude() noexcept {
    if (outcome_ != Outcome::success) {
        bool is_quiet = true;
        try {
            if (!std::exchange(status_.has_notified, true)) notify_peers();
            for (const HandlerPointer& handler : handlers_) {
                if (handler && !handler->abort()) is_quiet = false;
            }
        } catch (const std::exception&) {
            call_.state.is_out_of_memory = true;
            return false;
        }
        if (!is_quiet) return false;
    }
    status_.has_ended = true;
    Stream& stream = *plan().stream;
    stream.runs[call_.sequence - stream.oldest()] = nullptr;
    while (!stream.runs.empty() && stream.runs.front() == nullptr) {
        stream.runs.pop();
        constexpr std::size_t last = NodeBoard::calls_at_once - 1;
        if (stream.runs.size() > last && stream.runs[last] != nullptr)
            stream.runs[last]->wake_board_tasks();
    }
    for (std::size_t peer = 0; peer < call_.peers.size(); ++peer) {
        if (call_.peers[peer].is_awaited) plan().flows[peer]->peer->endpoint.remove_waiter();
    }
    if (status_.is_early) --call_.state.early_runs;
    call_.state.ended.push(this);
    return true;
}

void Run::check_for_stall(std::int64_t now_ms) {
    // Later calls of a stream wait for the same reason as its oldest, so their time starts only
    // when that has ended.
    if (std::exchange(status_.has_moved, false) || status_.has_ended ||
        call_.sequence != plan().stream->oldest()) {
        status_.quiet_since_ms = now_ms;
        status_.has_probed = false;
        return;
    }
    // The progress thread cannot find out where a rank runs that has no endpoint.
    if (plan().uses_board && call_.state.caller != Caller::application) return;
    const std::int64_t quiet_ms = now_ms - status_.quiet_since_ms;
    // Ranks that disagree on a size may run different algorithms, and each wait for the other.
    if (quiet_ms >= call_.state.options.probe_ms && !std::exchange(status_.has_probed, true)) {
        if (const Task* task = awaited_task()) {
            Envelope probe = plan().envelope_for({}, MessageKind::probe);
            probe.sequence = call_.sequence;
            call_.state.network.oob().post(plan().process_of(task->peer), Topic::abort,
                                           {bytes_of(probe)});
        }
    }
    const std::int64_t limit_ms = std::int64_t{call_.state.options.stall_seconds} * 1000;
    if (limit_ms > 0 && quiet_ms >= limit_ms && !std::exchange(status_.has_reported_stall, true)) {
        call_.state.runtime.print(describe_stall());
    }
}

// The earliest unfinished message is the one that holds the others up.
const Task* Run::awaited_task() const {
    for (TaskId id = 0; id < handlers_.size(); ++id) {
        if (!is_finished(id) && has_peer(call_.tasks[id])) return &call_.tasks[id];
    }
    return nullptr;
}

std::string Run::describe_stall() const {
    const Stream& stream = *plan().stream;
    const std::string lead =
        call_.state.reporter.describe_stall(stream, plan().traits.collective, call_.sequence);
    const Task* awaited = awaited_task();
    if (awaited == nullptr || !call_.state.user_reductions.empty())
        return lead + "an MPI call in which to apply a user-defined operation";
    const Task& task = *awaited;
    const Endpoint& endpoint = endpoint_of(plan().chain.peers[task.peer].rank);
    if (plan().uses_board && task.label != 0 && !call_.peers[task.peer].is_awaited) {
        return cat(lead, FailureReporter::describe_peer(stream, endpoint),
                   " (role board, transport shm)");
    }
    Role role = task.bytes == 0 ? Role::barrier : Role::regular;
    if (handlers_[static_cast<std::size_t>(awaited - call_.tasks.data())] &&
        task.bytes > endpoint.channel(Role::regular).eager_bytes())
        role = Role::large_buffer;
    const Channel& channel = endpoint.channel(role);
    return cat(lead, FailureReporter::describe_peer(stream, endpoint), " (role ",
               call_.state.network.table()[role].name, ", transport ",
               channel.is_open() ? channel.interface().source().name : "not connected",
               ", credits ", channel.credits(), ")");
}

}  // namespace qpchain

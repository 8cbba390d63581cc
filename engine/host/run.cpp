#include "engine/host/run.hpp"

#include "engine/host/local_task.hpp"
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
    call_.plan = std::static_pointer_cast<HostPlan>(plan.shared_from_this());
    call_.peers.assign(plan.flows.size(), {});
    call_.buffers.bind(plan, operands, scratch_.data());
    call_.sequence = stream.next_sequence;
    call_.serial = call_.state.call_serial;
    call_.float_modes = modes;
    completion_ = &completion;
    status_ = {};
    outcome_ = Outcome::success;

    TaskGraph::begin(plan.chain);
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
    ++stream.next_sequence;
    for (const Flow* flow : plan.flows) {
        Endpoint& endpoint = flow->peer->endpoint;
        endpoint.add_waiter();
        if (endpoint.failed()) fail_for(endpoint);
    }
    if (std::exchange(stream.fails_next_call, false)) fail_in_silence(Outcome::mismatch, {});
}

void Run::clear() {
    handlers_.clear();
    call_.buffers.release_registrations();
    call_.plan.reset();
}

// Null if the task has to wait. A wait gets its handler with its first message.
HandlerPointer Run::open(const TaskContext& context) {
    const Task& task = context.task();
    ExecutorState& state = call_.state;
    if (task.kind == TaskKind::copy || task.kind == TaskKind::reduce)
        return state.memory.make<LocalTask>(context);
    if (task.kind == TaskKind::signal) return state.memory.make<SignalProtocol>(context, false);
    if (task.kind == TaskKind::wait || !context.connect(Role::regular)) return nullptr;
    // Decide only when something can be sent: the windows may have opened by then.
    const Channel& regular = context.channel(Role::regular);
    if (!regular.has_credit()) {
        context.await_room(Role::regular);
        return nullptr;
    }
    if (task.bytes > regular.eager_bytes() ||
        !state.flow_control.admits(context.flow(), task.bytes))
        return state.memory.make<Rendezvous>(context);
    FlowControl::charge(context.flow(), task.bytes);
    return state.memory.make<EagerProtocol>(context, std::uint64_t{0});
}

bool Run::advance(TaskId id) noexcept {
    const TaskContext context(call_, id);
    HandlerPointer& handler = handlers_[id];
    try {
        const FloatModes::Scope modes(call_.float_modes);
        if (!handler) handler = open(context);
        if (!handler) return false;
        const bool worked = handler->advance() || is_finished(id);
        if (is_finished(id)) handler.reset();
        status_.has_moved = status_.has_moved || worked;
        return worked;
    } catch (const Error& error) {
        context.endpoint().fail(error.what());
    } catch (const PackFailure&) {
        fail_to_pack();
    } catch (const std::exception&) {
        call_.state.is_out_of_memory = true;
        fail(Outcome::out_of_memory, "out of memory");
    }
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
    const Stream& stream = *plan().stream;
    const FailureReporter& reporter = call_.state.reporter;
    if (kind == MessageKind::abort) {
        note_abort(endpoint, message);
        return MatchResult::consumed;
    }
    if (envelope.signature != plan().signature ||
        envelope.root != static_cast<std::uint32_t>(plan().traits.root)) {
        fail(Outcome::mismatch,
             reporter.describe_mismatch(stream, endpoint, plan().envelope_for({}, kind), envelope));
        return MatchResult::consumed;
    }
    const std::size_t peer = plan().index_of(endpoint.peer());
    const bool is_for_send = kind == MessageKind::cts || kind == MessageKind::fin;
    std::span<const TaskId> steps;
    if (peer < plan().flows.size())
        steps = is_for_send ? plan().chain.peers[peer].sends : plan().chain.peers[peer].waits;
    if (envelope.step >= steps.size()) {
        fail(Outcome::mismatch,
             reporter.describe_mismatch(stream, endpoint, "expects nothing",
                                        cat("sends ", envelope.length, " bytes")));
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
    const TaskContext context(call_, id);
    const std::uint64_t bytes = context.task().bytes;
    const MessageKind kind = message.kind();
    const bool is_rts = kind == MessageKind::rts;
    const std::uint64_t theirs =
        is_rts ? Rts::parse(message.payload).bytes : message.envelope.length;
    if (theirs != (is_rts ? bytes : static_cast<std::uint32_t>(bytes))) {
        fail(Outcome::mismatch, call_.state.reporter.describe_mismatch(
                                    *plan().stream, context.endpoint(),
                                    cat("has ", bytes, " bytes"), cat("has ", theirs, " bytes")));
        return MatchResult::consumed;
    }
    // A compact signal has no room for sync.
    if (kind != MessageKind::signal) context.flow().acknowledge(message.envelope.consumed);
    HandlerPointer& handler = handlers_[id];
    Recycler& memory = call_.state.memory;
    if (!handler) {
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
        const Endpoint& endpoint = plan().flows[peer]->peer->endpoint;
        if (endpoint.failed()) continue;
        reporter.send_abort(endpoint.peer(), plan().stream->key, call_.sequence, outcome_, cause_,
                            call_.peers[peer].writes_posted);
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
    while (!stream.runs.empty() && stream.runs.front() == nullptr) stream.runs.pop();
    for (const Flow* flow : plan().flows) flow->peer->endpoint.remove_waiter();
    call_.state.ended.push(this);
    return true;
}

void Run::report_stall(std::int64_t now_ms) {
    // Later calls of a stream wait for the same reason as its oldest, so their time starts only
    // when that has ended.
    if (std::exchange(status_.has_moved, false) || status_.has_ended ||
        call_.sequence != plan().stream->oldest()) {
        status_.quiet_since_ms = now_ms;
    }
    const std::int64_t limit_ms = std::int64_t{call_.state.options.stall_seconds} * 1000;
    if (now_ms - status_.quiet_since_ms >= limit_ms &&
        !std::exchange(status_.has_reported_stall, true)) {
        call_.state.runtime.print(describe_stall());
    }
}

std::string Run::describe_stall() const {
    const Stream& stream = *plan().stream;
    const std::string lead =
        cat("stall in ", name_of(plan().traits.collective, stream.form), " #",
            Stream::call_number(call_.sequence), " on ", stream.members->name(), ": ",
            call_.state.reporter.describe_self(stream), " waits for ");
    // The earliest unfinished message is the one that holds the others up.
    for (TaskId id = 0; id < handlers_.size() && call_.state.user_reductions.empty(); ++id) {
        const Task& task = plan().chain.tasks[id];
        if (is_finished(id) || task.kind == TaskKind::copy || task.kind == TaskKind::reduce)
            continue;
        const Endpoint& endpoint = plan().flows[task.peer]->peer->endpoint;
        Role role = task.bytes == 0 ? Role::barrier : Role::regular;
        if (handlers_[id] && task.bytes > endpoint.channel(Role::regular).eager_bytes())
            role = Role::large_buffer;
        const Channel& channel = endpoint.channel(role);
        return cat(lead, FailureReporter::describe_peer(stream, endpoint), " (role ",
                   call_.state.network.table()[role].name, ", transport ",
                   channel.is_open() ? channel.interface().source().name : "not connected",
                   ", credits ", channel.credits(), ")");
    }
    return lead + "an MPI call in which to apply a user-defined operation";
}

}  // namespace qpchain

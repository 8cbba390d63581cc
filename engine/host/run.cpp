// A run's dependencies, and the tasks that need no peer.
#include "engine/host/run.hpp"

#include <algorithm>

namespace qpchain {

void Run::begin(std::shared_ptr<Plan> plan, const Operands& operands, Pages& scratch,
                Position position, Completion& completion, const FloatModes& modes) {
    const Chain& chain = plan->chain;
    // All that can throw comes first.
    if (states_.size() < chain.tasks.size()) states_.resize(chain.tasks.size());
    active_.reserve(chain.tasks.size());
    writes_.assign(chain.peers.size(), {});
    if (position.task > 0 || position.begun) std::swap(scratch_, scratch);
    scratch_.reserve(chain.scratch_bytes);

    plan_ = std::move(plan);
    addresses_ = Addresses(operands, scratch_.data());
    reducer_ = operands.reducer;
    completion_ = &completion;
    float_modes_ = modes;
    sequence_ = plan_->stream->next_sequence;
    serial_ = workspace_.call_serial;
    unfinished_ = chain.tasks.size();
    outcome_ = Outcome::success;
    ended_ = peers_told_ = found_here_ = false;
    slot = {};

    for (TaskId id = 0; id < chain.tasks.size(); ++id) {
        const auto dependencies = chain.dependencies_of(chain.tasks[id]);
        TaskState& state = states_[id];
        state.blockers = static_cast<std::uint32_t>(std::count_if(
            dependencies.begin(), dependencies.end(),
            [](const Dependency& dependency) { return dependency.edge != Edge::exchange; }));
        state.active = state.blockers == 0;
        if (state.active) active_.push_back(id);
    }
    resume(position);
}

void Run::resume(Position position) {
    for (TaskId id = 0; id < position.task; ++id) finish(id);
    if (!position.begun) return;
    const Task& task = task_of(position.task);
    TaskState& state = states_[position.task];
    state.phase = Phase::eager;
    state.counted = true;
    state.granted = task.bytes;
    state.moved = position.bytes;
    if (task.kind == TaskKind::signal) state.role = Role::barrier;
    set_done(position.task, position.bytes);
}

void Run::clear() {
    for (TaskId id = 0; id < plan_->chain.tasks.size(); ++id) states_[id].reset();
    active_.clear();
    job_state_ = JobState::none;
    plan_.reset();
}

Activity Run::advance() {
    if (outcome_ != Outcome::success) return wind_up();
    Activity activity = Activity::asleep;
    // By index: a task may activate others, which then get their turn at once.
    for (std::size_t i = 0; i < active_.size() && outcome_ == Outcome::success; ++i) {
        const TaskId id = active_[i];
        if (states_[id].phase != Phase::finished) activity = std::max(activity, advance_task(id));
    }
    std::erase_if(active_, [this](TaskId id) { return states_[id].phase == Phase::finished; });
    if (outcome_ != Outcome::success) return Activity::worked;
    if (unfinished_ > 0) return activity;
    end();
    return Activity::worked;
}

Activity Run::advance_task(TaskId id) {
    const Task& task = task_of(id);
    if (task.kind == TaskKind::copy || task.kind == TaskKind::reduce) return advance_local(id);
    try {
        if (task.kind == TaskKind::wait) return advance_wait(id);
        return task.kind == TaskKind::send ? advance_send(id) : advance_signal(id);
    } catch (const Error& error) {
        endpoint_of(task).fail(error.what());
        return Activity::worked;
    }
}

Activity Run::advance_local(TaskId id) {
    const Task& task = task_of(id);
    const std::uint64_t done = states_[id].done;
    const std::uint64_t available = frontier(task) - done;
    std::byte* target = addresses_.at(task.target, done);
    const std::byte* source = addresses_.at(task.source, done);
    const std::byte* operand = addresses_.at(task.operand, done);

    std::uint64_t bytes = 0;
    if (task.kind == TaskKind::copy) {
        // Alone, a copy need not take turns, and memcpy does better with long runs.
        bytes = std::min(available, active_.size() == 1 ? 32 * slice_bytes : slice_bytes);
        if (plan_->bypasses_cache(task)) {
            copy_past_cache(target, {source, bytes});
            order_stores_past_cache();
        } else {
            std::memcpy(target, source, bytes);
        }
    } else if (plan_->traits.kernel != nullptr) {
        bytes = plan_->whole_elements(std::min(available, slice_bytes));
        plan_->traits.kernel(target, source, operand, plan_->elements_in(bytes));
    } else if (const std::uint64_t job_bytes = host_job_bytes(available); job_bytes > 0) {
        job_ = {id, job_bytes, target, source, operand, plan_->elements_in(job_bytes)};
        job_state_ = JobState::wanted;
    }
    if (bytes == 0) return Activity::asleep;
    set_done(id, done + bytes);
    if (done + bytes == task.bytes) finish(id);
    return Activity::worked;
}

std::uint64_t Run::host_job_bytes(std::uint64_t available) const {
    if (job_state_ != JobState::none) return 0;
    return plan_->whole_elements(
        std::min(available, std::max(4 * slice_bytes, plan_->traits.element_bytes)));
}

const HostJob& Run::take_host_job() {
    job_state_ = JobState::running;
    return job_;
}

void Run::finish_host_job() {
    job_state_ = JobState::none;
    const Task& task = task_of(job_.task);
    set_done(job_.task, states_[job_.task].done + job_.bytes);
    if (task.kind == TaskKind::reduce && states_[job_.task].done == task.bytes) finish(job_.task);
}

void Run::release(TaskId id, Edge edge) {
    for (const Dependency& successor : plan_->chain.successors_of(task_of(id))) {
        TaskState& state = states_[successor.task];
        if (successor.edge == edge && --state.blockers == 0) {
            state.active = true;
            active_.push_back(successor.task);
        }
    }
}

void Run::set_done(TaskId id, std::uint64_t done) {
    if (std::exchange(states_[id].done, done) == 0 && done > 0) release(id, Edge::fragment);
}

void Run::finish(TaskId id) {
    TaskState& state = states_[id];
    set_done(id, task_of(id).bytes);
    state.phase = Phase::finished;
    // Other waits may need the bounce buffers.
    if (state.rendezvous) state.rendezvous->reset();
    --unfinished_;
    release(id, Edge::whole);
}

std::uint64_t Run::frontier(const Task& task, std::uint64_t slack) const {
    std::uint64_t limit = task.bytes;
    for (const Dependency& dependency : plan_->chain.dependencies_of(task)) {
        if (dependency.edge == Edge::whole) continue;
        limit = std::min(
            limit, states_[dependency.task].done + (dependency.edge == Edge::exchange ? slack : 0));
    }
    return limit;
}

bool Run::has_exchange_edge(const Task& task) const {
    const auto dependencies = plan_->chain.dependencies_of(task);
    return std::any_of(dependencies.begin(), dependencies.end(), [&](const Dependency& dependency) {
        return dependency.edge == Edge::exchange && states_[dependency.task].done < task.bytes;
    });
}

Rendezvous& Run::rendezvous_of(TaskId id) {
    std::unique_ptr<Rendezvous>& rendezvous = states_[id].rendezvous;
    if (!rendezvous) rendezvous = std::make_unique<Rendezvous>();
    return *rendezvous;
}

MemoryHandle Run::register_range(TaskId id, const Place& place, Access access) {
    // Scratch moves from run to run, so only the caller's buffers can stay pinned.
    const bool pins = !plan_->pinned.empty() && place.buffer != Buffer::scratch;
    if (pins && plan_->pinned[id]) return plan_->pinned[id];
    const Task& task = task_of(id);
    Transport& transport = *endpoint_of(task).channel(Role::large_buffer).interface().transport();
    MemoryHandle region = transport.register_memory({addresses_.at(place), task.bytes}, access);
    if (pins) plan_->pinned[id] = region;
    return region;
}

std::uint64_t Run::notify(const Task& task, MessageKind kind, Bytes body, Bytes tail) {
    return queue_notice(endpoint_of(task), Role::credit,
                        plan_->envelope_for(task, sequence_, kind, 0), kind, body, tail);
}

MatchResult Run::deliver(Endpoint& endpoint, const Envelope& envelope, Bytes payload,
                         bool must_take) {
    const FloatModes::Scope modes(float_modes_);
    const MatchResult result = deliver_to_task(endpoint, envelope, payload, must_take);
    if (envelope.message_kind() == MessageKind::offer && outcome_ != Outcome::success)
        workspace_.discard(endpoint, payload);
    return result;
}

MatchResult Run::deliver_to_task(Endpoint& endpoint, const Envelope& envelope, Bytes payload,
                                 bool must_take) {
    const MessageKind kind = envelope.message_kind();
    if (kind == MessageKind::abort) {
        hear_abort(endpoint, envelope.length, payload);
        return MatchResult::consumed;
    }
    const bool failed = outcome_ != Outcome::success;
    if (failed ? kind != MessageKind::written && kind != MessageKind::taken
               : !agrees(endpoint, envelope))
        return MatchResult::consumed;

    const std::size_t peer = plan_->index_of(endpoint.peer());
    const bool for_send = kind == MessageKind::grant || kind == MessageKind::taken;
    const std::vector<TaskId>* steps = nullptr;
    if (peer < plan_->lanes.size()) {
        steps = for_send ? &plan_->chain.peers[peer].sends : &plan_->chain.peers[peer].waits;
    }
    if (steps == nullptr || envelope.step >= steps->size()) {
        fail_mismatch(endpoint, "expects nothing", cat("sends ", envelope.length, " bytes"));
        return MatchResult::consumed;
    }
    const TaskId id = (*steps)[envelope.step];
    if (!for_send) return deliver_to_wait(id, envelope, payload, must_take);

    const Phase phase = states_[id].phase;
    if (kind == MessageKind::grant) {
        accept_grant(id, payload);
    } else if (phase == Phase::offered || phase == Phase::attached) {
        finish(id);
    } else {
        throw Error("a message that was not offered has been taken");
    }
    return MatchResult::consumed;
}

}  // namespace qpchain

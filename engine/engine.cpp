#include "engine/engine.hpp"

#include <sched.h>

#include "support/cpu.hpp"

namespace qpchain {
namespace {

// About ten microseconds: longer than ranks that arrive together differ by.
constexpr std::uint32_t inline_spins = 4096;
constexpr std::uint32_t inline_yields = 16;
// A test of a started call should return well within a microsecond.
constexpr std::uint32_t resumptions_per_budget = 16;
constexpr std::uint32_t idle_passes_before_runtime = 16;
// Long waits give way even when the library does not know that cores are short.
constexpr std::uint32_t idle_passes_between_yields = 512;
// One progress call does this much at most, so that the library's other work gets its turn.
constexpr int passes_per_visit = 16;
constexpr std::uint32_t idle_visits_per_pass = 8;
// Shorter calls end sooner than a thread could be woken for them.
constexpr std::uint64_t bytes_worth_a_wake_up = 256 * KiB;

// A counter that only needs to change, so racing increments may be lost.
template <class Number>
Number bump(std::atomic<Number>& counter) {
    const Number next = counter.load(std::memory_order_relaxed) + 1;
    counter.store(next, std::memory_order_relaxed);
    return next;
}

// Set in the progress thread while it stands in for an application thread.
thread_local bool thread_is_in_runtime = false;

class BlockingCall final : public Completion {
public:
    void complete(Outcome outcome) noexcept override {
        outcome_ = outcome;
        // Release and acquire: another thread may have finished this call's buffers.
        done_.store(true, std::memory_order_release);
    }

    bool done() const { return done_.load(std::memory_order_acquire); }
    Outcome outcome() const { return outcome_; }

private:
    Outcome outcome_ = Outcome::success;
    std::atomic<bool> done_ = false;
};

class CallbackLock final : public EngineLock {
public:
    explicit CallbackLock(Engine& engine) : engine_(engine), guard_(std::in_place, engine) {}

    void lock() override { guard_.emplace(engine_); }
    void unlock() override { guard_.reset(); }

private:
    Engine& engine_;
    std::optional<Engine::Guard> guard_;
};

}  // namespace

Engine::Engine(const EngineOptions& options, NetworkSetup setup, Runtime& runtime)
    : options_(options),
      runtime_(runtime),
      oob_(runtime.oob_channel()),
      spins_(options.oversubscribed ? 24 : inline_spins),
      host_executor_(options, std::move(setup), runtime) {
    if (options.offload == Offload::nic)
        nic_executor_ = std::make_unique<NicExecutor>(host_executor_);
}

bool Engine::has_progress_thread() {
    if (!place_thread_) return thread_ != nullptr;
    try {
        if (std::optional<ThreadPlacement> placement = std::exchange(place_thread_, nullptr)()) {
            thread_ = std::make_unique<ProgressThread>(static_cast<BackgroundWork&>(*this),
                                                       std::move(*placement));
        }
    } catch (const std::exception& error) {
        runtime_.print(cat("no progress thread, so collectives advance only inside MPI calls: ",
                           error.what()));
    }
    return thread_ != nullptr;
}

void Engine::shut_down() {
    thread_.reset();
    place_thread_ = nullptr;
    has_shut_down_ = true;
    host_executor_.state().network.quiesce();
}

void Engine::lock_for_caller() {
    if (mutex_.try_lock()) return;
    // A mutex is not fair, and the thread would take it again at once.
    callers_waiting_for_lock_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    callers_waiting_for_lock_.fetch_sub(1, std::memory_order_relaxed);
}

// With too few cores the awaited rank is probably not running, so the call gives way on the inline
// path: every turn that it gets then costs one look at a queue.
bool Engine::yield_until_done(const Plan& plan, const Operands& operands) {
    for (std::uint32_t yields = 0; host_executor_.can_retry_inline() && yields < inline_yields;) {
        const TaskId awaited = host_executor_.stopped_at();
        sched_yield();
        if (host_executor_.retry_inline(plan, operands, spins_)) return true;
        yields = host_executor_.stopped_at() == awaited ? yields + 1 : 0;
    }
    return false;
}

template <class Done>
void Engine::progress_until(const Done& done) {
    for (std::uint32_t idle = 0; !done();) {
        if (progress()) {
            idle = 0;
        } else if (++idle > idle_passes_before_runtime || options_.oversubscribed ||
                   carries_data_oob_.load(std::memory_order_relaxed)) {
            runtime_.progress();
            if (idle % idle_passes_between_yields == 0) sched_yield();
        } else {
            spin_hint();
        }
    }
}

Outcome Engine::run_scheduled(Guard& guard, Plan& plan, const Operands& operands) {
    BlockingCall call;
    const bool is_done = aborting_if_out_of_memory(guard, [&] {
        if (options_.oversubscribed && !guard.locked_ && yield_until_done(plan, operands))
            return true;
        plan.executor.start(plan, operands, call);
        return false;
    });
    if (is_done) {
        end_inline_call(guard);
        return Outcome::success;
    }
    leave(guard);
    progress_until([&call] { return call.done(); });
    return call.outcome();
}

void Engine::progress_everything() {
    progress();
    runtime_.progress();
}

void Engine::start(Guard& guard, Plan& plan, const Operands& operands, Completion& completion) {
    const bool progress_is_due = ++inline_calls_ % inline_calls_per_progress == 0;
    if (try_inline(guard, plan, operands, 0)) {
        guard.release();
        completion.complete(Outcome::success);
        // Only our own progress: the caller may be inside the library's already.
        if (progress_is_due) progress();
        return;
    }
    const bool is_urgent = plan.work_bytes >= bytes_worth_a_wake_up;
    if (progress_is_due || !host_executor_.try_park(plan, operands, completion))
        aborting_if_out_of_memory(guard, [&] { plan.executor.start(plan, operands, completion); });
    ProgressThread* helper = needs_cpu() && has_progress_thread() ? thread_.get() : nullptr;
    if (helper != nullptr && !shared_) {
        if (!std::exchange(guard.locked_, true)) lock_for_caller();
        shared_ = true;
    }
    leave(guard);
    if (helper != nullptr) helper->notify(is_urgent);
}

Outcome Engine::refuse(Guard& guard, Stream& stream, Collective collective, Outcome outcome,
                       std::string_view cause) {
    if (stream.observer != nullptr) {
        nic_executor_->refuse(stream, collective, outcome, cause);
    } else {
        host_executor_.refuse(stream, collective, outcome, cause);
    }
    leave(guard);
    return outcome;
}

void Engine::agree(Guard& guard, Stream& stream, Agreement::Proposal proposal, bool waits) {
    aborting_if_out_of_memory(guard, [&] { nic_executor_->propose(stream, std::move(proposal)); });
    leave(guard);
    progress_until([&] {
        const Guard looking(*this);
        return !waits || !NicExecutor::is_agreeing(stream);
    });
}

void Engine::send_notices() noexcept {
    if (nic_executor_ && !has_shut_down_) progress_oob(true);
}

void Engine::note_visit() {
    if (shared_ && !thread_is_in_runtime) bump(caller_visits_);
}

bool Engine::on_runtime_progress() {
    if (!busy_.load(std::memory_order_relaxed) && bump(idle_visits_) % idle_visits_per_pass != 0)
        return false;
    Guard guard(*this);
    if (!host_executor_.can_resume() || has_callbacks()) {
        guard.release();
        return progress();
    }
    note_visit();
    Completion* completion = host_executor_.resume(spins_ / resumptions_per_budget);
    if (completion == nullptr) return false;
    leave(guard);
    completion->complete(Outcome::success);
    return true;
}

bool Engine::progress() {
    bool worked = progress_oob(false);
    Guard guard(*this);
    note_visit();
    for (int passes = 0; passes < passes_per_visit && advance(Caller::application); ++passes) {
        worked = true;
        if (has_callbacks() || guard.network().oob().has_outgoing()) break;
    }
    return leave(guard) || worked;
}

bool Engine::leave(Guard& guard) {
    Network& network = guard.network();
    const bool has_outgoing = network.oob().has_outgoing();
    const bool calls_back = has_callbacks();
    const bool has_calls = needs_cpu();
    busy_.store(has_calls || (nic_executor_ && nic_executor_->outstanding() > 0) ||
                    network.has_watched_endpoints() || has_outgoing,
                std::memory_order_relaxed);
    carries_data_oob_.store(network.oob().carries_queue_pairs() || guard.state().early_runs > 0,
                            std::memory_order_relaxed);
    if (shared_ && !has_calls) shared_ = false;
    // Written once, so it may be read after the lock has gone.
    const std::string* misconfiguration =
        network.misconfiguration().empty() ? nullptr : &network.misconfiguration();
    guard.release();
    if (has_outgoing) progress_oob(true);
    if (misconfiguration != nullptr) runtime_.stop_job(*misconfiguration);
    for (bool has_more = calls_back; has_more;) has_more = run_callback();
    return has_outgoing || calls_back;
}

// False if that was the last.
bool Engine::run_callback() {
    CallbackLock lock(*this);
    if (!nic_executor_ || !nic_executor_->has_callbacks()) return host_executor_.run_callback(lock);
    const bool host_has_more = host_executor_.has_callbacks();
    return nic_executor_->run_callback(lock) || host_has_more;
}

bool Engine::progress_oob(bool has_outgoing) {
    // Acquire and release: the flag is the lock on the OOB channel and the two batches.
    if (using_oob_.test_and_set(std::memory_order_acquire)) return false;
    // Transfers that the library never took, or has handed back, must not be waited for.
    const auto after_failure = [this] {
        for (const OobBatch* batch : {&outgoing_, &events_}) {
            for (const std::shared_ptr<TaggedTransfer>& transfer : batch->transfers) {
                if (transfer) transfer->finish();
            }
        }
    };
    try {
        if (has_outgoing) {
            Guard(*this).network().oob().take_outgoing(outgoing_);
            for (OobMessage& message : outgoing_.messages) oob_.send(std::move(message));
            for (std::shared_ptr<TaggedTransfer>& transfer : outgoing_.transfers) {
                oob_.post(transfer);
                transfer.reset();
            }
        }
        oob_.poll(events_);
        if (!events_.empty()) deliver_oob();
    } catch (const std::bad_alloc&) {
        const Guard guard(*this);
        abort_all();
        after_failure();
    } catch (const Error& error) {
        const Guard guard(*this);
        guard.network().fail_all(error.what());
        if (guard.state().board) guard.state().board->withdraw();
        after_failure();
    }
    const bool worked = !events_.empty();
    outgoing_.clear();
    events_.clear();
    using_oob_.clear(std::memory_order_release);
    return worked;
}

void Engine::deliver_oob() {
    const Guard guard(*this);
    Network& network = guard.network();
    // Let go under the lock, because their tags and bounce buffers are then free for others.
    for (std::shared_ptr<TaggedTransfer>& transfer : events_.transfers)
        std::exchange(transfer, nullptr)->finish();
    for (OobMessage& message : events_.sent) network.oob().note_sent(std::move(message));
    for (OobMessage& message : events_.messages) {
        const PeerId sender = message.peer;
        try {
            network.oob().deliver(std::move(message));
        } catch (const Error& error) {
            network.endpoint_to(sender).fail(error.what());
        }
    }
}

Engine::Finding Engine::work() {
    if (callers_waiting_for_lock_.load(std::memory_order_relaxed) > 0) return Finding::waiting;
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return Finding::waiting;
    if (!shared_ || !needs_cpu()) return Finding::nothing;
    if (!options_.concurrent_callers || !carries_data_oob_.load(std::memory_order_relaxed))
        return advance(Caller::progress_thread) ? Finding::worked : Finding::waiting;
    // Only the library can move the pml transport's messages, and this one lets any thread in.
    lock.unlock();
    thread_is_in_runtime = true;
    const bool worked = progress();
    if (!worked) runtime_.progress();
    thread_is_in_runtime = false;
    return worked ? Finding::worked : Finding::waiting;
}

bool Engine::arm(std::vector<int>& descriptors) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || !shared_) return true;
    return host_executor_.state().network.arm(descriptors) && !advance(Caller::progress_thread);
}

}  // namespace qpchain

#include "engine/host/engine.hpp"

#include <sched.h>

namespace qpchain {
namespace {

// About ten microseconds: longer than ranks that arrive together differ by.
constexpr std::uint32_t straight_spins = 4096;
constexpr std::uint32_t straight_yields = 16;
// A test of a started call should return well within a microsecond.
constexpr std::uint32_t resumptions_per_budget = 16;
constexpr std::uint32_t idle_passes_before_host = 16;
// Long waits give way even when the host does not know that cores are short.
constexpr std::uint32_t idle_passes_between_yields = 512;
// One progress call does this much at most, so that the host's other work gets its turn.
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
thread_local bool thread_is_in_host = false;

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

}  // namespace

Engine::Engine(const EngineOptions& options, NetworkSetup setup, Host& host)
    : options_(options),
      host_(host),
      spins_(options.oversubscribed ? 16 : straight_spins),
      executor_(options, std::move(setup), host) {}

void Engine::start_thread() {
    try {
        if (std::optional<ThreadPlacement> placement = std::exchange(place_thread_, nullptr)()) {
            thread_ = std::make_unique<ProgressThread>(static_cast<BackgroundWork&>(*this),
                                                       std::move(*placement));
        }
    } catch (const std::exception& error) {
        host_.print(cat("no progress thread, so collectives advance only inside MPI calls: ",
                        error.what()));
    }
}

void Engine::shut_down() {
    thread_.reset();
    place_thread_ = nullptr;
    executor_.workspace().network.quiesce();
}

void Engine::lock_for_caller() {
    if (mutex_.try_lock()) return;
    // A mutex is not fair, and the thread would take it again at once.
    callers_at_the_door_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    callers_at_the_door_.fetch_sub(1, std::memory_order_relaxed);
}

// With too few cores the awaited rank is probably not running, so the call gives way on the
// straight line: every turn that it gets then costs one look at a ring.
bool Engine::yield_until_done(const Plan& plan, const Operands& operands, Position& position) {
    if (executor_.running() > 0) return false;
    for (std::uint32_t yields = 0; position.resumable && yields < straight_yields; ++yields) {
        sched_yield();
        if (executor_.continue_straight(plan, operands, spins_, position)) return true;
    }
    return false;
}

Outcome Engine::run_in_full(Guard& guard, Plan& plan, const Operands& operands, Position position) {
    if (options_.oversubscribed && !guard.locked_ && yield_until_done(plan, operands, position)) {
        end_straight_call(guard);
        return Outcome::success;
    }
    BlockingCall call;
    executor_.start(plan, operands, position, call);
    leave_and_do_chores(guard);
    for (std::uint32_t idle = 0; !call.done();) {
        if (progress()) {
            idle = 0;
        } else if (++idle > idle_passes_before_host || options_.oversubscribed ||
                   awaits_mail_.load(std::memory_order_relaxed)) {
            host_.progress();
            if (idle % idle_passes_between_yields == 0) sched_yield();
        }
    }
    return call.outcome();
}

void Engine::give_host_a_turn() {
    progress();
    host_.progress();
}

void Engine::start(Guard& guard, Plan& plan, const Operands& operands, Completion& completion) {
    Position position;
    const bool host_is_due = ++straight_calls_ % straight_calls_per_host_progress == 0;
    if (executor_.try_straight(plan, operands, 0, position)) {
        guard.release();
        completion.complete(Outcome::success);
        // Only our own progress: the caller may be inside the host's already.
        if (host_is_due) progress();
        return;
    }

    if (place_thread_) start_thread();
    const bool urgent = plan.work_bytes >= bytes_worth_a_wake_up;
    if (host_is_due || !executor_.try_park(plan, operands, position, completion)) {
        executor_.start(plan, operands, position, completion);
    }
    ProgressThread* helper = executor_.running() > 0 ? thread_.get() : nullptr;
    if (helper != nullptr && !shared_) {
        if (!std::exchange(guard.locked_, true)) lock_for_caller();
        shared_ = true;
    }
    leave_and_do_chores(guard);
    if (helper != nullptr) helper->notify(urgent);
}

Outcome Engine::refuse(Guard& guard, Stream& stream, Collective collective, Outcome outcome,
                       std::string_view cause) {
    executor_.refuse(stream, collective, outcome, cause);
    leave_and_do_chores(guard);
    return outcome;
}

void Engine::note_visit() {
    if (shared_ && !thread_is_in_host) bump(caller_visits_);
}

bool Engine::on_host_progress() {
    if (!busy_.load(std::memory_order_relaxed) && bump(idle_visits_) % idle_visits_per_pass != 0)
        return false;
    Guard guard(*this);
    if (!executor_.can_resume() || executor_.has_chores()) {
        guard.release();
        return progress();
    }
    note_visit();
    Completion* completion = executor_.resume(spins_ / resumptions_per_budget);
    if (completion == nullptr) return false;
    leave_and_do_chores(guard);
    completion->complete(Outcome::success);
    return true;
}

bool Engine::progress() {
    bool worked = carry_mail(false);
    Guard guard(*this);
    note_visit();
    for (int passes = 0; passes < passes_per_visit && executor_.pass(Caller::application);
         ++passes) {
        worked = true;
        if (executor_.has_chores() || executor_.workspace().network.oob().has_outgoing()) break;
    }
    return leave_and_do_chores(guard) || worked;
}

bool Engine::leave_and_do_chores(Guard& guard) {
    Network& network = executor_.workspace().network;
    const bool has_mail = network.oob().has_outgoing();
    const bool has_chores = executor_.has_chores();
    busy_.store(executor_.running() > 0 || network.has_watched_endpoints() || has_mail,
                std::memory_order_relaxed);
    awaits_mail_.store(network.oob().carries_queue_pairs(), std::memory_order_relaxed);
    if (shared_ && executor_.running() == 0) shared_ = false;
    // Written once, so it may be read after the lock has gone.
    const std::string* misconfiguration =
        network.misconfiguration().empty() ? nullptr : &network.misconfiguration();
    guard.release();

    if (has_mail) carry_mail(true);
    if (misconfiguration != nullptr) host_.stop_job(*misconfiguration);
    if (has_chores) {
        while (do_one_chore()) {
        }
    }
    return has_mail || has_chores;
}

// False if there are no more.
bool Engine::do_one_chore() {
    Guard guard(*this);
    if (Run* run = executor_.take_host_job()) {
        const HostJob job = run->take_host_job();
        HostReducer& reducer = run->reducer();
        const FloatModes::Scope modes(run->float_modes());
        guard.release();
        std::string_view failure;
        try {
            reducer.reduce(job.out, job.left, job.right, job.count);
        } catch (const std::exception&) {
            failure = "out of memory for a user-defined operation";
        }
        const Guard again(*this);
        executor_.finish_host_job(*run, failure);
        return executor_.has_chores();
    }
    const std::optional<Executor::Ended> ended = executor_.take_ended();
    const bool more = executor_.has_chores();
    guard.release();
    if (ended) ended->completion->complete(ended->outcome);
    return more;
}

bool Engine::carry_mail(bool has_outgoing) {
    // Acquire and release: the flag is the lock on the OOB channel and the lists.
    if (carrying_mail_.test_and_set(std::memory_order_acquire)) return false;
    bool worked = false;
    std::size_t posted = 0;
    try {
        if (has_outgoing) {
            Guard guard(*this);
            guard.workspace().network.oob().take_outgoing(outgoing_, transfers_);
            guard.release();
            for (OobMessage& message : outgoing_) host_.send(std::move(message));
            for (; posted < transfers_.size(); ++posted) host_.post(transfers_[posted]);
        }
        host_.collect(arrived_, completed_);
        worked = !arrived_.empty() || !completed_.empty();
        if (worked) deliver_mail();
    } catch (const std::bad_alloc&) {
        const Guard guard(*this);
        executor_.collapse();
    } catch (const Error& error) {
        const Guard guard(*this);
        executor_.workspace().network.fail_all(error.what());
    }
    for (; posted < transfers_.size(); ++posted) transfers_[posted]->finish(0);
    transfers_.clear();
    outgoing_.clear();
    arrived_.clear();
    completed_.clear();
    carrying_mail_.clear(std::memory_order_release);
    return worked;
}

void Engine::deliver_mail() {
    const Guard guard(*this);
    Network& network = executor_.workspace().network;
    for (OobMessage& message : completed_) network.oob().note_sent(std::move(message));
    for (OobMessage& message : arrived_) {
        const PeerId sender = message.peer;
        try {
            network.oob().deliver(std::move(message));
        } catch (const Error& error) {
            network.endpoint_to(sender).fail(error.what());
        }
    }
}

Engine::Finding Engine::work() {
    if (callers_at_the_door_.load(std::memory_order_relaxed) > 0) return Finding::waiting;
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return Finding::waiting;
    if (!shared_ || executor_.running() == 0) return Finding::nothing;
    if (!options_.concurrent_callers || !awaits_mail_.load(std::memory_order_relaxed))
        return executor_.pass(Caller::progress_thread) ? Finding::worked : Finding::waiting;

    // Only the host can move the pml transport's messages, and this one lets any thread in.
    lock.unlock();
    thread_is_in_host = true;
    const bool worked = progress();
    if (!worked) host_.progress();
    thread_is_in_host = false;
    return worked ? Finding::worked : Finding::waiting;
}

bool Engine::arm(std::vector<int>& descriptors) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || !shared_) return true;
    return executor_.workspace().network.arm(descriptors) &&
           !executor_.pass(Caller::progress_thread);
}

}  // namespace qpchain

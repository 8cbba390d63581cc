// The executors made safe for threads, and joined to the MPI library.
//
// Three things never happen under the lock, because each may re-enter the engine: the library's
// point-to-point calls, user operations and completions. Application threads do them between
// passes. The progress thread leaves them alone, unless it must drive the library for the pml
// transport.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/host/progress_thread.hpp"
#include "engine/nic/nic_executor.hpp"

namespace qpchain {

class Engine final : private BackgroundWork {
public:
    // Holds the lock if another thread could enter, and otherwise costs one test.
    class Guard {
    public:
        explicit Guard(Engine& engine)
            : engine_(engine), locked_(engine.options_.concurrent_callers || engine.shared_) {
            if (locked_) engine_.lock_for_caller();
        }
        Guard(const Guard&) = delete;
        Guard& operator=(const Guard&) = delete;
        ~Guard() { release(); }

        // These are here because they need the lock. A stream or a plan must also be let go under
        // it.
        std::shared_ptr<Stream> open_stream(std::uint64_t key, const Members& members,
                                            Form form) const {
            return state().streams.open(key, members, form);
        }
        // If the NIC executor has adopted it, send_notices should follow.
        void close_stream(Stream& stream) const {
            if (stream.observer != nullptr) nic().close(stream);
            state().streams.close(stream);
        }
        std::shared_ptr<Plan> bind(Chain chain, const CallTraits& traits,
                                   std::shared_ptr<Stream> stream) const {
            return engine_.host_executor_.bind(std::move(chain), traits, std::move(stream));
        }
        // For the plans that trace() is called on, which from then on never run inline.
        void trace_tasks(TaskTracer& tracer) const { state().tracer = &tracer; }
        static void trace(Plan& plan) {
            plan.is_traced = true;
            HostExecutor::refit(plan);
        }
        // Only if `offload` is nic.
        NicExecutor& nic() const { return *engine_.nic_executor_; }
        void join_board(const ShmOptions& options, const shm::BoardAddress& address,
                        std::vector<PeerId> processes) const {
            const std::uint64_t digest = mix(network().digest(), network().topology().own_domains);
            state().board.emplace(options, address, std::move(processes), network().self(), digest);
        }
        // Null if this process has not joined one.
        const NodeBoard* board() const { return state().board ? &*state().board : nullptr; }
        Network& network() const { return state().network; }
        const EngineCounters& counters() const { return state().counters; }

        template <class Work>
        auto without_lock(const Work& work) {
            if (!locked_) return work();
            release();
            const auto lock_again = [](Guard* guard) {
                guard->engine_.lock_for_caller();
                guard->locked_ = true;
            };
            const std::unique_ptr<Guard, decltype(lock_again)> unlocked(this, lock_again);
            return work();
        }

    private:
        friend class Engine;

        ExecutorState& state() const { return engine_.host_executor_.state(); }
        void release() {
            if (std::exchange(locked_, false)) engine_.mutex_.unlock();
        }

        Engine& engine_;
        bool locked_;
    };

    Engine(const EngineOptions& options, NetworkSetup setup, Runtime& runtime);

    // `place` is asked once, when a started call is first left unfinished. If it finds a place, a
    // thread there advances such calls from then on.
    using Placer = std::function<std::optional<ThreadPlacement>()>;
    void enable_progress_thread(Placer place) { place_thread_ = std::move(place); }
    // Asks now, if need be. The caller holds a guard.
    bool has_progress_thread();
    // Ends the thread and all use of the runtime. Only closing streams and reading counters may
    // follow.
    void shut_down();

    // These three take over the guard under which the plan was found, and release it. If memory
    // runs out, the first two fail every endpoint and throw std::bad_alloc, and no completion
    // follows.
    [[gnu::always_inline]] Outcome run(Guard& guard, Plan& plan, const Operands& operands) {
        if (!try_inline(guard, plan, operands, spins_)) return run_scheduled(guard, plan, operands);
        end_inline_call(guard);
        return Outcome::success;
    }
    // `completion` may be called before this returns.
    void start(Guard& guard, Plan& plan, const Operands& operands, Completion& completion);
    // For a call that this rank cannot make. It counts in the stream, and the other ranks' calls
    // fail. `cause` follows the rank's name. Returns `outcome`.
    Outcome refuse(Guard& guard, Stream& stream, Collective collective, Outcome outcome,
                   std::string_view cause);

    // For a persistent request whose stream the NIC executor has adopted. With `waits`, it returns
    // once all ranks have agreed on who runs the request. It releases the guard.
    void agree(Guard& guard, Stream& stream, Agreement::Proposal proposal, bool waits);
    // Sends what closing streams has queued. The caller holds no guard.
    void send_notices() noexcept;

    // For the library's progress loop. Cheap while nothing is outstanding.
    bool on_runtime_progress();
    // Polls once, and runs the deferred callbacks. True if anything happened.
    bool progress();

private:
    // A loop of fast calls must not starve point-to-point traffic or other chains.
    static constexpr std::uint32_t inline_calls_per_progress = 4096;

    // Over both executors.
    bool advance(Caller caller) {
        const bool worked = host_executor_.advance(caller);
        return (nic_executor_ && nic_executor_->advance(caller)) || worked;
    }
    bool has_callbacks() const {
        return host_executor_.has_callbacks() || (nic_executor_ && nic_executor_->has_callbacks());
    }
    // A call that the NIC has been given needs none.
    bool needs_cpu() const {
        return host_executor_.outstanding() > 0 || (nic_executor_ && nic_executor_->waiting() > 0);
    }
    void abort_all() noexcept {
        nic_executor_ ? nic_executor_->abort_all() : host_executor_.abort_all();
    }
    bool run_callback();
    template <class Done>
    void progress_until(const Done& done);

    template <class Work>
    [[gnu::always_inline]] auto aborting_if_out_of_memory(Guard& guard, const Work& work) {
        try {
            return work();
        } catch (const std::bad_alloc&) {
            abort_all();
            leave(guard);
            throw;
        }
    }
    [[gnu::always_inline]] bool try_inline(Guard& guard, const Plan& plan, const Operands& operands,
                                           std::uint32_t spins) {
        return aborting_if_out_of_memory(
            guard, [&]() __attribute__((always_inline)) {
                return host_executor_.try_inline(plan, operands, spins);
            });
    }
    [[gnu::always_inline]] void end_inline_call(Guard& guard) {
        const bool progress_is_due = ++inline_calls_ % inline_calls_per_progress == 0;
        guard.release();
        if (progress_is_due) progress_everything();
    }
    bool yield_until_done(const Plan& plan, const Operands& operands);
    Outcome run_scheduled(Guard& guard, Plan& plan, const Operands& operands);
    void progress_everything();
    void note_visit();
    void lock_for_caller();
    // Releases the guard, sends OOB messages and runs the deferred callbacks. True if there were
    // any.
    bool leave(Guard& guard);
    bool progress_oob(bool has_outgoing);
    void deliver_oob();

    Finding work() override;
    bool arm(std::vector<int>& descriptors) override;
    std::uint64_t caller_visits() const override {
        return caller_visits_.load(std::memory_order_relaxed);
    }

    const EngineOptions options_;
    Runtime& runtime_;
    OobChannel& oob_;
    const std::uint32_t spins_;
    // The progress thread may enter. Callers write it under the lock and the thread reads it
    // under the lock, so a lone caller may also read it without.
    bool shared_ = false;
    std::uint32_t inline_calls_ = 0;
    std::mutex mutex_;
    HostExecutor host_executor_;
    std::unique_ptr<NicExecutor> nic_executor_;
    bool has_shut_down_ = false;

    // Hints, read without the lock and so relaxed: a stale value only costs time.
    std::atomic<bool> busy_ = false;
    std::atomic<bool> carries_data_oob_ = false;
    std::atomic<std::uint32_t> idle_visits_ = 0;
    std::atomic<std::uint64_t> caller_visits_ = 0;
    std::atomic<std::uint32_t> callers_waiting_for_lock_ = 0;

    // Held by the one thread that is using the OOB channel, and guards the two batches.
    std::atomic_flag using_oob_;
    OobBatch outgoing_;
    OobBatch events_;

    Placer place_thread_;
    std::unique_ptr<ProgressThread> thread_;
};

}  // namespace qpchain

// The executor made safe for threads, and joined to its host.
//
// Three things never happen under the lock: the host's point-to-point calls, user operations and
// completions. Each may re-enter the engine. They are chores, which application threads do between
// passes. The progress thread leaves them alone, unless it must drive the host for the pml
// transport.
#pragma once

#include <atomic>
#include <mutex>

#include "engine/host/executor.hpp"
#include "engine/host/progress_thread.hpp"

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

        Workspace& workspace() const { return engine_.executor_.workspace(); }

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

        void release() {
            if (std::exchange(locked_, false)) engine_.mutex_.unlock();
        }

        Engine& engine_;
        bool locked_;
    };

    Engine(const EngineOptions& options, NetworkSetup setup, Host& host);

    // `place` is asked once, when a started call is first left unfinished. If it finds a place, a
    // thread there advances such calls from then on.
    using Placer = std::function<std::optional<ThreadPlacement>()>;
    void enable_progress_thread(Placer place) { place_thread_ = std::move(place); }
    // Ends the thread and all use of the host. Only closing streams and reading counters may
    // follow.
    void shut_down();

    // These two take over the guard under which the plan was found, and release it. They may
    // throw std::bad_alloc, and then no completion follows.
    [[gnu::always_inline]] Outcome run(Guard& guard, Plan& plan, const Operands& operands) {
        Position position;
        if (!executor_.try_straight(plan, operands, spins_, position))
            return run_in_full(guard, plan, operands, position);
        end_straight_call(guard);
        return Outcome::success;
    }
    // `completion` may be called before this returns.
    void start(Guard& guard, Plan& plan, const Operands& operands, Completion& completion);

    // In place of those, for a call that this rank cannot make. It counts in the stream, and the
    // other ranks' calls fail. `cause` follows the rank's name. Returns `outcome`.
    Outcome refuse(Guard& guard, Stream& stream, Collective collective, Outcome outcome,
                   std::string_view cause);

    // For the host's progress loop. Cheap while nothing is outstanding.
    bool on_host_progress();
    // Polls once, and does the chores. True if anything happened.
    bool progress();

private:
    // A loop of fast calls must not starve point-to-point traffic or other chains.
    static constexpr std::uint32_t straight_calls_per_host_progress = 4096;

    [[gnu::always_inline]] void end_straight_call(Guard& guard) {
        const bool host_is_due = ++straight_calls_ % straight_calls_per_host_progress == 0;
        guard.release();
        if (host_is_due) give_host_a_turn();
    }
    bool yield_until_done(const Plan& plan, const Operands& operands, Position& position);
    Outcome run_in_full(Guard& guard, Plan& plan, const Operands& operands, Position position);
    void give_host_a_turn();
    void start_thread();
    void note_visit();
    void lock_for_caller();
    bool leave_and_do_chores(Guard& guard);
    bool do_one_chore();
    bool carry_mail(bool has_outgoing);
    void deliver_mail();

    Finding work() override;
    bool arm(std::vector<int>& descriptors) override;
    std::uint64_t caller_visits() const override {
        return caller_visits_.load(std::memory_order_relaxed);
    }

    const EngineOptions options_;
    Host& host_;
    const std::uint32_t spins_;
    // The progress thread may enter. Callers write it under the lock and the thread reads it
    // under the lock, so a lone caller may also read it without.
    bool shared_ = false;
    std::uint32_t straight_calls_ = 0;
    std::mutex mutex_;
    Executor executor_;

    // Hints, read without the lock and so relaxed: a stale value only costs time.
    std::atomic<bool> busy_ = false;
    std::atomic<std::uint32_t> idle_visits_ = 0;
    std::atomic<std::uint64_t> caller_visits_ = 0;
    std::atomic<std::uint32_t> callers_at_the_door_ = 0;

    // Held by the one thread that is using the OOB channel, and guards the lists.
    std::atomic_flag carrying_mail_;
    std::vector<OobMessage> outgoing_;
    std::vector<std::shared_ptr<TaggedTransfer>> transfers_;
    std::vector<OobMessage> arrived_;
    std::vector<OobMessage> completed_;
    std::atomic<bool> awaits_mail_ = false;

    Placer place_thread_;
    std::unique_ptr<ProgressThread> thread_;
};

}  // namespace qpchain

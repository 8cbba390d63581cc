// Runs chains on this process's CPU: inline if it can, and otherwise as runs under the scheduler.
#pragma once

#include "engine/host/matcher.hpp"
#include "engine/stall_timer.hpp"

namespace qpchain {

class HostExecutor final : public Executor, private OobReader {
public:
    HostExecutor(const EngineOptions& options, NetworkSetup setup, Runtime& runtime);

    ExecutorState& state() { return state_; }

    std::shared_ptr<Plan> bind(Chain chain, const CallTraits& traits,
                               std::shared_ptr<Stream> stream);
    // For a plan that no call uses: the offsets and lengths in its chain have changed.
    static void refit(Plan& plan) { static_cast<HostPlan&>(plan).measure(); }
    // It carries on where try_inline, which must come first, has stopped.
    void start(Plan& plan, const Operands& operands, Completion& completion) override;
    bool advance(Caller caller) override;
    void abort_all() noexcept override;
    std::size_t outstanding() const override {
        return runs_.size() - state_.ended.size() + (parked_.plan ? 1 : 0);
    }
    bool has_callbacks() const override {
        return !state_.user_reductions.empty() || !state_.ended.empty() ||
               never_started_ != nullptr;
    }
    bool run_callback(EngineLock& lock) override;

    // As Engine::refuse.
    void refuse(Stream& stream, Collective collective, Outcome outcome, std::string_view cause);

    // Counts a call of the stream that this executor does not run.
    void skip_call(Stream& stream);

    // Begins any call. True if that has finished it; otherwise start() or try_park() must follow.
    [[gnu::always_inline]] bool try_inline(const Plan& any_plan, const Operands& operands,
                                           std::uint32_t spins) {
        if (parked_.plan) [[unlikely]]
            unpark();
        ++state_.call_serial;
        if (any_plan.is_inline && operands.callbacks == nullptr) [[likely]] {
            const auto& plan = static_cast<const HostPlan&>(any_plan);
            const Stream& stream = *plan.stream;
            if (stream.runs.empty() && stream.unexpected.empty() && !stream.fails_next_call) {
                inline_scratch_.reserve(plan.chain.scratch_bytes);
                return run_inline(plan, operands, spins, 0, 0);
            }
        }
        stop_ = {};
        return false;
    }
    // Another try at a call that only waits for a message, if it is the only one outstanding.
    bool can_retry_inline() const { return stop_.resumable && runs_.size() == state_.ended.size(); }
    TaskId stopped_at() const { return stop_.task; }
    bool retry_inline(const Plan& plan, const Operands& operands, std::uint32_t spins);

    // In place of start(), for such a call. It stays on the inline path, which is far cheaper than
    // a run, until anything else needs the executor.
    bool try_park(Plan& plan, const Operands& operands, Completion& completion);
    bool can_resume() const {
        return parked_.plan && stop_.resumable && parked_.resumptions < most_resumptions;
    }
    // Returns the parked call's completion if that finishes it.
    Completion* resume(std::uint32_t spins);

private:
    // Until then, tasks behind the wait and the rest of the network get no turn.
    static constexpr std::uint32_t most_resumptions = 8;

    struct Parked {
        std::shared_ptr<Plan> plan;
        Operands operands;
        FloatModes modes;
        Completion* completion = nullptr;
        std::uint32_t resumptions = 0;
    };

    [[gnu::always_inline]] bool run_inline(const HostPlan& plan, const Operands& operands,
                                           std::uint32_t spins, std::uint32_t first,
                                           std::uint64_t received) {
        const Addresses addresses(operands, inline_scratch_.data());
        if (!InlinePath(state_, plan, addresses, spins, stop_).run(first, received)) return false;
        plan.stream->advance();
        return true;
    }

    void on_oob_message(OobMessage& message, Bytes body) override;
    void on_sent(PeerId /*peer*/) override {}
    void unpark() noexcept;
    void start_run(HostPlan& plan, const Operands& operands, const FloatModes& modes,
                   Completion& completion);
    void recycle(Run& run);
    void check_for_stalls();

    Matcher matcher_{state_, runs_};
    ExecutorState state_;
    Pages inline_scratch_;
    Position stop_;
    Parked parked_;
    // A parked call for whose run there was no memory.
    Completion* never_started_ = nullptr;
    // Until their completions have been called.
    std::vector<std::unique_ptr<Run>> runs_;
    std::size_t packing_runs_ = 0;
    std::vector<std::unique_ptr<Run>> pool_;
    std::size_t pooled_scratch_ = 0;
    bool was_idle_ = true;
    std::uint32_t passes_ = 0;
    std::uint32_t idle_passes_ = 0;
    StallTimer stall_timer_;
};

}  // namespace qpchain

#include "engine/host/host_executor.hpp"

#include "engine/host/user_reduction.hpp"

namespace qpchain {
namespace {

constexpr std::size_t most_pooled_runs = 64;
constexpr std::size_t most_pooled_scratch = 256 * MiB;
// A busy rank still empties its queues this often.
constexpr std::uint32_t passes_between_drains = 64;
constexpr std::uint32_t idle_passes_between_sweeps = 256;

}  // namespace

HostExecutor::HostExecutor(const EngineOptions& options, NetworkSetup setup, Runtime& runtime)
    : state_(options, std::move(setup), runtime, matcher_) {
    pool_.reserve(most_pooled_runs);
    state_.network.oob().subscribe(Topic::abort, this);
}

std::shared_ptr<Plan> HostExecutor::bind(Chain chain, const CallTraits& traits,
                                         std::shared_ptr<Stream> stream) {
    return std::make_shared<HostPlan>(*this, std::move(chain), traits, std::move(stream), state_);
}

void HostExecutor::start(Plan& plan, const Operands& operands, Completion& completion) {
    start_run(static_cast<HostPlan&>(plan), operands, FloatModes::current(), completion);
}

void HostExecutor::start_run(HostPlan& plan, const Operands& operands, const FloatModes& modes,
                             Completion& completion) {
    if (runs_.size() == runs_.capacity()) runs_.reserve(2 * runs_.size() + 4);
    state_.ended.reserve(runs_.size() + 1);
    if (pool_.empty()) pool_.push_back(std::make_unique<Run>(state_));
    std::unique_ptr<Run> owned = std::move(pool_.back());
    pool_.pop_back();
    pooled_scratch_ -= owned->scratch_bytes();
    Run& run = *owned;
    Stream& stream = *plan.stream;
    const std::uint32_t sequence = stream.next_sequence;
    run.begin(plan, operands, modes, stop_, inline_scratch_, completion);
    run.index = runs_.size();
    runs_.push_back(std::move(owned));
    if (run.packs()) ++packing_runs_;
    ++state_.counters.runs;
    was_idle_ = false;
    try {
        run.contact_peers();
        matcher_.match_unexpected(stream, sequence);
    } catch (const std::bad_alloc&) {
        abort_all();
    }
    // Only this run advances: starting the ten-thousandth call must not visit all the others.
    state_.scheduler.run(run);
    try {
        state_.network.flush();
    } catch (const std::bad_alloc&) {
        state_.is_out_of_memory = true;
    }
    if (state_.is_out_of_memory) abort_all();
}

void HostExecutor::refuse(Stream& stream, Collective collective, Outcome outcome,
                          std::string_view cause) {
    // A parked call has not yet taken its number.
    if (parked_.plan) unpark();
    try {
        const std::uint32_t sequence = stream.next_sequence;
        stream.note_failure(sequence);
        const std::string text = cat(state_.reporter.describe_self(stream), ' ', cause);
        state_.reporter.print(stream, collective, outcome, text);
        state_.reporter.send_abort_to_all(stream, sequence, outcome, text);
        skip_call(stream);
    } catch (const std::bad_alloc&) {
        abort_all();
    }
}

void HostExecutor::skip_call(Stream& stream) {
    if (parked_.plan) unpark();
    if (!stream.runs.empty()) stream.runs.push(nullptr);
    const std::uint32_t sequence = stream.next_sequence;
    stream.advance();
    matcher_.match_unexpected(stream, sequence);
}

bool HostExecutor::retry_inline(const Plan& plan, const Operands& operands, std::uint32_t spins) {
    return run_inline(static_cast<const HostPlan&>(plan), operands, spins, stop_.index,
                      stop_.bytes);
}

bool HostExecutor::try_park(Plan& plan, const Operands& operands, Completion& completion) {
    if (!can_retry_inline()) return false;
    parked_ = {plan.shared_from_this(), operands, FloatModes::current(), &completion, 0};
    return true;
}

Completion* HostExecutor::resume(std::uint32_t spins) {
    ++parked_.resumptions;
    try {
        const FloatModes::Scope modes(parked_.modes);
        if (!retry_inline(*parked_.plan, parked_.operands, spins)) return nullptr;
    } catch (const std::bad_alloc&) {
        // With its endpoints gone, the call fails as soon as it is unparked.
        stop_.resumable = false;
        abort_all();
        return nullptr;
    }
    parked_.plan.reset();
    return parked_.completion;
}

void HostExecutor::unpark() noexcept {
    const Parked parked = std::exchange(parked_, {});
    try {
        start_run(static_cast<HostPlan&>(*parked.plan), parked.operands, parked.modes,
                  *parked.completion);
    } catch (const std::exception&) {
        abort_all();
        never_started_ = parked.completion;
    }
}

void HostExecutor::on_oob_message(OobMessage& message, Bytes body) {
    if (parked_.plan) unpark();
    matcher_.on_abort_notice(state_.network.endpoint_to(message.peer), body);
}

bool HostExecutor::advance(Caller caller) {
    // Only an application thread may pack. Such a call is blocking, so its caller is polling.
    if (caller == Caller::progress_thread && packing_runs_ > 0) return false;
    state_.caller = caller;
    if (parked_.plan) unpark();
    bool worked = true;
    try {
        // A message that is of no use yet stays in its queue while there is other work, because
        // it will probably be usable soon and then needs no copy.
        worked =
            state_.network.receive(caller, was_idle_ || ++passes_ % passes_between_drains == 0);
        if (state_.board) state_.board->poll();
        if (state_.scheduler.advance()) worked = true;
        // It may have to ask the MPI library where a rank runs.
        if (caller == Caller::application && state_.board && !worked &&
            ++idle_passes_ % idle_passes_between_sweeps == 0)
            matcher_.sweep_board();
        state_.network.flush();
        was_idle_ = !worked;
        if (!runs_.empty()) check_for_stalls();
    } catch (const std::bad_alloc&) {
        state_.is_out_of_memory = true;
    }
    if (state_.is_out_of_memory) abort_all();
    state_.caller = Caller::application;
    return worked;
}

bool HostExecutor::run_callback(EngineLock& lock) {
    if (!state_.user_reductions.empty()) {
        UserReduction* reduction = state_.user_reductions.back();
        state_.user_reductions.pop_back();
        reduction->run(lock);
        return has_callbacks();
    }
    Completion* completion = std::exchange(never_started_, nullptr);
    Outcome outcome = Outcome::out_of_memory;
    if (completion == nullptr) {
        if (state_.ended.empty()) return false;
        Run& run = *state_.ended.front();
        state_.ended.pop();
        completion = &run.completion();
        outcome = run.outcome();
        recycle(run);
    }
    const bool has_more = has_callbacks();
    lock.unlock();
    completion->complete(outcome);
    return has_more;
}

void HostExecutor::recycle(Run& run) {
    if (run.packs()) --packing_runs_;
    run.clear();
    runs_.back()->index = run.index;
    std::swap(runs_[run.index], runs_.back());
    if (pool_.size() < most_pooled_runs &&
        pooled_scratch_ + run.scratch_bytes() <= most_pooled_scratch) {
        pooled_scratch_ += run.scratch_bytes();
        pool_.push_back(std::move(runs_.back()));
    }
    runs_.pop_back();
}

void HostExecutor::abort_all() noexcept {
    state_.is_out_of_memory = false;
    for (const std::unique_ptr<Run>& run : runs_)
        run->fail(Outcome::out_of_memory, "out of memory");
    state_.network.fail_all("out of memory");
    if (state_.board) state_.board->withdraw();
}

void HostExecutor::check_for_stalls() {
    if (const std::optional<std::int64_t> now_ms = stall_timer_.due(state_.options)) {
        for (const std::unique_ptr<Run>& run : runs_) run->check_for_stall(*now_ms);
    }
}

}  // namespace qpchain

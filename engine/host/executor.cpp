#include "engine/host/executor.hpp"

#include <ctime>

namespace qpchain {
namespace {

constexpr std::size_t most_pooled_runs = 64;
constexpr std::size_t most_pooled_scratch = 256 * MiB;
// A busy rank still empties its queues this often.
constexpr std::uint32_t passes_between_drains = 64;
constexpr std::int64_t stall_check_ms = 100;

std::int64_t coarse_milliseconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

template <class T>
void make_room(std::vector<T>& list, std::size_t count) {
    if (list.capacity() < count) list.reserve(2 * count);
}

}  // namespace

Executor::Executor(const EngineOptions& options, NetworkSetup setup, Host& host)
    : workspace_(options, std::move(setup), host, *this) {
    pool_.reserve(most_pooled_runs);
    workspace_.network.oob().subscribe(Topic::abort, this);
}

void Executor::start(Plan& plan, const Operands& operands, Position position,
                     Completion& completion, const FloatModes& modes) {
    Stream& stream = *plan.stream;
    std::unique_ptr<Run> owned;
    try {
        // With room in every list, a run can be moved along, or failed, without allocating.
        const std::size_t live = running_.size() + ended_.size() + 1;
        make_room(running_, live);
        make_room(ended_, live);
        make_room(ready_, live);
        make_room(host_queue_, live);
        if (pool_.empty()) {
            owned = std::make_unique<Run>(workspace_);
        } else {
            owned = std::move(pool_.back());
            pool_.pop_back();
            pooled_scratch_ -= owned->scratch_bytes();
        }
        owned->begin(plan.shared_from_this(), operands, straight_scratch_, position, completion,
                     modes);
        stream.runs.push(owned.get());
    } catch (const std::bad_alloc&) {
        collapse();
        throw;
    }
    ++stream.next_sequence;
    ++workspace_.counters.runs;
    Run& run = *owned;
    run.slot.index = running_.size();
    running_.push_back(std::move(owned));
    for (const Lane* lane : plan.lanes) lane->endpoint->add_waiter();

    try {
        for (const Lane* lane : plan.lanes) {
            if (lane->endpoint->failed()) fail_for(run, *lane->endpoint);
            lane->endpoint->connect(Role::regular);
        }
        if (std::exchange(stream.fails_next_call, false))
            run.fail_in_silence(Outcome::mismatch, {});
        deliver_early(run);
        // Only this run advances: starting the ten-thousandth call must not visit all the others.
        if (advance(run) != Activity::asleep && !run.ended()) wake(run);
        if (run.ended() && !run.slot.ready) retire(run);
        workspace_.network.flush();
    } catch (const std::bad_alloc&) {
        collapse();
    }
    idle_ = false;
}

void Executor::refuse(Stream& stream, Collective collective, Outcome outcome,
                      std::string_view cause) {
    if (parked_.plan) unpark();
    try {
        const std::uint32_t sequence = stream.next_sequence;
        if (!stream.runs.empty()) stream.runs.push(nullptr);
        ++stream.next_sequence;
        stream.note_failure(sequence);
        const std::string text = cat(workspace_.describe_self(*stream.members), ' ', cause);
        workspace_.report(stream, collective, outcome, text);
        workspace_.abort_to_all(stream, sequence, outcome, text);
        if (const auto early = stream.early.extract(sequence)) {
            for (const EarlyMessage& message : early.mapped()) {
                if (message.envelope.message_kind() == MessageKind::offer)
                    workspace_.discard(*message.endpoint, message.payload);
            }
        }
    } catch (const std::bad_alloc&) {
        collapse();
    }
}

bool Executor::continue_straight(const Plan& plan, const Operands& operands, std::uint32_t spins,
                                 Position& position) {
    const Addresses addresses(operands, straight_scratch_.data());
    const bool finished =
        position.begun ? run_straight(workspace_, plan, addresses, spins, position)
                       : SlotLine(workspace_, plan, addresses, spins).run(position.task, position);
    if (finished) ++plan.stream->next_sequence;
    return finished;
}

Completion* Executor::resume(std::uint32_t spins) {
    ++parked_.resumptions;
    const FloatModes::Scope modes(parked_.modes);
    try {
        if (!continue_straight(*parked_.plan, parked_.operands, spins, parked_.position))
            return nullptr;
    } catch (const std::bad_alloc&) {
        // With its endpoints gone, the call fails as soon as it is unparked.
        collapse();
        return nullptr;
    }
    parked_.plan.reset();
    return parked_.completion;
}

void Executor::unpark() noexcept {
    const Parked parked = std::exchange(parked_, {});
    try {
        start(*parked.plan, parked.operands, parked.position, *parked.completion, parked.modes);
    } catch (const std::exception&) {
        never_started_ = parked.completion;
    }
}

bool Executor::pass(Caller caller) {
    if (parked_.plan) unpark();
    try {
        // A message that is of no use yet stays in its queue while there is other work, because
        // it will probably be usable soon and then needs no copy.
        const bool drain = idle_ || ++passes_ % passes_between_drains == 0;
        bool worked = workspace_.network.receive(caller, drain);
        if (advance_ready()) worked = true;
        workspace_.network.flush();
        idle_ = !worked;
        if (!running_.empty() && workspace_.options.stall_seconds > 0) report_stalls();
        return worked;
    } catch (const std::bad_alloc&) {
        collapse();
        return true;
    }
}

void Executor::wake(Run& run) {
    run.slot.stirred = true;
    run.slot.asleep = false;
    if (!std::exchange(run.slot.ready, true)) ready_.push_back(&run);
}

Activity Executor::advance(Run& run) {
    if (run.ended()) return Activity::asleep;
    const FloatModes::Scope modes(run.float_modes());
    const Activity activity = run.advance();
    if (activity == Activity::worked) run.slot.stirred = true;
    if (run.wants_host() && !std::exchange(run.slot.queued_for_host, true))
        host_queue_.push_back(&run);
    return activity;
}

bool Executor::advance_ready() {
    bool worked = false;
    // By index: an endpoint that fails wakes its runs.
    for (std::size_t i = 0; i < ready_.size(); ++i) {  // NOLINT(modernize-loop-convert)
        Run& run = *ready_[i];
        const Activity activity = advance(run);
        if (activity == Activity::worked) worked = true;
        run.slot.asleep = activity == Activity::asleep;
    }
    std::erase_if(ready_, [this](Run* run) {
        run->slot.ready = !run->slot.asleep && !run->ended();
        if (run->ended()) retire(*run);
        return !run->slot.ready;
    });
    return worked;
}

void Executor::retire(Run& run) {
    Stream& stream = *run.plan().stream;
    stream.runs[run.sequence() - stream.oldest()] = nullptr;
    while (!stream.runs.empty() && stream.runs.front() == nullptr) stream.runs.pop();
    for (const Lane* lane : run.plan().lanes) lane->endpoint->remove_waiter();
    if (run.slot.queued_for_host) std::erase(host_queue_, &run);

    const std::size_t index = run.slot.index;
    std::swap(running_[index], running_.back());
    running_[index]->slot.index = index;
    ended_.push_back(std::move(running_.back()));
    running_.pop_back();
}

std::optional<Executor::Ended> Executor::take_ended() {
    if (never_started_ != nullptr)
        return Ended{std::exchange(never_started_, nullptr), Outcome::out_of_memory};
    if (ended_.empty()) return std::nullopt;
    std::unique_ptr<Run> run = std::move(ended_[announced_]);
    if (++announced_ == ended_.size()) {
        ended_.clear();
        announced_ = 0;
    }
    const Ended ended{&run->completion(), run->outcome()};
    run->clear();
    if (pool_.size() < most_pooled_runs &&
        pooled_scratch_ + run->scratch_bytes() <= most_pooled_scratch) {
        pooled_scratch_ += run->scratch_bytes();
        pool_.push_back(std::move(run));
    }
    return ended;
}

Run* Executor::take_host_job() {
    while (!host_queue_.empty()) {
        Run* run = host_queue_.back();
        host_queue_.pop_back();
        run->slot.queued_for_host = false;
        if (run->wants_host()) return run;
    }
    return nullptr;
}

void Executor::finish_host_job(Run& run, std::string_view failure) {
    if (!failure.empty()) run.fail(Outcome::out_of_memory, failure);
    run.finish_host_job();
    wake(run);
}

void Executor::collapse() noexcept {
    for (const std::unique_ptr<Run>& run : running_)
        run->fail(Outcome::out_of_memory, "out of memory");
    workspace_.network.fail_all("out of memory");
    for (const std::unique_ptr<Run>& run : running_) {
        run->abandon();
        wake(*run);
    }
}

void Executor::report_stalls() {
    const std::int64_t now = coarse_milliseconds();
    if (now < next_stall_check_ms_) return;
    next_stall_check_ms_ = now + stall_check_ms;
    for (const std::unique_ptr<Run>& run : running_) {
        Run::Slot& slot = run->slot;
        // Later calls of a stream wait for the same reason as its oldest, so their time starts
        // only when that has ended.
        const bool is_oldest = run->sequence() == run->plan().stream->oldest();
        if (std::exchange(slot.stirred, false) || slot.quiet_since_ms == 0 || !is_oldest)
            slot.quiet_since_ms = now;
        const bool due =
            now - slot.quiet_since_ms >= std::int64_t{workspace_.options.stall_seconds} * 1000;
        if (due && !std::exchange(slot.stall_reported, true))
            workspace_.host.print(run->describe_stall());
    }
}

}  // namespace qpchain

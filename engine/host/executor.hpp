// Runs chains: starts calls, matches messages to them and advances them. One thread at a time.
#pragma once

#include <optional>

#include "engine/host/run.hpp"
#include "engine/host/slot_line.hpp"

namespace qpchain {

class Executor final : private EndpointListener, private OobReader {
public:
    Executor(const EngineOptions& options, NetworkSetup setup, Host& host);

    Workspace& workspace() { return workspace_; }

    // Tries the fast path. Unless it returns true, start() must follow.
    [[gnu::always_inline]] bool try_straight(const Plan& plan, const Operands& operands,
                                             std::uint32_t spins, Position& position) {
        if (parked_.plan) [[unlikely]]
            unpark();
        Stream& stream = *plan.stream;
        ++workspace_.call_serial;
        if (!plan.straight || !stream.runs.empty() || !stream.early.empty() ||
            stream.fails_next_call)
            return false;
        straight_scratch_.reserve(plan.chain.scratch_bytes);
        const Addresses addresses(operands, straight_scratch_.data());
        if (!SlotLine(workspace_, plan, addresses, spins).run(0, position)) return false;
        ++stream.next_sequence;
        return true;
    }
    // Another try, from a resumable position. Nothing else may have used the executor since.
    bool continue_straight(const Plan& plan, const Operands& operands, std::uint32_t spins,
                           Position& position);
    // If this throws, the call has not been started and the endpoints have been given up.
    void start(Plan& plan, const Operands& operands, Position position, Completion& completion,
               const FloatModes& modes = FloatModes::current());
    // As Engine::refuse.
    void refuse(Stream& stream, Collective collective, Outcome outcome, std::string_view cause);

    // In place of start(), for a call that is alone and only waits for a message: it stays a
    // straight line, which is far cheaper than a run, until anything else needs the executor.
    bool try_park(Plan& plan, const Operands& operands, Position position, Completion& completion) {
        if (!position.resumable || !running_.empty()) return false;
        parked_ = {plan.shared_from_this(), operands, position, &completion, 0,
                   FloatModes::current()};
        return true;
    }
    bool can_resume() const {
        return parked_.plan && parked_.position.resumable && parked_.resumptions < most_resumptions;
    }
    // Returns the parked call's completion if that finishes it.
    Completion* resume(std::uint32_t spins);

    // One round of polling and advancing. True if anything happened.
    bool pass(Caller caller);

    // Calls that have been started and have not ended.
    std::size_t running() const { return running_.size() + (parked_.plan ? 1 : 0); }
    // Work for an application thread: host jobs, and calls whose end has yet to be announced.
    bool has_chores() const {
        return !host_queue_.empty() || !ended_.empty() || never_started_ != nullptr;
    }
    Run* take_host_job();
    void finish_host_job(Run& run, std::string_view failure);

    struct Ended {
        Completion* completion;
        Outcome outcome;
    };
    std::optional<Ended> take_ended();

    // For when the state can no longer be trusted: fails every endpoint and every call.
    void collapse() noexcept;

private:
    // Until then, tasks behind the wait and the rest of the network get no turn.
    static constexpr std::uint32_t most_resumptions = 8;

    struct Parked {
        std::shared_ptr<Plan> plan;
        Operands operands;
        Position position;
        Completion* completion = nullptr;
        std::uint32_t resumptions = 0;
        FloatModes modes;
    };

    void unpark() noexcept;

    // matching.cpp
    MatchResult on_message(Endpoint& endpoint, Role role, const Arrival& arrival,
                           bool must_take) override;
    void on_notice(Endpoint& endpoint, Bytes notice) override;
    void on_failure(Endpoint& endpoint) override;
    void on_oob_message(OobMessage& message, Bytes body) override;
    void on_sent(PeerId /*peer*/) override {}
    void decline(const Endpoint& endpoint, const Envelope& offer);
    MatchResult match(Endpoint& endpoint, const Envelope& envelope, Bytes payload, bool must_take);
    MatchResult match_compact_signal(Endpoint& endpoint, std::uint32_t signal, bool must_take);
    void note_stray(Stream& stream, const Endpoint& endpoint, const Envelope& envelope);
    void deliver_early(Run& run);
    void fail_for(Run& run, const Endpoint& endpoint);

    void wake(Run& run);
    bool advance_ready();
    Activity advance(Run& run);
    void retire(Run& run);
    void report_stalls();

    Workspace workspace_;
    Pages straight_scratch_;
    Parked parked_;
    // A parked call for whose run there was no memory.
    Completion* never_started_ = nullptr;
    std::vector<std::unique_ptr<Run>> running_;
    std::vector<std::unique_ptr<Run>> ended_;
    std::size_t announced_ = 0;  // of ended_
    std::vector<std::unique_ptr<Run>> pool_;
    std::size_t pooled_scratch_ = 0;
    std::vector<Run*> ready_;
    std::vector<Run*> host_queue_;
    bool idle_ = true;
    std::uint32_t passes_ = 0;
    std::int64_t next_stall_check_ms_ = 0;
};

}  // namespace qpchain

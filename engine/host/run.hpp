// One call that the scheduler runs. It gives each task a handler, passes messages to those, and
// ends the call.
//
// A call that fails tells its peers, so that they fail too and do not hang. It ends only when every
// handler has let go of the buffers.
#pragma once

#include "engine/host/inline_path.hpp"
#include "engine/host/task_handler.hpp"
#include "support/pages.hpp"

namespace qpchain {

class Run final : public TaskGraph {
public:
    explicit Run(ExecutorState& state) : TaskGraph(state.scheduler), call_(state, *this) {}

    // Makes this the stream's next call, unless it throws. It takes over where the inline path has
    // stopped, and swaps that path's scratch for its own. Scheduler::run must follow.
    void begin(HostPlan& plan, const Operands& operands, const FloatModes& modes, Position position,
               Pages& scratch, Completion& completion);
    // Once it has ended: lets go of the plan and of all memory but the scratch.
    void clear();

    // Throws Error if the message breaks a protocol.
    MatchResult deliver(Endpoint& endpoint, const Message& message);
    // A post for this rank has been found on the board. True if no task will ever read it.
    bool rejects(PeerId writer, const PostEnvelope& post);
    // Connects to the peers, or lets the call go ahead early, and announces its long sends.
    void contact_peers();
    // Gives a turn to the tasks that use the board: the call is now among its stream's oldest.
    void wake_board_tasks();

    // These three do nothing if the call has failed or ended already. The first two print the
    // cause.
    void fail(Outcome outcome, std::string_view cause) noexcept;
    void fail_for(const Endpoint& lost) noexcept;
    void fail_in_silence(Outcome outcome, std::string_view cause) noexcept;

    const HostPlan& plan() const { return *call_.plan; }
    bool uses(const Endpoint& endpoint) const {
        return plan().index_of(endpoint.peer()) < plan().flows.size();
    }
    bool packs() const { return call_.buffers.packs(); }
    Outcome outcome() const { return outcome_; }
    Completion& completion() const { return *completion_; }
    std::size_t scratch_bytes() const { return scratch_.size(); }
    // If the call has not moved for long, it probes the peer that it waits for, and later prints
    // who that is.
    void check_for_stall(std::int64_t now_ms);

    // Its place in the executor's list.
    std::size_t index = 0;

private:
    bool advance(TaskId id) noexcept override;
    bool conclude() noexcept override;
    HandlerPointer open(TaskContext& context);
    HandlerPointer open_send(TaskContext& context);
    bool await_peer(std::uint32_t peer);
    void announce_long_sends();
    bool has_other_signature(Endpoint& endpoint, const Envelope& envelope);
    void fail_for_length(const Endpoint& endpoint, std::uint64_t ours, std::uint64_t theirs);
    Endpoint& endpoint_of(Rank rank) const;
    MatchResult deliver_to_task(Endpoint& endpoint, const Message& message);
    MatchResult deliver_to_wait(TaskId id, const Message& message);
    void note_abort(const Endpoint& endpoint, const Message& message);
    void notify_peers();
    void fail_to_pack() noexcept;
    const Task* awaited_task() const;
    std::string describe_stall() const;

    CallState call_;
    // By task. Null until the task has something to do, and once it is finished.
    std::vector<HandlerPointer> handlers_;
    Pages scratch_;
    std::vector<Task> own_tasks_;
    // In HostPlan::long_sends: the first that is unfinished, and the first not yet considered.
    std::size_t oldest_long_send_ = 0;
    std::size_t next_long_send_ = 0;
    Completion* completion_ = nullptr;

    struct Status {
        bool has_ended = false;
        bool has_notified = false;
        bool found_mismatch = false;
        bool has_moved = true;
        bool is_early = false;
        bool has_probed = false;
        bool has_reported_stall = false;
        std::int64_t quiet_since_ms = 0;
    } status_;
    Outcome outcome_ = Outcome::success;
    std::string cause_;
};

}  // namespace qpchain

// One execution of a plan: its cursors and its scratch.
//
// Each advance moves every active task by at most a slice, so tasks joined by fragment edges
// overlap and their data stays in cache. The work is split by topic: run.cpp follows dependencies
// and does local tasks, run_send.cpp and run_wait.cpp are the two ends of a message, and
// run_failure.cpp ends a call that cannot finish.
#pragma once

#include "engine/host/straight_line.hpp"
#include "engine/host/task_state.hpp"
#include "support/float_modes.hpp"
#include "support/pages.hpp"

namespace qpchain {

// In rising order.
enum class Activity : std::uint8_t {
    asleep,   // only a message, or a finished host job, can move it
    polling,  // waits for credits, room, a connection or a completion
    worked,
};

// A reduction for an application thread to do while it holds no lock.
struct HostJob {
    TaskId task = 0;
    std::uint64_t bytes = 0;
    std::byte* out = nullptr;
    const std::byte* left = nullptr;
    const std::byte* right = nullptr;
    std::size_t count = 0;
};

class Run {
public:
    explicit Run(Workspace& workspace) : workspace_(workspace) {}

    // Takes the call over from the straight line, whose scratch it swaps for its own.
    void begin(std::shared_ptr<Plan> plan, const Operands& operands, Pages& scratch,
               Position position, Completion& completion, const FloatModes& modes);
    Activity advance();
    bool ended() const { return ended_; }
    // Lets go of the plan and of registered memory. The run may then begin again.
    void clear();

    // Both throw Error if the message breaks the protocol.
    MatchResult deliver(Endpoint& endpoint, const Envelope& envelope, Bytes payload,
                        bool must_take);
    void note_write(const Endpoint& endpoint, TaskId id, std::uint32_t token);

    // Prints the cause, once, and winds the call up. Throws nothing.
    void fail(Outcome outcome, std::string_view cause) noexcept;
    // For a failure that has been reported already, here or by another rank.
    void fail_in_silence(Outcome outcome, std::string_view cause) noexcept;
    // Ends at once. Only for when no queue pair is left.
    void abandon() noexcept;
    bool uses(const Endpoint& endpoint) const {
        return plan_->index_of(endpoint.peer()) < plan_->lanes.size();
    }
    // What the call is waiting for, for the stall report.
    std::string describe_stall() const;

    bool wants_host() const { return job_state_ == JobState::wanted; }
    const HostJob& take_host_job();
    void finish_host_job();

    const Plan& plan() const { return *plan_; }
    std::uint32_t sequence() const { return sequence_; }
    Outcome outcome() const { return outcome_; }
    HostReducer& reducer() const { return *reducer_; }
    // Those of the thread that started the call, whichever thread computes.
    const FloatModes& float_modes() const { return float_modes_; }
    Completion& completion() const { return *completion_; }
    std::size_t scratch_bytes() const { return scratch_.size(); }

    // The executor's bookkeeping.
    struct Slot {
        std::size_t index = 0;
        bool ready = false;
        bool asleep = false;
        bool queued_for_host = false;
        bool stirred = false;
        bool stall_reported = false;
        std::int64_t quiet_since_ms = 0;
    } slot;

private:
    enum class JobState : std::uint8_t { none, wanted, running };

    // How much a task does before the next gets its turn.
    static constexpr std::uint64_t slice_bytes = 32 * KiB;
    static constexpr std::uint64_t writes_in_flight = 4;

    const Task& task_of(TaskId id) const { return plan_->chain.tasks[id]; }
    Endpoint& endpoint_of(const Task& task) const { return *plan_->lane_of(task).endpoint; }

    // run.cpp
    void resume(Position position);
    MatchResult deliver_to_task(Endpoint& endpoint, const Envelope& envelope, Bytes payload,
                                bool must_take);
    Activity advance_task(TaskId id);
    Activity advance_local(TaskId id);
    void release(TaskId id, Edge edge);
    void set_done(TaskId id, std::uint64_t done);
    void finish(TaskId id);
    // How far the task may go, given its fragment edges and `slack` past its exchange edges.
    std::uint64_t frontier(const Task& task, std::uint64_t slack = 0) const;
    bool has_exchange_edge(const Task& task) const;
    std::uint64_t host_job_bytes(std::uint64_t available) const;
    Rendezvous& rendezvous_of(TaskId id);
    MemoryHandle register_range(TaskId id, const Place& place, Access access);
    std::uint64_t notify(const Task& task, MessageKind kind, Bytes body = {}, Bytes tail = {});

    // run_send.cpp
    Activity advance_signal(TaskId id);
    Activity advance_send(TaskId id);
    Activity open_send(TaskId id);
    Activity post_fragments(TaskId id);
    Activity post_writes(TaskId id);
    Activity see_off(TaskId id, std::uint64_t amount);
    Activity stall(TaskId id);
    bool post(const Task& task, Channel& channel, MessageKind kind, std::uint64_t offset,
              Bytes payload);
    void accept_grant(TaskId id, Bytes body);
    Activity serve_attach_grant(TaskId id);

    // run_wait.cpp
    MatchResult deliver_to_wait(TaskId id, const Envelope& envelope, Bytes payload, bool must_take);
    MatchResult accept_fragment(TaskId id, const Envelope& envelope, Bytes payload, bool must_take);
    Activity advance_wait(TaskId id);
    Activity choose_delivery(TaskId id);
    bool apply_inbox(TaskId id);
    std::uint64_t applicable(const Task& task, const TaskState& state,
                             std::uint64_t available) const;
    void apply(TaskId id, Bytes incoming);
    bool grant_stream(TaskId id);
    bool needs_host(const Task& task) const;

    // run_zero_copy.cpp
    bool lands_in_target(const Task& task, const Channel& bulk) const;
    bool try_writes(TaskId id);
    bool grant_writes(TaskId id);
    bool apply_flights(TaskId id);
    bool try_attach(TaskId id);
    Activity advance_attached(TaskId id);

    // run_tagged.cpp
    bool try_tagged(TaskId id, Offer& offer);
    Activity send_chunks(TaskId id);
    bool receive_chunks(TaskId id);
    bool apply_chunk(TaskId id);
    bool settle_chunks(TaskId id);

    // run_failure.cpp
    bool agrees(const Endpoint& endpoint, const Envelope& envelope);
    void fail_mismatch(const Endpoint& endpoint, std::string_view ours, std::string_view theirs);
    void hear_abort(const Endpoint& endpoint, std::uint32_t writes, Bytes cause);
    Activity wind_up();
    bool still_exposed(TaskId id) const;
    void end();

    Workspace& workspace_;
    std::shared_ptr<Plan> plan_;
    Addresses addresses_;
    HostReducer* reducer_ = nullptr;
    Completion* completion_ = nullptr;
    FloatModes float_modes_;
    std::uint32_t sequence_ = 0;
    std::uint64_t serial_ = 0;
    std::vector<TaskState> states_;
    std::vector<TaskId> active_;
    std::size_t unfinished_ = 0;
    Pages scratch_;

    HostJob job_;
    JobState job_state_ = JobState::none;
    Pages job_input_;

    Outcome outcome_ = Outcome::success;
    bool ended_ = false;
    bool peers_told_ = false;
    bool found_here_ = false;
    std::string cause_;
    struct Writes {
        std::uint32_t posted = 0;
        std::uint32_t landed = 0;
        // Once the peer has given up: how many it had posted.
        std::optional<std::uint32_t> promised;
    };
    // By peer of the chain.
    std::vector<Writes> writes_;
};

}  // namespace qpchain

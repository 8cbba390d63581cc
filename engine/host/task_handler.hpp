// What carries out one task of one call, and all that it may use to do so.
#pragma once

#include "engine/host/call_buffers.hpp"
#include "support/float_modes.hpp"

namespace qpchain {

class TaskHandler {
public:
    virtual ~TaskHandler() = default;

    // One turn: about CallBuffers::slice_bytes of copying, or one system call. True if it did
    // anything, and then it gets another. It also gets one when a message arrives or a dependency
    // advances. To wait for anything else it must join a wait queue, on every turn, as
    // TaskContext's functions do. Only here may it call TaskContext::finish; the handler is
    // destroyed afterwards.
    virtual bool advance() = 0;
    // The task need not be active yet. An Error from this or from advance() fails the endpoint.
    virtual MatchResult deliver(const Message& /*message*/) { throw Error("unexpected message"); }
    // The call has failed. Called on every pass until no peer, device or thread can touch the
    // call's buffers for this task, which it shows by returning true. Control messages are still
    // delivered.
    virtual bool abort() { return true; }
    // It has nothing more to do, and its task goes on by queue pairs.
    virtual bool gives_way() const { return false; }
    // It waits on the board, and gives way to any message that comes by queue pairs.
    virtual bool is_on_board() const { return false; }
};

using HandlerPointer = Recycler::Pointer<TaskHandler>;

// For each peer of a call.
struct PeerStatus {
    // The call counts among the endpoint's waiters.
    bool is_awaited = false;
    bool may_go_early = false;
    // What is expected to go eagerly, of the sends that have been considered for announcing.
    std::uint64_t eager_bytes = 0;
    // These tell whether its zero-copy writes may still land after an abort.
    std::uint32_t writes_posted = 0;
    std::uint32_t writes_landed = 0;
    // Once the peer has aborted: how many it had posted to us.
    std::optional<std::uint32_t> writes_at_abort;
};

// What the tasks of one call share.
struct CallState {
    CallState(ExecutorState& executor_state, TaskGraph& tasks)
        : state(executor_state), graph(tasks), buffers(state.memory) {}

    ExecutorState& state;
    TaskGraph& graph;
    std::shared_ptr<HostPlan> plan;
    CallBuffers buffers;
    std::uint32_t sequence = 0;
    std::uint64_t serial = 0;
    // Those of the thread that started the call, whichever thread computes.
    FloatModes float_modes;
    std::vector<PeerStatus> peers;
    // The plan's, or else a copy in which bundles have their real lengths.
    std::span<Task> tasks;

    // For the board:
    std::uint64_t number = 0;  // in its stream
    std::thread::id blocked_thread;
    // By HostPlan::posts. All before `next_post` have been made, or go by queue pairs.
    enum class PostState : std::uint8_t { unmade, made, by_queue_pairs };
    std::vector<PostState> posts;
    std::size_t next_post = 0;
};

// A block's two ends disagree on its length. It fails the call.
struct LengthMismatch : std::exception {
    LengthMismatch(Rank from, std::uint64_t here, std::uint64_t there)
        : rank(from), ours(here), theirs(there) {}

    Rank rank;
    std::uint64_t ours;
    std::uint64_t theirs;
};

class TaskContext {
public:
    TaskContext(CallState& call, TaskId id) : call_(call), task_(call.tasks[id]), id_(id) {}

    const Task& task() const { return task_; }
    TaskId id() const { return id_; }
    const HostPlan& plan() const { return *call_.plan; }
    CallState& call() const { return call_; }
    ExecutorState& state() const { return call_.state; }
    CallBuffers& buffers() const { return call_.buffers; }

    // The task in its graph; see TaskGraph.
    std::uint64_t done() const { return call_.graph.done(id_); }
    bool is_active() const { return call_.graph.is_active(id_); }
    bool is_exchanging() const { return call_.graph.is_exchanging(id_); }
    std::uint64_t frontier(std::uint64_t slack = 0) const {
        return std::min(task_.bytes, call_.graph.frontier(id_, slack));
    }
    void set_done(std::uint64_t bytes) const { call_.graph.set_done(id_, bytes); }
    void finish() const { call_.graph.finish(id_); }
    void wake() const { call_.graph.wake(id_); }

    // The rest is for signals, sends and waits.
    Flow& flow() const { return *call_.plan->flows[task_.peer]; }
    Endpoint& endpoint() const {
        return is_early ? *flow().peer->endpoint.early_if_any() : flow().peer->endpoint;
    }
    Channel& channel(Role role) const { return endpoint().channel(role); }
    PeerStatus& peer_status() const { return call_.peers[task_.peer]; }
    // The peer will do nothing more for this call, beyond any writes that it has promised.
    bool is_peer_gone() const { return endpoint().failed() || peer_status().writes_at_abort; }

    // Each of these returns false if the task must wait, and has it woken to try again. A task is
    // in one wait queue at a time: the last call in a turn decides which.
    bool connect(Role role) const;
    // Sends an envelope and a payload on the regular or the large-buffer role.
    bool post(Role role, MessageKind kind, std::uint64_t offset, Bytes payload) const;
    // `is_complete` says whether the task's sends on that role have completed locally.
    bool await_completion(Role role, bool is_complete) const;
    // For a post of the caller's own that found no credit or no room.
    void await_room(Role role) const;

    // Queues a CTS, FIN or ACK for the end of the pass, and returns its number. If it is the task's
    // last message, the task must not finish until await_sent is true.
    std::uint64_t notify(MessageKind kind, Bytes body = {}, Bytes tail = {}) const;
    bool await_sent(std::uint64_t number) const;
    Envelope envelope(MessageKind kind) const;

    // In a rendezvous: the index of this protocol's proposal in the RTS, and whether the message is
    // too long to be eager. Only then is the large-buffer role connected.
    std::uint32_t proposal_index = 0;
    bool is_long = false;
    // The message goes by the early endpoint.
    bool is_early = false;

private:
    CallState& call_;
    const Task& task_;
    TaskId id_;
};

}  // namespace qpchain

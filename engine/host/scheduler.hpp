// Decides which task runs next. It knows dependencies, and nothing of what a task does.
//
// A task gets a turn when it is woken: by a task that it depends on, by its own last turn if that
// did something, or from outside. A turn does a bounded slice of work, so tasks joined by fragment
// edges overlap and their data stays in cache. A task that lacks a shared resource joins a wait
// queue, and only the head of each queue is retried. So a pass costs the same however many calls
// are outstanding.
#pragma once

#include <vector>

#include "chain/chain.hpp"
#include "support/ticks.hpp"

namespace qpchain {

class Scheduler;
class TaskGraph;
class WaitQueue;

struct TaskNode {
    TaskGraph* graph = nullptr;
    // What later tasks may rely on: bytes written, or for a send, bytes free to be overwritten.
    std::uint64_t done = 0;
    // Whole edges from unfinished tasks, and fragment edges from tasks with nothing done.
    std::uint32_t blockers = 0;
    std::uint32_t idle_leaders = 0;
    bool is_hastened = false;
    bool finished = false;
    bool listed = false;  // in its graph's ready list
    bool woken = false;   // since its last turn began
    WaitQueue* queue = nullptr;
    TaskNode* previous = nullptr;
    TaskNode* next = nullptr;
};

// Tasks that wait for one resource, oldest first.
class WaitQueue {
private:
    friend class Scheduler;

    TaskNode* head_ = nullptr;
    TaskNode* tail_ = nullptr;
    std::uint32_t turns_of_head_ = 0;
    bool listed_ = false;
    WaitQueue* next_listed_ = nullptr;
};

// The tasks of one call. Only begin() allocates.
class TaskGraph {
public:
    explicit TaskGraph(Scheduler& scheduler) : scheduler_(scheduler) {}
    TaskGraph(const TaskGraph&) = delete;
    TaskGraph& operator=(const TaskGraph&) = delete;
    virtual ~TaskGraph() = default;

    std::uint64_t done(TaskId id) const { return nodes_[id].done; }
    bool is_active(TaskId id) const {
        return nodes_[id].blockers == 0 && (nodes_[id].idle_leaders == 0 || nodes_[id].is_hastened);
    }
    bool is_finished(TaskId id) const { return nodes_[id].finished; }
    bool has_one_task_left() const { return unfinished_ == 1; }
    // How far the task may go, given its fragment edges and `slack` past its exchange edges.
    std::uint64_t frontier(TaskId id, std::uint64_t slack = 0) const;
    // Whether the task would overwrite something that is still being sent.
    bool is_exchanging(TaskId id) const;

    void set_done(TaskId id, std::uint64_t done);
    void finish(TaskId id);
    void wake(TaskId id);
    // The task need not wait for those that it follows fragment by fragment to begin.
    void hasten(TaskId id) { nodes_[id].is_hastened = true; }
    // In a turn: the task wants another when it is first in this queue. This lasts for one turn.
    void wait_in(WaitQueue& queue) { wanted_queue_ = &queue; }

protected:
    // Scheduler::run must follow.
    void begin(const Chain& chain, bool is_timed = false);
    // When each task was first woken, and when it finished; 0 if it has not. Empty unless timed.
    const std::vector<std::pair<Ticks, Ticks>>& times() const { return times_; }
    // No task gets another turn. conclude() is called from the next pass on.
    void halt();

    // One turn. True if it did anything.
    virtual bool advance(TaskId id) noexcept = 0;
    // Called once all tasks are finished or halted, and again on each pass until it returns true.
    virtual bool conclude() noexcept = 0;

private:
    friend class Scheduler;

    bool take_turn(TaskId id);
    bool run_ready_tasks();

    Scheduler& scheduler_;
    const Chain* chain_ = nullptr;
    std::vector<TaskNode> nodes_;
    std::vector<TaskId> ready_;
    std::vector<std::pair<Ticks, Ticks>> times_;
    std::size_t unfinished_ = 0;
    WaitQueue* wanted_queue_ = nullptr;
    bool halted_ = false;
    // Also while it is being run, and once it has concluded.
    bool scheduled_ = false;
    TaskGraph* next_scheduled_ = nullptr;
};

class Scheduler {
public:
    // Gives a turn to the head of each wait queue, and to each task that is ready. True if anything
    // happened.
    bool advance();
    // The same for the ready tasks of one graph that has just begun.
    bool run(TaskGraph& graph);

private:
    friend class TaskGraph;

    void schedule(TaskGraph& graph);
    void move(TaskNode& node, WaitQueue* queue);
    bool retry(WaitQueue& queue);

    TaskGraph* first_scheduled_ = nullptr;
    TaskGraph* last_scheduled_ = nullptr;
    WaitQueue* listed_queues_ = nullptr;
};

}  // namespace qpchain

#include "engine/host/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace qpchain {
namespace {

// The head of a wait queue keeps its place while it moves, so that thousands of messages finish one
// after another and in cache. After this many turns it goes to the back, so that none starves.
constexpr std::uint32_t most_turns_at_head = 32;

}  // namespace

void TaskGraph::begin(const Chain& chain, bool is_timed) {
    times_.assign(is_timed ? chain.tasks.size() : 0, {});
    nodes_.assign(chain.tasks.size(), {.graph = this});
    ready_.clear();
    ready_.reserve(chain.tasks.size());
    chain_ = &chain;
    unfinished_ = chain.tasks.size();
    halted_ = false;
    scheduled_ = true;
    for (TaskId id = 0; id < chain.tasks.size(); ++id) {
        for (const Dependency& dependency : chain.dependencies_of(chain.tasks[id])) {
            if (dependency.edge == Edge::whole) ++nodes_[id].blockers;
            if (dependency.edge == Edge::fragment) ++nodes_[id].idle_leaders;
        }
        wake(id);
    }
}

std::uint64_t TaskGraph::frontier(TaskId id, std::uint64_t slack) const {
    const Task& task = chain_->tasks[id];
    std::uint64_t limit = task.bytes;
    for (const Dependency& dependency : chain_->dependencies_of(task)) {
        if (dependency.edge == Edge::whole) continue;
        limit = std::min(limit,
                         done(dependency.task) + (dependency.edge == Edge::exchange ? slack : 0));
    }
    return limit;
}

bool TaskGraph::is_exchanging(TaskId id) const {
    const Task& task = chain_->tasks[id];
    const auto dependencies = chain_->dependencies_of(task);
    return std::any_of(dependencies.begin(), dependencies.end(), [&](const Dependency& dependency) {
        return dependency.edge == Edge::exchange && done(dependency.task) < task.bytes;
    });
}

void TaskGraph::set_done(TaskId id, std::uint64_t done) {
    const std::uint64_t before = std::exchange(nodes_[id].done, done);
    if (done == before) return;
    for (const Dependency& successor : chain_->successors_of(chain_->tasks[id])) {
        if (successor.edge == Edge::fragment && before == 0) --nodes_[successor.task].idle_leaders;
        if (successor.edge != Edge::whole) wake(successor.task);
    }
}

void TaskGraph::finish(TaskId id) {
    const Task& task = chain_->tasks[id];
    set_done(id, task.bytes);
    nodes_[id].finished = true;
    if (!times_.empty()) times_[id].second = ticks_now();
    for (const Dependency& successor : chain_->successors_of(task)) {
        if (successor.edge == Edge::whole && --nodes_[successor.task].blockers == 0)
            wake(successor.task);
    }
    if (--unfinished_ == 0) scheduler_.schedule(*this);
}

void TaskGraph::wake(TaskId id) {
    TaskNode& node = nodes_[id];
    if (node.finished || !is_active(id) || halted_) return;
    node.woken = true;
    if (!times_.empty() && times_[id].first == 0) times_[id].first = ticks_now();
    if (!std::exchange(node.listed, true)) ready_.push_back(id);
    scheduler_.schedule(*this);
}

void TaskGraph::halt() {
    halted_ = true;
    for (TaskNode& node : nodes_) scheduler_.move(node, nullptr);
    scheduler_.schedule(*this);
}

bool TaskGraph::take_turn(TaskId id) {
    TaskNode& node = nodes_[id];
    node.woken = false;
    wanted_queue_ = nullptr;
    const bool worked = advance(id);
    if (halted_) return true;
    WaitQueue* queue = node.finished ? nullptr : wanted_queue_;
    if (worked && queue == nullptr && !node.finished) {
        if (node.previous == nullptr) queue = node.queue;
        if (queue == nullptr) wake(id);
    }
    scheduler_.move(node, queue);
    return worked;
}

bool TaskGraph::run_ready_tasks() {
    bool worked = false;
    // By index: a task may wake others, which then get their turn at once.
    for (std::size_t i = 0; i < ready_.size() && !halted_; ++i) {
        const TaskNode& node = nodes_[ready_[i]];
        if (node.woken && !node.finished && take_turn(ready_[i])) worked = true;
    }
    std::erase_if(ready_, [this](TaskId id) {
        TaskNode& node = nodes_[id];
        node.listed = node.woken && !node.finished;
        return !node.listed;
    });
    return worked;
}

void Scheduler::schedule(TaskGraph& graph) {
    if (std::exchange(graph.scheduled_, true)) return;
    graph.next_scheduled_ = nullptr;
    (first_scheduled_ == nullptr ? first_scheduled_ : last_scheduled_->next_scheduled_) = &graph;
    last_scheduled_ = &graph;
}

void Scheduler::move(TaskNode& node, WaitQueue* queue) {
    if (node.queue == queue) return;
    if (WaitQueue* old = std::exchange(node.queue, queue)) {
        if (node.previous == nullptr) old->turns_of_head_ = 0;
        (node.previous != nullptr ? node.previous->next : old->head_) = node.next;
        (node.next != nullptr ? node.next->previous : old->tail_) = node.previous;
    }
    node.previous = node.next = nullptr;
    if (queue == nullptr) return;
    node.previous = std::exchange(queue->tail_, &node);
    (node.previous != nullptr ? node.previous->next : queue->head_) = &node;
    if (!std::exchange(queue->listed_, true))
        queue->next_listed_ = std::exchange(listed_queues_, queue);
}

bool Scheduler::retry(WaitQueue& queue) {
    bool worked = false;
    while (TaskNode* const node = queue.head_) {
        TaskGraph& graph = *node->graph;
        const bool moved = graph.take_turn(static_cast<TaskId>(node - graph.nodes_.data()));
        worked = worked || moved;
        if (queue.head_ != node) continue;
        if (moved && ++queue.turns_of_head_ == most_turns_at_head) {
            move(*node, nullptr);
            move(*node, &queue);
        }
        break;
    }
    return worked;
}

bool Scheduler::run(TaskGraph& graph) {
    const bool worked = graph.run_ready_tasks();
    const bool is_over = graph.halted_ || graph.unfinished_ == 0;
    if (is_over && graph.conclude()) return true;
    graph.scheduled_ = false;
    if (is_over || !graph.ready_.empty()) schedule(graph);
    return worked;
}

bool Scheduler::advance() {
    bool worked = false;
    for (WaitQueue* next = std::exchange(listed_queues_, nullptr); next != nullptr;) {
        WaitQueue& queue = *std::exchange(next, next->next_listed_);
        if (retry(queue)) worked = true;
        queue.listed_ = queue.head_ != nullptr;
        if (queue.listed_) queue.next_listed_ = std::exchange(listed_queues_, &queue);
    }
    for (TaskGraph* next = std::exchange(first_scheduled_, nullptr); next != nullptr;) {
        if (run(*std::exchange(next, next->next_scheduled_))) worked = true;
    }
    return worked;
}

}  // namespace qpchain

// Turns one rank's part in an algorithm, written as a sequential program, into a chain.
//
// The chain computes what the program would with buffered sends, and orders only the tasks that
// touch the same bytes. Tasks on identical ranges are joined fragment by fragment, so forwarding
// or reducing what has just arrived is a pipeline without further ado. `After` is for order that
// the data does not imply.
//
// An empty transfer is dropped, at both ends alike. A send to oneself and its wait become a copy.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "chain/builder/access_history.hpp"
#include "chain/builder/region.hpp"
#include "chain/chain.hpp"

namespace qpchain {

// In place of a task that was dropped, or of none at all.
inline constexpr TaskId no_task = UINT32_MAX;

// Keeps at most `width` of the tasks that pass through it active at once.
class Throttle {
public:
    explicit Throttle(std::size_t width) : width_(width) {}

    // The task that `task` must follow.
    TaskId admit(TaskId task) {
        admitted_.push_back(task);
        return admitted_.size() > width_ ? admitted_[admitted_.size() - 1 - width_] : no_task;
    }

private:
    std::size_t width_;
    std::vector<TaskId> admitted_;
};

// What a task follows as a whole: nothing, one task, or its turn in a throttle.
class After {
public:
    After(TaskId task = no_task) : task_(task) {}
    After(Throttle& throttle) : throttle_(&throttle) {}

    TaskId predecessor_of(TaskId task) const { return throttle_ ? throttle_->admit(task) : task_; }

private:
    TaskId task_ = no_task;
    Throttle* throttle_ = nullptr;
};

// What a wait does with the bytes that arrive.
struct Incoming {
    Incoming(Region into) : target(into) {}
    // target = incoming op local if `from_lower` (ranks), else local op incoming.
    Incoming(Region into, Region local, bool from_lower)
        : target(into),
          source(local),
          combine(from_lower ? Combine::incoming_left : Combine::incoming_right) {}

    Region target;
    Region source;
    Combine combine = Combine::store;
};

class ChainBuilder {
public:
    explicit ChainBuilder(Rank self) : self_(self) {}

    // Fresh scratch space, starting on a cache line.
    Region scratch(std::uint64_t bytes);

    TaskId signal(Rank peer, After after = {});
    TaskId await_signal(Rank peer, After after = {});

    void send(Rank peer, Region source, After after = {});
    // The same bytes to several peers, which a transport may stage once. They may then advance
    // only together, so no reader's wait may depend on another's.
    void multicast(std::span<const Rank> peers, Region source);
    void wait(Rank peer, const Incoming& incoming, After after = {});
    // A wait that may overwrite what is still on its way to `peer`, while `peer` does likewise.
    void wait_swapping(Rank peer, const Incoming& incoming, After after = {});
    void exchange(Rank peer, Region outgoing, const Incoming& incoming);

    // Does nothing if the two are the same.
    void copy(Region target, Region source);
    void reduce(Region target, Region left, Region right);

    std::size_t tasks() const { return chain_.tasks.size(); }
    // Transfers that were empty.
    std::size_t dropped() const { return dropped_; }

    // Throws an Error if this rank's sends to itself do not pair up with its waits.
    Chain finish() &&;

private:
    TaskId add(Task task, Rank peer, After after, bool swapping = false);
    void add_send(Rank peer, Region source, After after, std::uint32_t share);
    void add_wait(Rank peer, const Incoming& incoming, After after, bool swapping);
    void number_steps();
    void link_successors();

    Rank self_;
    // Until finish(), Task::peer holds a rank.
    Chain chain_;
    AccessHistory history_;
    std::vector<Dependency> earlier_;
    std::vector<Region> to_self_;
    std::size_t taken_from_self_ = 0;
    std::size_t dropped_ = 0;
    std::uint32_t shares_ = 0;
};

}  // namespace qpchain

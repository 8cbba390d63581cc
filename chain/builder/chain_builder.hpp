// Turns one rank's part in an algorithm, written as a sequential program, into a chain.
//
// The chain computes what the program would with buffered sends, and orders only the tasks that
// touch the same bytes. Tasks on identical ranges are joined fragment by fragment, so forwarding
// or reducing what has just arrived is a pipeline without further ado. `After` is for order that
// the data does not imply.
//
// An empty transfer is dropped, at both ends alike. A send to oneself and its wait become a copy.
//
// A rank's posts on its node's board are read one at a time, in the order in which they are written
// here. So no reader of one may depend on a later one.
#pragma once

#include <cstdint>
#include <optional>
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

// How a message travels, beside its peer. Both ends must say the same.
struct Route {
    // If not 0, by the node's board. No two of a sender's posts may have the same label.
    std::uint32_t label = 0;
    bool is_bundle = false;
};

class ChainBuilder {
public:
    explicit ChainBuilder(Rank self) : self_(self) {}
    // For refit(): the tasks that are added take the places of this chain's.
    ChainBuilder(Rank self, Chain earlier);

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
    TaskId latest_wait() const { return latest_wait_; }

    void send(Rank peer, Region source, Route route);
    void wait(Rank peer, const Incoming& incoming, Route route);
    // One post for all the readers, which must be other ranks and differ.
    void post(std::span<const Rank> readers, Region source, Route route);
    void post_signal(std::span<const Rank> readers, Route route, After after);
    TaskId await_signal(Rank peer, Route route, After after);

    // Does nothing if the two are the same.
    void copy(Region target, Region source);
    void reduce(Region target, Region left, Region right);

    // Returns the capacity that a bundle needs for each parcel.
    std::uint64_t set_longest_parcel(std::uint64_t bytes);
    // Empty blocks are left out.
    void bundle(Region target, std::span<const Parcel> parcels);
    void merge(Region target, Region bundles, std::uint32_t count);
    void unbundle(Region source, std::span<const Parcel> parcels);

    std::size_t tasks() const { return chain_.tasks.size(); }
    // Transfers that were empty.
    std::size_t dropped() const { return dropped_; }

    // Throws an Error if this rank's sends to itself do not pair up with its waits.
    Chain finish() &&;
    // The earlier chain with the new offsets and lengths, if the tasks are otherwise the same. It
    // keeps its edges, so the caller must know that the same ranges meet as before.
    std::optional<Chain> refit() &&;

private:
    TaskId add(Task task, Rank peer, After after, bool swapping = false);
    TaskId replace_next(const Task& task, Rank peer);
    void add_send(Rank peer, Region source, After after, std::uint32_t share, Route route = {});
    void add_with_parcels(Task task, std::span<const Parcel> parcels);
    void add_wait(Rank peer, const Incoming& incoming, After after, bool swapping,
                  Route route = {});
    void number_steps();
    void link_successors();

    Rank self_;
    TaskId latest_wait_ = no_task;
    // Until finish(), Task::peer holds a rank.
    Chain chain_;
    AccessHistory history_;
    std::vector<Dependency> earlier_;
    std::vector<Region> to_self_;
    std::size_t taken_from_self_ = 0;
    std::size_t dropped_ = 0;
    std::uint32_t shares_ = 0;
    // While refitting: the tasks replaced so far, and whether all have been like the earlier ones.
    std::optional<TaskId> replaced_;
    bool fits_ = true;
};

}  // namespace qpchain

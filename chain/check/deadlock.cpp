// Each fragment of a task has two moments: it begins (a send announces it, a wait accepts it) and
// it ends (it has left, or has been stored). Every rule of the engine says that one moment of
// fragment f comes before another of
//
//   the same fragment     a fragment edge; a wait accepts what is announced; a send ends only once
//                         its wait has accepted, since nothing is buffered
//   fragment f + 1        a task takes its fragments in turn; an exchange edge lets a wait accept
//                         one fragment more than has been sent; shared sends keep in step
//   the first fragment,   a whole edge; the next step to the same peer, in case a transport
//   after the last        carries one at a time; a rank's next post, in case its board has
//                         room for one
//
// The rules are the same for every f, so the graph needs only two nodes a task. Around a cycle,
// arcs of the second kind gain one fragment each, and an arc of the third loses any number. So for
// some length there is a deadlock exactly if a cycle has only arcs of the first kind, or any of
// the third.
#include <algorithm>
#include <map>
#include <numeric>

#include "chain/builder/matching.hpp"
#include "chain/check/checker.hpp"
#include "chain/check/fault.hpp"

namespace qpchain::check {
namespace {

using Moment = std::uint32_t;

enum class Lag : std::uint8_t { same_fragment, next_fragment, whole_task };

struct Arc {
    Moment from;
    Moment to;
    Lag lag;
};

// Labels the strongly connected components of the arcs up to `most`, by Tarjan's algorithm.
std::vector<Moment> components(Moment count, const std::vector<Arc>& arcs, Lag most) {
    std::vector<std::uint32_t> first(count + 1);
    for (const Arc& arc : arcs) first[arc.from] += arc.lag <= most ? 1 : 0;
    std::partial_sum(first.begin(), first.end(), first.begin());
    std::vector<Moment> targets(first.back());
    for (const Arc& arc : arcs) {
        if (arc.lag <= most) targets[--first[arc.from]] = arc.to;
    }

    constexpr Moment unset = UINT32_MAX;
    std::vector<Moment> order(count, unset);
    std::vector<Moment> low(count);
    std::vector<Moment> component(count, unset);
    std::vector<std::uint32_t> next = first;
    std::vector<Moment> path;
    std::vector<Moment> open;
    Moment visited = 0;
    const auto enter = [&](Moment moment) {
        order[moment] = low[moment] = visited++;
        path.push_back(moment);
        open.push_back(moment);
    };
    for (Moment start = 0; start < count; ++start) {
        if (order[start] == unset) enter(start);
        while (!path.empty()) {
            const Moment at = path.back();
            if (next[at] < first[at + 1]) {
                const Moment to = targets[next[at]++];
                if (order[to] == unset) {
                    enter(to);
                } else if (component[to] == unset) {
                    low[at] = std::min(low[at], order[to]);
                }
                continue;
            }
            path.pop_back();
            if (!path.empty()) low[path.back()] = std::min(low[path.back()], low[at]);
            for (; low[at] == order[at] && component[at] == unset; open.pop_back()) {
                component[open.back()] = at;
            }
        }
    }
    return component;
}

class MomentGraph {
public:
    explicit MomentGraph(std::span<const Chain> chains) : chains_(chains) {
        for (const Chain& chain : chains) {
            first_moment_.push_back(first_moment_.back() +
                                    static_cast<Moment>(2 * chain.tasks.size()));
        }
        for (Rank rank = 0; rank < std::ssize(chains); ++rank) add_chain(rank);
    }

    // Throws if an arc of this kind lies on a cycle of such arcs and lesser ones.
    void forbid_cycles_through(Lag lag) const {
        const std::vector<Moment> component = components(first_moment_.back(), arcs_, lag);
        for (const Arc& arc : arcs_) {
            if (arc.lag != lag || component[arc.from] != component[arc.to]) continue;
            const TaskOfRank stuck = task_at(arc.to);
            const TaskOfRank awaited = task_at(arc.from);
            throw fault(stuck.rank, stuck.task,
                        cat("deadlock when sends are not buffered: it and rank ", awaited.rank,
                            " task ", awaited.task, " lie on a cycle"));
        }
    }

private:
    Moment begin(Rank rank, TaskId task) const {
        return first_moment_[static_cast<std::size_t>(rank)] + 2 * task;
    }
    Moment end(Rank rank, TaskId task) const { return begin(rank, task) + 1; }
    TaskOfRank task_at(Moment moment) const {
        const auto at = std::upper_bound(first_moment_.begin(), first_moment_.end(), moment) - 1;
        return {static_cast<Rank>(at - first_moment_.begin()), (moment - *at) / 2};
    }
    void add(Moment from, Moment to, Lag lag) { arcs_.push_back({from, to, lag}); }

    void add_chain(Rank rank) {
        const Chain& chain = chains_[static_cast<std::size_t>(rank)];
        std::map<std::uint32_t, TaskId> first_to_share;
        for (TaskId id = 0; id < chain.tasks.size(); ++id) {
            const Task& task = chain.tasks[id];
            add(begin(rank, id), end(rank, id), Lag::same_fragment);
            if (task.bytes != 0) add(end(rank, id), begin(rank, id), Lag::next_fragment);
            for (const Dependency& dependency : chain.dependencies_of(task)) {
                add_edge(rank, id, dependency);
            }
            if (task.share != 0) {
                const TaskId first = first_to_share.try_emplace(task.share, id).first->second;
                add(end(rank, id), begin(rank, first), Lag::next_fragment);
                add(end(rank, first), begin(rank, id), Lag::next_fragment);
            }
            if (has_peer(task)) add_transfer(rank, id);
        }
        add_posts(rank);
    }

    void add_posts(Rank rank) {
        const Chain& chain = chains_[static_cast<std::size_t>(rank)];
        TaskId previous = 0;
        TaskId previous_end = 0;
        for (TaskId id = 0; id < chain.tasks.size(); ++id) {
            if (chain.tasks[id].label == 0 || !is_outgoing(chain.tasks[id])) continue;
            if (id < previous_end) {
                add(begin(rank, previous), begin(rank, id), Lag::same_fragment);
                continue;
            }
            for (TaskId each = previous; each < previous_end; ++each)
                add(end(rank, each), begin(rank, id), Lag::whole_task);
            previous = id;
            previous_end = id + chain.post_length(id);
        }
    }

    void add_edge(Rank rank, TaskId id, Dependency dependency) {
        const Moment before = end(rank, dependency.task);
        switch (dependency.edge) {
            case Edge::whole: return add(before, begin(rank, id), Lag::whole_task);
            case Edge::fragment: return add(before, begin(rank, id), Lag::same_fragment);
            case Edge::exchange:
                add(before, begin(rank, id), Lag::next_fragment);
                return add(before, end(rank, id), Lag::same_fragment);
        }
    }

    void add_transfer(Rank rank, TaskId id) {
        const Chain& chain = chains_[static_cast<std::size_t>(rank)];
        const Task& task = chain.tasks[id];
        const ChainPeer& peer = chain.peers[task.peer];
        if (task.step > 0) {
            const TaskId previous = (is_outgoing(task) ? peer.sends : peer.waits)[task.step - 1];
            add(end(rank, previous), begin(rank, id), Lag::whole_task);
        }
        const auto wait = other_end(chains_, rank, task);
        if (!wait || !is_outgoing(task)) return;
        add(begin(rank, id), begin(wait->rank, wait->task), Lag::same_fragment);
        add(begin(wait->rank, wait->task), end(rank, id), Lag::same_fragment);
    }

    std::span<const Chain> chains_;
    std::vector<Moment> first_moment_{0};
    std::vector<Arc> arcs_;
};

}  // namespace

void freedom_from_deadlock(std::span<const Chain> chains) {
    const MomentGraph graph(chains);
    graph.forbid_cycles_through(Lag::same_fragment);
    graph.forbid_cycles_through(Lag::whole_task);
}

}  // namespace qpchain::check

// Every entry happens once all its causes have, and a flag never falls. So the calls complete in
// every order that devices may choose if the causes have no cycle, and two events are ordered in
// all of them if one is among the other's causes, at any remove.
#include <algorithm>
#include <tuple>
#include <utility>

#include "chain/check/checker.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

using EventId = WorkGraph::EventId;
using Event = WorkGraph::Event;

class QueueChecker {
public:
    QueueChecker(std::span<const WorkGraph::Programs> calls, std::uint32_t window)
        : graph_(calls, window),
          events_(graph_.events()),
          calls_(static_cast<std::uint32_t>(calls.size())),
          ranks_(static_cast<Rank>(calls.front().size())),
          position_(events_.size()),
          visited_in_(events_.size()) {
        put_in_order();
    }

    void fences() const {
        for (EventId id = 0; id < events_.size(); ++id) {
            const WorkEntry* entry = events_[id].entry;
            if (entry == nullptr || entry->is_fenced || entry->waits()) continue;
            const Event& before = events_[events_[id].causes.front()];
            if (before.entry != nullptr && before.call == events_[id].call &&
                (before.entry->waits() || before.entry->kind == WorkKind::read))
                throw Error(graph_.describe(id) + " has no fence, and may run ahead of its wait");
        }
    }

    void writes() {
        struct Touch {
            Region region;
            TaskId task;
            EventId event;
            bool writes;
        };
        std::map<std::pair<std::uint32_t, Rank>, std::vector<Touch>> touches;
        std::map<std::tuple<std::uint32_t, Rank, TaskId>, std::uint64_t> written;
        for (EventId id = 0; id < events_.size(); ++id) {
            const Event& event = events_[id];
            if (event.entry == nullptr || !event.entry->writes()) continue;
            const WorkEntry& piece = *event.entry;
            const auto part_of = [&piece](Place place) {
                return Region{place.buffer, place.offset + piece.offset, piece.bytes};
            };
            const TaskId wait = graph_.wait_met_by(event);
            const Task& send = graph_.program(event.call, event.rank).chain.tasks[piece.task];
            const Place target = graph_.program(event.call, event.peer).chain.tasks[wait].target;
            require(graph_.start(event.call, event.peer), id, "writes before its target is free");
            require(id, graph_.finish(event.call, event.peer), "may miss a write");
            std::uint64_t& so_far = written[{event.call, event.rank, piece.task}];
            if (std::exchange(so_far, so_far + piece.bytes) != piece.offset)
                throw Error(graph_.describe(id) + " does not follow on the piece before it");
            touches[{event.call, event.rank}].push_back(
                {part_of(send.source), piece.task, id, false});
            touches[{event.call, event.peer}].push_back({part_of(target), wait, id, true});
        }
        for (const auto& entry : touches) {
            for (const Touch& write : entry.second) {
                for (const Touch& other :
                     write.writes ? std::span(entry.second) : std::span<const Touch>()) {
                    if (write.task == other.task || !write.region.overlaps(other.region)) continue;
                    const auto [first, second] = write.task < other.task
                                                     ? std::pair{write.event, other.event}
                                                     : std::pair{other.event, write.event};
                    require(first, second, "may touch its bytes too soon");
                }
            }
        }
        for_each_program([&](std::uint32_t call, Rank rank, const WorkProgram& program) {
            for (TaskId id = 0; id < program.chain.tasks.size(); ++id) {
                const Task& task = program.chain.tasks[id];
                if (task.kind == TaskKind::send && written[{call, rank, id}] != task.bytes)
                    throw Error(cat("rank ", rank, " does not write all of task ", id));
            }
        });
    }

    // The host's tasks run in list order, before and after all that the queues do.
    void host_tasks() const {
        for_each_program([](std::uint32_t, Rank rank, const WorkProgram& program) {
            const Chain& chain = program.chain;
            enum Phase : std::uint8_t { never, before, on_queues, after };
            std::vector<Phase> phases(chain.tasks.size(), never);
            for (const TaskId id : program.before) phases[id] = before;
            for (const TaskId id : program.after) phases[id] = after;
            bool is_sound =
                std::ranges::is_sorted(program.before) && std::ranges::is_sorted(program.after);
            for (TaskId id = 0; id < chain.tasks.size(); ++id) {
                const Task& task = chain.tasks[id];
                if (has_peer(task)) phases[id] = on_queues;
                is_sound = is_sound && phases[id] != never && task.combine == Combine::store;
                for (const Dependency& dependency : chain.dependencies_of(task))
                    is_sound = is_sound && phases[dependency.task] <= phases[id];
                if (!is_sound) throw Error(cat("rank ", rank, " cannot run task ", id, " in time"));
            }
        });
    }

    void counters() {
        for (EventId id = 0; id < events_.size(); ++id) {
            const Event& event = events_[id];
            if (event.entry == nullptr || event.entry->kind != WorkKind::add) continue;
            require(id, graph_.finish(event.call, event.peer), "may miss a signal");
            if (event.call >= WorkProgram::counter_sets) {
                require(graph_.finish(event.call - WorkProgram::counter_sets, event.peer), id,
                        "may move a counter that is still awaited");
            }
        }
    }

    void synchronisation(std::uint32_t call) {
        for (Rank rank = 0; rank < ranks_; ++rank) {
            reaches(graph_.finish(call, rank), 0, std::nullopt);
            for (Rank other = 0; other < ranks_; ++other) {
                if (visited_in_[graph_.start(call, other)] != searches_)
                    throw Error(cat("rank ", rank, " may finish before rank ", other, " starts"));
            }
        }
    }

private:
    template <class Visit>
    void for_each_program(const Visit& visit) const {
        for (std::uint32_t call = 0; call < calls_; ++call) {
            for (Rank rank = 0; rank < ranks_; ++rank)
                visit(call, rank, graph_.program(call, rank));
        }
    }

    void put_in_order() {
        std::vector<std::vector<EventId>> effects(events_.size());
        std::vector<std::size_t> missing(events_.size());
        std::vector<EventId> order;
        for (EventId id = 0; id < events_.size(); ++id) {
            for (const EventId cause : events_[id].causes) effects[cause].push_back(id);
            missing[id] = events_[id].causes.size();
            if (missing[id] == 0) order.push_back(id);
        }
        for (std::uint32_t next = 0; next < order.size(); ++next) {
            position_[order[next]] = next;
            for (const EventId effect : effects[order[next]]) {
                if (--missing[effect] == 0) order.push_back(effect);
            }
        }
        for (EventId id = 0; id < events_.size(); ++id) {
            if (missing[id] > 0 && events_[id].entry != nullptr)
                throw Error("deadlock: " + graph_.describe(id) + " waits for ever");
        }
    }

    // Searches back from `from`, over events at `least_position` or later.
    bool reaches(EventId from, std::uint32_t least_position, std::optional<EventId> wanted) {
        ++searches_;
        std::vector<EventId> found{from};
        for (std::size_t next = 0; next < found.size(); ++next) {
            for (const EventId cause : events_[found[next]].causes) {
                if (cause == wanted) return true;
                if (position_[cause] >= least_position &&
                    std::exchange(visited_in_[cause], searches_) != searches_)
                    found.push_back(cause);
            }
        }
        return false;
    }

    void require(EventId first, EventId second, const char* otherwise) {
        if (reaches(second, position_[first], first)) return;
        throw Error(cat(graph_.describe(second), " ", otherwise, ": it does not follow ",
                        graph_.describe(first)));
    }

    WorkGraph graph_;
    const std::vector<Event>& events_;
    std::uint32_t calls_;
    Rank ranks_;
    // In one order in which all can happen.
    std::vector<std::uint32_t> position_;
    std::vector<std::uint64_t> visited_in_;
    std::uint64_t searches_ = 0;
};

}  // namespace

void check_programs(std::span<const WorkGraph::Programs> calls,
                    std::span<const Contract* const> contracts, std::uint32_t window) {
    for (std::size_t call = 0; call < calls.size(); ++call) {
        if (call > 0 && calls[call].data() == calls[call - 1].data()) continue;
        std::vector<Chain> chains;
        for (const WorkProgram& program : calls[call]) chains.push_back(program.chain);
        check_chains(chains, *contracts[call]);
    }
    QueueChecker checker(calls, window);
    checker.fences();
    checker.host_tasks();
    checker.writes();
    checker.counters();
    for (std::uint32_t call = 0; call < calls.size(); ++call) {
        if (contracts[call]->synchronises) checker.synchronisation(call);
    }
}

}  // namespace qpchain

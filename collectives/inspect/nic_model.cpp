#include "collectives/inspect/nic_model.hpp"

#include <algorithm>
#include <queue>

#include "chain/nic/work_graph.hpp"

namespace qpchain {
namespace {

class NicModel {
public:
    NicModel(const WorkGraph& graph, const Machine& machine, const Topology& topology)
        : graph_(graph),
          events_(graph.events()),
          machine_(machine),
          topology_(topology),
          times_(events_.size()),
          ports_(static_cast<std::size_t>(topology.node_count())) {}

    double run() {
        std::vector<std::vector<EventId>> effects(events_.size());
        std::vector<std::size_t> missing(events_.size());
        // Ports serve requests in the order in which those become ready.
        using Ready = std::pair<double, EventId>;
        std::priority_queue<Ready, std::vector<Ready>, std::greater<>> ready;
        for (EventId id = 0; id < events_.size(); ++id) {
            for (const EventId cause : events_[id].causes) effects[cause].push_back(id);
            missing[id] = events_[id].causes.size();
            if (missing[id] == 0) ready.emplace(0, id);
        }
        double end = 0;
        while (!ready.empty()) {
            const auto [time, id] = ready.top();
            ready.pop();
            carry_out(id, time);
            end = std::max(end, times_[id].completes);
            for (const EventId effect : effects[id]) {
                if (--missing[effect] == 0) ready.emplace(time_of_causes(effect), effect);
            }
        }
        return end;
    }

private:
    using EventId = WorkGraph::EventId;

    // When its queue goes on, when the peer sees it, and when its own rank knows that.
    struct Times {
        double leaves = 0;
        double lands = 0;
        double completes = 0;
    };

    struct Port {
        double sends_until = 0;
        double receives_until = 0;
    };

    static double nanoseconds(std::uint64_t bytes, std::uint64_t megabytes_per_second) {
        return static_cast<double>(bytes) * 1e3 / static_cast<double>(megabytes_per_second);
    }

    double time_of_causes(EventId id) const {
        const WorkGraph::Event& event = events_[id];
        double time = 0;
        for (const EventId cause : event.causes) {
            const WorkGraph::Event& earlier = events_[cause];
            const Times& times = times_[cause];
            if (earlier.rank != event.rank) {
                const bool wakes = event.entry != nullptr && event.entry->waits();
                time = std::max(time,
                                times.lands + (wakes ? static_cast<double>(machine_.nic_wake) : 0));
            } else {
                const bool needs_answer = event.entry == nullptr || event.entry->is_fenced;
                time = std::max(time, needs_answer ? times.completes : times.leaves);
            }
        }
        return time;
    }

    double host_time(const WorkProgram& program, const std::vector<TaskId>& tasks) const {
        double time = 0;
        for (const TaskId id : tasks) {
            const Task& task = program.chain.tasks[id];
            time +=
                static_cast<double>(machine_.task_overhead) +
                nanoseconds(task.bytes, task.kind == TaskKind::copy ? machine_.copy_bandwidth
                                                                    : machine_.reduce_bandwidth);
        }
        return time;
    }

    double posting_time(const WorkProgram& program) const {
        std::uint64_t time = 0;
        for (const WorkQueue& queue : program.queues)
            time += machine_.network.overhead +
                    (queue.entries.size() + queue.receives) * machine_.nic_post;
        return static_cast<double>(time);
    }

    void carry_out(EventId id, double time) {
        const WorkGraph::Event& event = events_[id];
        const WorkProgram& program = graph_.program(0, event.rank);
        if (event.entry == nullptr) {
            time += id == graph_.start(0, event.rank)
                        ? host_time(program, program.before) + posting_time(program)
                        : host_time(program, program.after);
        }
        if (event.entry == nullptr || event.entry->waits()) {
            times_[id] = {time, time, time};
            return;
        }
        const auto latency = static_cast<double>(machine_.network.latency);
        const double busy = std::max(static_cast<double>(machine_.network_gap),
                                     nanoseconds(event.entry->bytes, machine_.network.bandwidth));
        Port& from = ports_[static_cast<std::size_t>(topology_.seat(event.rank).node)];
        Port& to = ports_[static_cast<std::size_t>(topology_.seat(event.peer).node)];
        const double begins = std::max(time, from.sends_until);
        from.sends_until = begins + busy;
        to.receives_until = std::max(begins + latency, to.receives_until) + busy;
        times_[id] = {from.sends_until, to.receives_until, to.receives_until + latency};
    }

    const WorkGraph& graph_;
    const std::vector<WorkGraph::Event>& events_;
    const Machine& machine_;
    const Topology& topology_;
    std::vector<Times> times_;
    std::vector<Port> ports_;
};

}  // namespace

double simulate_programs(std::span<const WorkProgram> programs, const Machine& machine,
                         const Topology& topology) {
    const WorkGraph graph({&programs, 1}, 1);
    return NicModel(graph, machine, topology).run();
}

}  // namespace qpchain

#include "collectives/inspect/nic_report.hpp"

#include <utility>

#include "collectives/inspect/nic_model.hpp"
#include "collectives/inspect/table.hpp"

namespace qpchain {
namespace {

// In a larger job, the chains of so many stand for all.
constexpr Rank most_consulted_ranks = 1024;
// Bounds the simulator's time and memory.
constexpr std::size_t most_simulated_entries = 1'500'000;

NicChoice agreed_on(Mechanism mechanism, const Scenario& scenario, Form form, Rank rank,
                    const AlgorithmRules& rules) {
    const std::shared_ptr<const Topology> topology = topology_of(scenario);
    NicChoice own = compile_for_nic(call_of(scenario, topology, rank), form, rules, mechanism);
    for (Rank other = 0; own.program && other < std::min(scenario.ranks, most_consulted_ranks);
         ++other) {
        NicChoice theirs =
            compile_for_nic(call_of(scenario, topology, other), form, rules, mechanism);
        if (theirs.program) continue;
        theirs.reason = cat("at rank ", other, ", ", theirs.reason);
        return theirs;
    }
    return own;
}

std::string entry_text(const WorkProgram& program, const WorkEntry& entry) {
    const auto piece = [&] {
        return cat(entry.bytes, " bytes of task ", entry.task,
                   entry.offset == 0 ? "" : cat(", from byte ", entry.offset));
    };
    switch (entry.kind) {
        case WorkKind::write: return "write " + piece();
        case WorkKind::write_notice: return cat("write ", piece(), ", with immediate");
        case WorkKind::send: return "send, held until the peer starts";
        case WorkKind::read: return "read a spare word";
        case WorkKind::tell_ready: return "write the ready flag";
        case WorkKind::await_ready: return "wait for the peer's ready flag";
        case WorkKind::tell_pieces: return cat("write the flag of piece ", entry.count);
        case WorkKind::await_pieces:
            return cat("wait for piece ", entry.count, " from rank ",
                       program.chain.peers[entry.index].rank);
        case WorkKind::add: return cat("add 1 to the peer's counter, for task ", entry.task);
        case WorkKind::await_count: break;
    }
    return cat("wait for counter ", entry.index, " to rise by ",
               program.counter_signals[entry.index]);
}

std::string tasks_text(std::string_view when, const std::vector<TaskId>& tasks) {
    std::vector<std::string> numbers;
    numbers.reserve(tasks.size());
    for (const TaskId id : tasks) numbers.push_back(cat(id));
    return tasks.empty() ? "" : cat("the host runs, at ", when, ", tasks ", join(numbers), "\n");
}

}  // namespace

NicChoice agreed_choice(const Scenario& scenario, const NicScenario& nic, Rank rank,
                        const AlgorithmRules& rules) {
    if (!nic.mechanism) return {.reason = cat(parameter_prefix, "offload is not nic")};
    NicChoice choice = agreed_on(*nic.mechanism, scenario, nic.form, rank, rules);
    if (choice.program || nic.mechanism == Mechanism::gate) return choice;
    NicChoice gated = agreed_on(Mechanism::gate, scenario, nic.form, rank, rules);
    return gated.program ? gated : choice;
}

std::string work_requests_text(const WorkProgram& program) {
    Table rows;
    std::size_t requests = 0;
    for (std::size_t index = 0; index < program.queues.size(); ++index) {
        const WorkQueue& queue = program.queues[index];
        std::string peer = cat("to rank ", program.chain.peers[index].rank);
        requests += queue.entries.size() + queue.receives;
        for (std::uint32_t i = 0; i < queue.receives; ++i)
            rows.push_back({std::exchange(peer, ""), "receive"});
        for (const WorkEntry& entry : queue.entries) {
            rows.push_back({std::exchange(peer, ""),
                            cat(entry.is_fenced ? "fence, " : "", entry_text(program, entry))});
        }
    }
    return cat("work requests: ", requests, ", on ", program.queues.size(), " queue pairs\n\n",
               format_table(rows), tasks_text("the start", program.before),
               tasks_text("completion", program.after));
}

std::string nic_prediction_text(const Scenario& scenario, const NicScenario& nic,
                                const AlgorithmRules& rules, const Machine& machine) {
    const NicChoice first = agreed_choice(scenario, nic, 0, rules);
    if (!first.program) return cat("Not on the NIC: ", first.reason, ".\n");
    const Mechanism mechanism = first.program->mechanism;
    const std::string lead =
        cat("On the NIC, by ", name_of(mechanism), ", ", first.algorithm->name, " ");
    const std::shared_ptr<const Topology> topology = topology_of(scenario);
    std::vector<WorkProgram> programs;
    std::size_t entries = 0;
    std::size_t most_queues = 0;
    for (Rank rank = 0; rank < scenario.ranks; ++rank) {
        NicChoice own =
            compile_for_nic(call_of(scenario, topology, rank), nic.form, rules, mechanism);
        if (!own.program) return cat("Not on the NIC: at rank ", rank, ", ", own.reason, ".\n");
        for (const WorkQueue& queue : own.program->queues) entries += queue.entries.size();
        if (entries > most_simulated_entries) return lead + "is out of the simulator's reach.\n";
        most_queues = std::max(most_queues, own.program->queues.size());
        programs.push_back(std::move(*own.program));
    }
    return cat(lead, "takes ", microseconds_text(simulate_programs(programs, machine, *topology)),
               " us, with at most ", most_queues, " queue pairs on a rank.\n");
}

}  // namespace qpchain

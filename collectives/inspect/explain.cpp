#include "collectives/inspect/explain.hpp"

#include <array>

#include "chain/builder/matching.hpp"
#include "collectives/inspect/table.hpp"
#include "collectives/model/cost_model.hpp"

namespace qpchain {
namespace {

// "receive[1024+512]": 512 bytes at offset 1024.
std::string region_text(Place place, std::uint64_t bytes) {
    constexpr std::array<std::string_view, buffer_count> names{"send", "receive", "scratch"};
    return cat(names[static_cast<std::size_t>(place.buffer)], "[", place.offset, "+", bytes, "]");
}

struct TaskText {
    std::string action;
    std::string data;
};

TaskText task_text(const Chain& chain, const Task& task) {
    const std::string source = region_text(task.source, task.bytes);
    const std::string assign = region_text(task.target, task.bytes) + " = ";
    const auto peer = [&] {
        return cat("rank ", chain.peers[task.peer].rank,
                   task.label == 0 ? "" : cat(", post ", task.label));
    };
    switch (task.kind) {
        case TaskKind::signal: return {"signal " + peer(), ""};
        case TaskKind::send:
            return {"send to " + peer(),
                    task.share == 0 ? source : cat(source, ", share ", task.share)};
        case TaskKind::copy: return {"copy", assign + source};
        case TaskKind::reduce:
            return {"reduce", cat(assign, source, " op ", region_text(task.operand, task.bytes))};
        case TaskKind::bundle: return {"bundle", cat(assign, task.count, " parcels")};
        case TaskKind::merge: return {"merge", cat(assign, task.count, " bundles in ", source)};
        case TaskKind::unbundle: return {"unbundle", cat(task.count, " parcels = ", source)};
        case TaskKind::wait: break;
    }
    std::string value = "incoming";
    if (task.combine == Combine::incoming_left) value = "incoming op " + source;
    if (task.combine == Combine::incoming_right) value = source + " op incoming";
    return {"wait for " + peer(), task.bytes == 0 ? "" : assign + value};
}

// "after 1, 2; follows 3"
std::string edges_text(const Chain& chain, const Task& task) {
    std::vector<std::string> clauses;
    for (const auto& [edge, verb] : {std::pair{Edge::whole, "after "},
                                     {Edge::fragment, "follows "},
                                     {Edge::exchange, "swaps with "}}) {
        std::vector<std::string> tasks;
        for (const Dependency& dependency : chain.dependencies_of(task)) {
            if (dependency.edge == edge) tasks.push_back(cat(dependency.task));
        }
        if (!tasks.empty()) clauses.push_back(verb + join(tasks));
    }
    return join(clauses, "; ");
}

std::string chain_as_text(const Chain& chain) {
    Table rows;
    for (const Task& task : chain.tasks) {
        TaskText text = task_text(chain, task);
        rows.push_back({cat(rows.size()), std::move(text.action), edges_text(chain, task),
                        std::move(text.data)});
    }
    return format_table(rows);
}

// "estimates: node_tree 1.25 us, node_slices 3.40 us\n"
std::string estimates_text(const Call& call) {
    const CostModel model(call);
    std::vector<std::string> entries;
    for (const Algorithm& algorithm : algorithms_of(call.collective)) {
        if (call.size <= 2 || algorithm.estimate == nullptr || !can_serve(algorithm, call))
            continue;
        const Picoseconds time = algorithm.estimate(model).time;
        if (time != never)
            entries.push_back(cat(algorithm.name, " ",
                                  microseconds_text(static_cast<double>(time) / 1e3), " us"));
    }
    return entries.empty() ? "" : cat("estimates: ", join(entries), "\n");
}

std::string chain_as_dot(const Chain& chain, const std::string& title) {
    constexpr std::array<std::string_view, 3> styles{"solid", "dashed", "dotted"};  // by Edge
    std::string dot =
        cat("digraph chain {\n  label=\"", title,
            "\\nsolid: after the whole task; dashed: fragment by fragment; dotted: exchange\";\n"
            "  labelloc=t; fontname=Helvetica; fontsize=11;\n"
            "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=10];\n");
    for (TaskId id = 0; id < chain.tasks.size(); ++id) {
        const Task& task = chain.tasks[id];
        const TaskText text = task_text(chain, task);
        const char* colour = is_outgoing(task) ? "#d6e8f7" : has_peer(task) ? "#fbe5c8" : "#e4e4e4";
        dot += cat("  t", id, " [label=\"", id, ": ", text.action, text.data.empty() ? "" : "\\n",
                   text.data, "\", fillcolor=\"", colour, "\"];\n");
        for (const Dependency& dependency : chain.dependencies_of(task)) {
            dot += cat("  t", dependency.task, " -> t", id,
                       " [style=", styles[static_cast<std::size_t>(dependency.edge)], "];\n");
        }
    }
    return dot + "}\n";
}

}  // namespace

std::string explain(const Scenario& scenario, Rank rank, const AlgorithmRules& rules,
                    ExplainFormat format, const NicScenario& nic) {
    const Call call = call_of(scenario, topology_of(scenario), rank);
    const NicChoice offload = agreed_choice(scenario, nic, rank, rules);
    const Choice choice =
        offload.program ? Choice{offload.algorithm, offload.reason} : choose(call, rules);
    Chain chain = offload.program ? offload.program->chain : Chain();
    if (!offload.program && choice.algorithm->build != nullptr)
        chain = build_chain(call, *choice.algorithm);
    if (format == ExplainFormat::dot) {
        return chain_as_dot(chain, cat(describe(scenario), ": ", choice.algorithm->name, ", rank ",
                                       rank, "\\n", choice.reason));
    }
    const std::string executor =
        offload.program ? cat("executor: nic, by ", name_of(offload.program->mechanism), "\n")
                        : cat(estimates_text(call), "executor: host; ", offload.reason, "\n");
    return cat(describe(scenario), "\nalgorithm: ", choice.algorithm->name,
               "\nwhy: ", choice.reason, "\n", executor, "chain of rank ", rank, ": tasks ",
               chain.tasks.size(), ", peers ", chain.peers.size(), ", scratch ",
               format_bytes(chain.scratch_bytes), "\n\n", chain_as_text(chain),
               offload.program ? "\n" + work_requests_text(*offload.program) : "");
}

}  // namespace qpchain

#include "component/report.hpp"

namespace qpchain {
namespace {

void report_fabric(const Network& network, const Fabric& fabric, std::vector<std::string>& lines) {
    const std::string lead = cat("transport=", fabric.source().name);
    bool used = false;
    for (std::size_t role = 0; role < role_count; ++role) {
        Traffic total;
        std::size_t peers = 0;
        for (const std::unique_ptr<Link>& link : network.links()) {
            const Channel& channel = link->channel(static_cast<Role>(role));
            const Fabric* port = channel.fabric_if_any();
            if (port == nullptr || port->source().name != fabric.source().name ||
                (!channel.is_open() && channel.traffic().messages == 0))
                continue;
            total.messages += channel.traffic().messages;
            total.bytes += channel.traffic().bytes;
            ++peers;
        }
        if (peers == 0) continue;
        used = true;
        lines.push_back(cat(lead, " role=", network.table().roles[role].name, " messages=",
                            total.messages, " bytes=", total.bytes, " peers=", peers));
    }
    if (!used) return;
    const TransportCounters counters = fabric.counters();
    lines.push_back(cat(lead, " work_requests=", counters.work_requests, " doorbells=",
                        counters.doorbells, " registrations=", counters.registrations,
                        " registration_hits=", counters.registration_hits,
                        " receive_memory=", counters.receive_memory_bytes));
}

}  // namespace

std::uint64_t Tally::all_calls() const {
    std::uint64_t total = 0;
    for (const auto& entry : calls_) total += entry.second;
    return total;
}

std::vector<std::string> Tally::report_lines(const Workspace& workspace) const {
    std::vector<std::string> lines;
    for (const auto& [key, count] : calls_) {
        const auto& [collective, form, algorithm] = key;
        if (count > 0)
            lines.push_back(cat("collective=", name_of(collective, form), " algorithm=", algorithm,
                                " calls=", count));
    }
    for (const auto& [key, count] : fallbacks_) {
        const auto& [collective, form, reason] = key;
        lines.push_back(cat("collective=", name_of(collective, form), " fallbacks=", count,
                            " reason=", reason));
    }
    for (const Fabric& fabric : workspace.network.fabrics())
        report_fabric(workspace.network, fabric, lines);
    const EngineCounters& engine = workspace.counters;
    lines.push_back(cat("engine copied_bytes=", engine.copied_bytes,
                        " credit_stalls=", engine.credit_stalls, " cache_hits=", cache_hits,
                        " full_runs=", engine.runs));
    return lines;
}

}  // namespace qpchain

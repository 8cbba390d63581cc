#include "core/report.hpp"

namespace qpchain {
namespace {

// Early endpoints count as pml.
void report_interface(const Network& network, const Interface& interface, const NodeBoard* board,
                      const EngineCounters& engine, std::vector<std::string>& lines) {
    const std::string lead = cat("transport=", interface.source().name);
    const std::size_t lines_before = lines.size();
    for (std::size_t role = 0; role < role_count; ++role) {
        Traffic total;
        std::size_t peers = 0;
        const auto add = [&](const Endpoint& endpoint) {
            const Channel& channel = endpoint.channel(static_cast<Role>(role));
            const Interface* port = channel.interface_if_any();
            if (port == nullptr || port->source().name != interface.source().name) return false;
            total.messages += channel.traffic().messages;
            total.bytes += channel.traffic().bytes;
            return channel.traffic().messages > 0 || (channel.is_open() && !endpoint.is_early());
        };
        for (const std::unique_ptr<Endpoint>& endpoint : network.endpoints()) {
            const bool was_early =
                endpoint->early_if_any() != nullptr && add(*endpoint->early_if_any());
            if (add(*endpoint) || was_early) ++peers;
        }
        if (peers == 0) continue;
        lines.push_back(cat(lead, " role=", network.table().roles[role].name, " messages=",
                            total.messages, " bytes=", total.bytes, " peers=", peers));
    }
    if (board != nullptr && interface.source().same_node_only &&
        board->writer.posts() + board->reads > 0) {
        lines.push_back(cat(lead, " role=board messages=", board->writer.posts(),
                            " bytes=", board->writer.posted_bytes(), " peers=", board->size() - 1,
                            " reads=", board->reads));
    }
    if (interface.source().may_offload && !engine.gated_peers.empty()) {
        lines.push_back(cat(lead, " role=", network.table().gated.name,
                            " messages=", engine.gated.messages, " bytes=", engine.gated.bytes,
                            " peers=", engine.gated_peers.size()));
    }
    if (lines.size() == lines_before) return;
    const TransportCounters counters =
        interface.transport() != nullptr ? interface.counters() : TransportCounters();
    lines.push_back(cat(lead, " work_requests=", counters.work_requests, " doorbells=",
                        counters.doorbells, " registrations=", counters.registrations,
                        " registration_hits=", counters.registration_hits,
                        " receive_memory=", counters.receive_memory_bytes));
}

}  // namespace

std::uint64_t bytes_sent_by(const Chain& chain) {
    std::uint64_t bytes = 0;
    for (const Task& task : chain.tasks) {
        if (task.kind == TaskKind::send && !task.is_bundle) bytes += task.bytes;
        if (task.kind != TaskKind::bundle) continue;
        for (const Parcel& parcel : chain.parcels_of(task))
            bytes += parcel.bytes <= chain.longest_parcel ? parcel.bytes : 0;
    }
    return bytes;
}

std::uint64_t Statistics::all_calls() const {
    std::uint64_t total = 0;
    for (const auto& entry : calls_) total += entry.second;
    return total;
}

std::vector<std::string> Statistics::report_lines(const Network& network, const NodeBoard* board,
                                                  const EngineCounters& engine) const {
    std::vector<std::string> lines;
    for (const auto& [key, count] : calls_) {
        const auto& [collective, form, algorithm, on_nic] = key;
        if (count > 0)
            lines.push_back(cat("collective=", name_of(collective, form), " algorithm=", algorithm,
                                " calls=", count, " executor=", on_nic ? "nic" : "host"));
    }
    for (const auto& [key, count] : fallbacks_) {
        const auto& [collective, form, reason] = key;
        lines.push_back(cat("collective=", name_of(collective, form), " fallbacks=", count,
                            " reason=", reason));
    }
    for (const Interface& interface : network.interfaces())
        report_interface(network, interface, board, engine, lines);
    lines.push_back(cat("engine copied_bytes=", engine.copied_bytes,
                        " credit_stalls=", engine.credit_stalls, " cache_hits=", cache_hits,
                        " full_runs=", engine.runs));
    return lines;
}

}  // namespace qpchain

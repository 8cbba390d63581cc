#include "core/settings.hpp"

#include <algorithm>

#include "transport/pml/pml_transport.hpp"

namespace qpchain {
namespace {

constexpr std::array<std::string_view, 4> transport_names{"shm", "verbs", "ucx", "pml"};
// Longer values are compared by their beginning and a hash, so that the hello fits an OOB message.
constexpr std::size_t longest_compared_value = 400;

// Ranks compare `auto` as the full list, since each pair settles its transport anyway.
std::string parse_transports(Settings& settings, std::string_view text) {
    settings.verbs.by_default = settings.automatic_transports = lower_case(trim(text)) == "auto";
    settings.ucx.by_default = settings.automatic_transports;
    const std::string list =
        settings.automatic_transports ? join(transport_names, ",") : std::string(text);
    std::vector<TransportKind>& transports = settings.transports;
    transports.clear();
    for (const std::string_view name : split(list, ',')) {
        const auto* found =
            std::find(transport_names.begin(), transport_names.end(), lower_case(name));
        if (found == transport_names.end())
            throw Error("use auto, or list one or more of " + join(transport_names));
        transports.push_back(static_cast<TransportKind>(found - transport_names.begin()));
    }
    std::sort(transports.begin(), transports.end());
    transports.erase(std::unique(transports.begin(), transports.end()), transports.end());
    std::vector<std::string_view> names;
    names.reserve(transports.size());
    for (const TransportKind kind : transports) names.push_back(name_of(kind));
    return join(names, ",");
}

std::string comparable(const std::string& value) {
    if (value.size() <= longest_compared_value) return value;
    return cat(value.substr(0, longest_compared_value), "... (hash ", hash_of(value), ")");
}

void check_consistency(const Settings& settings) {
    const bool has_verbs = settings.lists(TransportKind::verbs);
    for (const RoleDescription& role : settings.table.roles) {
        if (!has_verbs &&
            role.requested_mode.value_or(ReceiveMode::per_peer) != ReceiveMode::per_peer) {
            throw Error(
                cat(parameter_prefix, "receive_queues has an S or X entry, which needs verbs, but ",
                    parameter_prefix, "transports leaves verbs out: use P entries, or add verbs"));
        }
    }
}

// On EFA, Omni-Path and Slingshot, verbs would make a system call for each post or not work, and
// UCX would end on TCP. A parameter that names a device or protocol shows that the user wants that.
void defer_to_mpi_library(TransportKind kind, const Settings& settings) {
    const bool wanted =
        kind == TransportKind::ucx
            ? !settings.ucx.devices.empty()
            : !settings.verbs.device.empty() || settings.verbs.protocol == VerbsProtocol::srd;
    if (!settings.automatic_transports || wanted) return;
    if (const std::string adapter = find_mpi_native_adapter(); !adapter.empty()) {
        throw Error(cat("the MPI library has a faster path on ", adapter, "; to override, list ",
                        name_of(kind), " in ", parameter_prefix, "transports"));
    }
}

}  // namespace

std::string_view name_of(TransportKind kind) {
    return transport_names[static_cast<std::size_t>(kind)];
}

Parameters declare_parameters(Settings& settings) {
    Parameters parameters{
        same_on_all_ranks(
            {"transports", "auto",
             "Transports that a pair of ranks may use. It takes the first of shm, verbs, ucx and "
             "pml that is listed and works. auto is all four, but only shm and pml on EFA, "
             "Omni-Path and Slingshot",
             [&settings](std::string_view text) { return parse_transports(settings, text); }}),
        choice_parameter(
            "progress", settings.progress, {"auto", "thread", "inline"},
            "What advances nonblocking collectives between MPI calls: a thread if a core is spare, "
            "always a thread, or nothing"),
        same_on_all_ranks(flag_parameter(
            "reproducible", settings.reproducible,
            "Make floating-point results depend only on the inputs and the number of ranks")),
        flag_parameter("report", settings.report,
                       "At finalize, rank 0 prints what it ran on standard error"),
        flag_parameter(
            "verbose", settings.verbose,
            "Print the transport that each queue pair takes, and why not an earlier one"),
        same_on_all_ranks(text_parameter("profile", settings.profiling.profile,
                                         "At finalize, rank 0 writes the times of all ranks' "
                                         "collectives to this file, as JSON")),
        same_on_all_ranks(text_parameter(
            "trace", settings.profiling.trace,
            "At finalize, rank 0 writes a timeline of all ranks' calls and tasks to this file")),
        number_parameter("trace_events", settings.profiling.trace_events, 1, 10'000'000,
                         "Events that a rank keeps for the trace; later ones are dropped"),
    };
    declare_parameters(settings.table, parameters);
    declare_parameters(settings.engine, parameters);
    declare_parameters(settings.algorithms, parameters);
    declare_parameters(settings.network, parameters);
    declare_parameters(settings.shm, parameters);
    declare_parameters(settings.verbs, parameters);
    declare_parameters(settings.ucx, parameters);
    return parameters;
}

std::string apply_values(Settings& settings, std::span<const std::string> values) {
    const Parameters parameters = declare_parameters(settings);
    std::string agreed;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        const Parameter& parameter = parameters[i];
        try {
            const std::string value = parameter.parse(values[i]);
            if (parameter.must_match) agreed += cat(parameter.name, '=', comparable(value), '\n');
        } catch (const Error& error) {
            throw Error(cat(parameter_prefix, parameter.name, " cannot be \"",
                            comparable(std::string(trim(values[i]))), "\": ", error.what()));
        }
    }
    check_consistency(settings);
    return agreed;
}

std::unique_ptr<Transport> open_transport(TransportKind kind, const Settings& settings,
                                          const TransportServices& services) {
    switch (kind) {
        case TransportKind::shm: return open_shm_transport(settings.shm);
        case TransportKind::verbs:
            defer_to_mpi_library(kind, settings);
            return open_verbs_transport(settings.verbs, services.watcher, services.warn);
        case TransportKind::ucx:
            defer_to_mpi_library(kind, settings);
            return open_ucx_transport(settings.ucx, services.watcher);
        case TransportKind::pml: break;
    }
    if (services.oob == nullptr) throw Error("pml exists only inside an MPI job");
    return open_pml_transport(*services.oob);
}

}  // namespace qpchain

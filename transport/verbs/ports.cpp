#include "transport/verbs/ports.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "transport/verbs/locality.hpp"
#include "transport/verbs/port_settings.hpp"
#include "transport/verbs/vendors.hpp"

namespace qpchain::verbs {
namespace {

std::string state_name(ibv_port_state state) {
    switch (state) {
        case IBV_PORT_DOWN: return "down";
        case IBV_PORT_INIT: return "initializing";
        case IBV_PORT_ARMED: return "armed";
        case IBV_PORT_ACTIVE: return "active";
        default: return "unknown";
    }
}

// Both fields are one-hot codes.
std::uint32_t megabits_of(const ibv_port_attr& port) {
    constexpr std::array<std::uint32_t, 5> lanes{1, 4, 8, 12, 2};
    constexpr std::array<std::uint32_t, 8> lane_rates{2500,  5000,  10000, 10000,
                                                      14000, 25000, 50000, 100000};
    const auto decode = [](const auto& table, unsigned code) {
        for (std::size_t bit = 0; bit < table.size(); ++bit) {
            if (code == 1U << bit) return table[bit];
        }
        return 0U;
    };
    return decode(lanes, port.active_width) * decode(lane_rates, port.active_speed);
}

void check_capabilities(const Port& port, const VerbsOptions& options) {
    ibv_context* context = port.context.get();
    if (context->device->transport_type == IBV_TRANSPORT_IWARP) {
        throw Error("iWARP is not supported");
    }
    if (options.protocol == VerbsProtocol::srd) {
        require_srd(context);
    } else if (context->device->transport_type != IBV_TRANSPORT_IB || offers_srd(context)) {
        throw Error("it lacks reliable connections (for EFA, set verbs_protocol to srd)");
    }
    if (options.posting == VerbsPosting::mlx5) require_mlx5(context);
}

// Throws an Error that says why the port cannot be used.
void examine(Port& port, const VerbsOptions& options, const UcxConfig& ucx) {
    VerbsPort& summary = port.summary;
    if (const int code = ibv_query_port(port.context.get(), summary.number, &port.attributes)) {
        throw system_failure("ibv_query_port", code);
    }
    summary.state = state_name(port.attributes.state);
    summary.link = port.attributes.link_layer == IBV_LINK_LAYER_ETHERNET     ? "Ethernet"
                   : port.attributes.link_layer == IBV_LINK_LAYER_INFINIBAND ? "InfiniBand"
                                                                             : "other";
    summary.mtu = 128U << port.attributes.active_mtu;
    summary.megabits = megabits_of(port.attributes);
    if ((!options.device.empty() && options.device != summary.device) ||
        (options.port != 0 && options.port != summary.number)) {
        throw Error("verbs_device names another");
    }
    check_capabilities(port, options);
    if (port.attributes.state != IBV_PORT_ACTIVE) throw Error("the port is " + summary.state);
    choose_settings(port, options, ucx);
}

void add_ports_of(const std::shared_ptr<ibv_device>& device, const VerbsOptions& options,
                  const UcxConfig& ucx, std::vector<Port>& ports) {
    Port common;
    common.device = device;
    common.summary.device = ibv_get_device_name(device.get());
    Handle<ibv_context> context(ibv_open_device(device.get()));
    if (const int code = context ? ibv_query_device(context.get(), &common.limits) : errno;
        code != 0 || !context) {
        common.summary.reason = system_failure("cannot open it", code).what();
        ports.push_back(common);
        return;
    }
    common.context = std::move(context);
    common.summary.max_queue_pairs = static_cast<std::uint32_t>(common.limits.max_qp);
    for (int number = 1; number <= common.limits.phys_port_cnt; ++number) {
        Port& port = ports.emplace_back(common);
        port.summary.number = static_cast<std::uint8_t>(number);
        try {
            examine(port, options, ucx);
            port.summary.usable = true;
        } catch (const Error& error) {
            port.summary.reason = error.what();
        }
    }
}

// The parameters that ask for something which only some devices have.
std::vector<std::string> requests_in(const VerbsOptions& options) {
    std::vector<std::string> requests;
    if (!options.device.empty()) requests.push_back("verbs_device=" + options.device);
    if (options.port != 0) requests.push_back(cat("port ", options.port));
    if (options.gid_index) requests.push_back(cat("verbs_gid_index=", *options.gid_index));
    if (options.pkey.value_or(0) != 0) requests.push_back(cat("verbs_pkey=", *options.pkey));
    if (options.protocol == VerbsProtocol::srd) requests.emplace_back("verbs_protocol=srd");
    if (options.posting == VerbsPosting::extended) requests.emplace_back("verbs_posting=extended");
    if (options.posting == VerbsPosting::mlx5) requests.emplace_back("verbs_posting=mlx5");
    return requests;
}

// A port that conflicts with UCX's settings is not used. But those must not stop a job, so if the
// user asked for verbs, the ports with the fewest conflicts remain.
void exclude_conflicting(std::vector<Port>& ports, const VerbsOptions& options) {
    const auto badness = [](const Port& port) {
        return std::pair(port.unlisted, port.conflicts.size());
    };
    std::pair<bool, std::size_t> tolerated{false, 0};
    if (!options.by_default || !requests_in(options).empty()) {
        tolerated = {true, SIZE_MAX};
        for (const Port& port : ports) {
            if (port.summary.usable) tolerated = std::min(tolerated, badness(port));
        }
    }
    for (Port& port : ports) {
        if (!port.summary.usable || badness(port) <= tolerated) continue;
        port.summary.usable = false;
        port.summary.reason = join(port.conflicts);
    }
}

auto kind_and_speed(const Port& port) {
    return std::tuple(port.fabric == Fabric::infiniband, !port.link_local, port.summary.megabits,
                      port.fabric);
}

// Going round from the chosen port spreads the second rails too, and gives two processes that chose
// the same port the same order.
void number_turns(std::vector<Port*> equal, const std::vector<Port*>& nearest, const Port* chosen) {
    std::rotate(equal.begin(), std::ranges::find(equal, chosen), equal.end());
    for (std::size_t place = 0; place < equal.size(); ++place) {
        const bool is_near = std::ranges::find(nearest, equal[place]) != nearest.end();
        equal[place]->turn = is_near ? place : equal.size() + place;
        equal[place]->summary.equals_chosen = true;
    }
}

// Kind and speed come before distance. Otherwise ranks on the socket of a management adapter
// would choose it, and could not reach the rest.
void mark_choice(std::vector<Port>& ports, std::uint32_t local_rank) {
    std::vector<Port*> best;
    for (Port& port : ports) {
        if (port.summary.usable) best.push_back(&port);
    }
    if (best.empty()) return;
    std::string why = "the only usable port";
    const auto keep_highest = [&](auto merit, const char* winner, const char* loser) {
        auto top = merit(*best.front());
        for (const Port* port : best) top = std::max(top, merit(*port));
        for (Port* port : best) port->summary.reason = loser;
        if (std::erase_if(best, [&](const Port* port) { return merit(*port) < top; }) > 0) {
            why = winner;
        }
    };
    keep_highest(kind_and_speed, "the fastest port of the best kind",
                 "another port is faster or of a better kind");
    const std::vector<Port*> equal = best;
    if (best.front()->context != best.back()->context) {
        const Locality locality;
        keep_highest([&](const Port& port) { return locality.shared_cpus(port.device.get()); },
                     "the nearest to this process", "another port is nearer to this process");
    }
    if (best.size() > 1) why = "the node's ranks take equal ports in turn";
    for (Port* port : best) port->summary.reason = "an equal port, which other ranks take";
    Port* const chosen = best[spread_over_ports(local_rank, best.size(), equal.size())];
    chosen->summary.chosen = true;
    chosen->summary.reason = why;
    number_turns(equal, best, chosen);
}

// libibverbs prints a warning under this limit even if there is no device, so it is not called.
void refuse_tiny_memory_limit() {
    const auto limit = locked_memory_limit();
    if (geteuid() != 0 && limit && *limit <= 32 * KiB) {
        throw Error(cat("the locked-memory limit (ulimit -l) of ", format_bytes(*limit),
                        " is too small for any RDMA device"));
    }
}

}  // namespace

std::string_view name_of(Fabric fabric) {
    switch (fabric) {
        case Fabric::efa: return "EFA";
        case Fabric::roce_v1: return "RoCE v1";
        case Fabric::roce_v2_ipv6: return "RoCE v2 over IPv6";
        case Fabric::roce_v2_ipv4: return "RoCE v2 over IPv4";
        case Fabric::infiniband: return "InfiniBand";
    }
    return "an unknown fabric";
}

std::optional<std::uint64_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
    return limit.rlim_cur;
}

// Ranks take the ports in turn. But launchers often deal ranks to the sockets in turn as well, and
// then a plain remainder gives all the ranks of a socket the same port. So each time that the two
// cycles would start again together, the turn shifts by one.
std::size_t spread_over_ports(std::uint32_t local_rank, std::size_t nearest, std::size_t equal) {
    const std::size_t sockets = equal / nearest;
    const std::size_t shift = local_rank / std::lcm(sockets, nearest) % std::gcd(sockets, nearest);
    return (local_rank + shift) % nearest;
}

std::vector<Port> survey_ports(const VerbsOptions& options) {
    refuse_tiny_memory_limit();
    int count = 0;
    const std::shared_ptr<ibv_device*> devices = Handle<ibv_device*>(ibv_get_device_list(&count));
    // ENOSYS is a kernel without RDMA.
    if (!devices && errno != ENOSYS) throw system_failure("ibv_get_device_list");
    std::vector<Port> ports;
    if (!devices || count == 0) return ports;
    const UcxConfig ucx;
    for (int i = 0; i < count; ++i) add_ports_of({devices, devices.get()[i]}, options, ucx, ports);
    exclude_conflicting(ports, options);
    mark_choice(ports, options.local_rank);
    return ports;
}

Port reopen(Port port) {
    Handle<ibv_context> context(ibv_open_device(port.device.get()));
    if (!context) throw system_failure("cannot open " + port.summary.device);
    port.context = std::move(context);
    return port;
}

std::vector<Port> usable_ports(const VerbsOptions& options) {
    std::vector<Port> usable;
    std::vector<std::string> reasons;
    for (Port& port : survey_ports(options)) {
        const VerbsPort& summary = port.summary;
        if (summary.usable) {
            if (!summary.chosen) port.context.reset();
            const auto is_worse = [&port](const Port& other) {
                return std::pair(kind_and_speed(other), port.turn) <
                       std::pair(kind_and_speed(port), other.turn);
            };
            const auto place = std::ranges::find_if(usable, is_worse);
            usable.insert(place, std::move(port));
            continue;
        }
        reasons.push_back(cat(summary.device, summary.number != 0 ? cat(':', summary.number) : "",
                              ": ", summary.reason));
    }
    if (!usable.empty()) return usable;
    const std::string why =
        reasons.empty() ? "no RDMA device" : cat("no usable RDMA port (", join(reasons, "; "), ")");
    const std::vector<std::string> requests = requests_in(options);
    if (requests.empty()) throw Error(why);
    throw UnsupportedRequest(cat(parameter_prefix, join(requests), ": ", why));
}

}  // namespace qpchain::verbs

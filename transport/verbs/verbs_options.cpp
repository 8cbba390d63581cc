#include "transport/verbs/names.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain {
namespace {

Parameter device_parameter(VerbsOptions& options) {
    return {"verbs_device", "auto",
            "RDMA device and port, as name or name:port; auto takes the fastest, then the nearest, "
            "of those that UCX_NET_DEVICES allows",
            [&options](std::string_view text) {
                const auto parts = split(text, ':');
                const std::uint64_t port =
                    parts.size() == 2 ? parse_number(parts[1]).value_or(0) : 0;
                if (parts.empty() || parts[0].empty() ||
                    (parts.size() > 1 && (port < 1 || port > 255))) {
                    throw Error("use auto, a device name, or name:port with a port from 1 to 255");
                }
                options.device = lower_case(parts[0]) == "auto" ? "" : parts[0];
                options.port = static_cast<std::uint8_t>(port);
                return port != 0 ? cat(parts[0], ':', port) : std::string(parts[0]);
            }};
}

template <class Number>
Parameter number_or_auto(std::string name, std::optional<Number>& value, std::uint16_t most,
                         const std::string& help) {
    return {std::move(name), "auto", cat(help, " (auto, 0 to ", most, ")"),
            [&value, most](std::string_view text) {
                if (lower_case(trim(text)) == "auto") {
                    value.reset();
                    return std::string("auto");
                }
                const auto number = verbs::parse_decimal_or_hex(text);
                if (!number || *number > most)
                    throw Error(cat("use auto or a number from 0 to ", most));
                value = static_cast<Number>(*number);
                return cat(*number);
            }};
}

Parameter mtu_parameter(std::uint32_t& mtu) {
    return {"verbs_mtu", "auto",
            "Largest path MTU; a connection takes the smaller of its ends' (auto, 256, 512, 1024, "
            "2048, 4096)",
            [&mtu](std::string_view text) {
                const std::size_t choice =
                    parse_choice(text, {"auto", "256", "512", "1024", "2048", "4096"});
                mtu = choice == 0 ? 0 : 128U << choice;
                return mtu == 0 ? std::string("auto") : cat(mtu);
            }};
}

}  // namespace

void declare_parameters(VerbsOptions& options, Parameters& parameters) {
    const auto number = [&](const char* name, auto& value, std::uint64_t least, std::uint64_t most,
                            const char* help) {
        parameters.push_back(number_parameter(name, value, least, most, help));
    };
    parameters.push_back(device_parameter(options));
    parameters.push_back(number_or_auto("verbs_gid_index", options.gid_index, 255,
                                        "Entry of the port's GID table; auto follows "
                                        "UCX_IB_GID_INDEX, else prefers RoCE v2 with IPv4"));
    parameters.push_back(same_on_all_ranks(
        choice_parameter("verbs_protocol", options.protocol, {"rc", "srd"},
                         "Reliable connections, or the reliable datagrams of AWS EFA")));
    parameters.push_back(choice_parameter(
        "verbs_posting", options.posting,
        {verbs::posting_names.begin(), verbs::posting_names.end()},
        "How sends are posted: ibv_post_send, ibv_wr_*, or straight into an mlx5 send ring; auto "
        "is extended on mlx5 and Soft-RoCE, and otherwise classic"));
    parameters.push_back(mtu_parameter(options.mtu));
    parameters.push_back(
        number_or_auto("verbs_pkey", options.pkey, 0xffff,
                       "InfiniBand partition key; 0 takes the port's first; auto follows "
                       "UCX_IB_PKEY, else takes the first with full membership"));
    parameters.push_back(
        number_or_auto("verbs_service_level", options.service_level, 15,
                       "InfiniBand service level; auto follows UCX_IB_SL, else is 0"));
    parameters.push_back(
        number_or_auto("verbs_traffic_class", options.traffic_class, 255,
                       "RoCE traffic class, which is 4 times the DSCP plus the ECN bits; auto "
                       "follows UCX_IB_TRAFFIC_CLASS, else is 106 on RoCE v2"));
    number("verbs_timeout", options.timeout, 1, 31,
           "A packet is sent again after 4.096 us times 2 to this power");
    number("verbs_retry_count", options.retry_count, 0, 7,
           "Times a packet is sent again before the connection fails");
    number("verbs_rnr_retry", options.rnr_retry, 0, 7,
           "Retries when the receiver is not ready; 7 keeps trying for verbs_rnr_seconds");
    number("verbs_rnr_timer", options.rnr_timer, 0, 31,
           "Pause between those retries, in InfiniBand's encoding: 1 is 0.01 ms, 12 is 0.64 ms, 31 "
           "is 492 ms, 0 is 655 ms");
    number("verbs_rnr_seconds", options.rnr_seconds, 0, 1000000,
           "A connection fails when its receiver has not been ready for this long; 0 is never");
    number("verbs_inline_bytes", options.inline_bytes, 0, 900,
           "Longest message to put inside its work request");
    number("verbs_staging_bytes", options.staging_bytes, 0, 4 * GiB,
           "Registered send buffers, beyond one for each busy queue pair");
    number("verbs_cache_bytes", options.cache_bytes, 0, 1024 * GiB,
           "Application memory that may stay registered between calls; 0 turns the cache off");
    number("verbs_node_queue_pairs", options.node_queue_pairs, 1, 1U << 24,
           "Queue pairs that a node's ranks may make together, in equal shares; further peers "
           "take the next transport");
    parameters.push_back(
        same_on_all_ranks(number_parameter("verbs_rails", options.rails, 1, most_verbs_rails,
                                           "Most ports that a long message is striped over")));
    parameters.push_back(
        choice_parameter("verbs_ordering", options.ordering, {"auto", "relaxed", "strict"},
                         "PCIe ordering of large buffers on RC and XRC; auto is relaxed unless "
                         "UCX_IB_PCI_RELAXED_ORDERING turns that off"));
    number("offload_queue_pairs", options.offload_queue_pairs, 0, 1U << 24,
           "Gated queue pairs that a rank may have; further requests run on the host");
    number("offload_bytes", options.offload_bytes, 0, 1024 * GiB,
           "Memory that a rank may pin for the NIC executor; further requests run on the host");
    parameters.push_back(flag_parameter("verbs_fork_safe", options.fork_safe,
                                        "Call ibv_fork_init on kernels that need it"));
}

}  // namespace qpchain

// Finding the machine's RDMA ports and choosing one.
#pragma once

#include <vector>

#include "transport/verbs/handles.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain::verbs {

// Ports of different kinds cannot talk. Later ones are preferred.
enum class Fabric : std::uint8_t { efa, roce_v1, roce_v2_ipv6, roce_v2_ipv4, infiniband };

std::string_view name_of(Fabric fabric);

// Two ports can talk if they are in one partition and at least one is a full member of it.
constexpr std::uint16_t partition_of(std::uint16_t pkey) {
    return pkey & 0x7fff;
}
constexpr bool is_full_member(std::uint16_t pkey) {
    return (pkey & 0x8000) != 0;
}

struct Port {
    VerbsPort summary;
    std::shared_ptr<ibv_device> device;    // keeps the device list alive
    std::shared_ptr<ibv_context> context;  // shared by the ports of a device
    ibv_device_attr limits{};
    ibv_port_attr attributes{};
    Fabric fabric = Fabric::infiniband;
    ibv_gid gid{};
    bool link_local = false;  // a RoCE port without a routable address
    // Among equal ports, this process's order of preference; 0 for the chosen one.
    std::size_t turn = 0;
    std::uint16_t pkey = 0;
    std::uint16_t pkey_index = 0;
    std::uint8_t service_level = 0;
    std::uint8_t traffic_class = 0;
    bool relaxed_ordering = false;
    std::vector<std::string> conflicts;  // with the site's settings for UCX
    bool unlisted = false;               // one of those is with UCX_NET_DEVICES
};

// Which of its `nearest` ports a rank takes, on a node with `equal` ports of that kind and speed.
std::size_t spread_over_ports(std::uint32_t local_rank, std::size_t nearest, std::size_t equal);

// Marks at most one as chosen.
std::vector<Port> survey_ports(const VerbsOptions& options);

// The chosen port, then the other usable ones, best first and closed. Throws an Error with every
// port's reason if none is usable.
std::vector<Port> usable_ports(const VerbsOptions& options);

// Gives the port a context of its own, since only one reader gets a context's events.
Port reopen(Port port);

// In bytes; nothing if there is no limit.
std::optional<std::uint64_t> locked_memory_limit();

}  // namespace qpchain::verbs

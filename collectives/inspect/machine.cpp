#include "collectives/inspect/machine.hpp"

namespace qpchain {

void declare_parameters(Machine& machine, Parameters& parameters) {
    constexpr std::uint64_t most = 1'000'000'000;
    const auto add = [&](const std::string& name, std::uint64_t& value, std::uint64_t least,
                         const std::string& help) {
        parameters.push_back(number_parameter(name, value, least, most, help));
    };
    const auto add_link = [&](const std::string& name, LinkCosts& link, const std::string& where) {
        add(name + "_latency", link.latency, 0, "Latency L " + where + ", in ns");
        add(name + "_overhead", link.overhead, 0, "Overhead o " + where + ", in ns");
        add(name + "_bandwidth", link.bandwidth, 1, "Bandwidth 1/G " + where + ", in MB/s");
        add(name + "_fragment", link.fragment, 1, "Bytes in a fragment " + where);
    };
    add_link("domain", machine.domain, "within a domain");
    add_link("node", machine.node, "between domains");
    add_link("network", machine.network, "between nodes");
    add("network_gap", machine.network_gap, 0, "Gap g between fragments at a node's port, in ns");
    add("domain_line", machine.domain_line, 0, "Time to fetch a cache line within a domain, in ns");
    add("node_line", machine.node_line, 0, "Time to fetch a cache line between domains, in ns");
    add("line_gap", machine.line_gap, 0, "Gap between the readers of one rank's lines, in ns");
    add("memory_bandwidth", machine.memory_bandwidth, 1, "Speed of a node's memory, in MB/s");
    add("copy_bandwidth", machine.copy_bandwidth, 1, "Speed of a local copy, in MB/s");
    add("reduce_bandwidth", machine.reduce_bandwidth, 1, "Speed of a reduction, in MB/s of result");
    add("task_overhead", machine.task_overhead, 0, "Overhead of a local copy or reduction, in ns");
    add("eager_bytes", machine.eager_bytes, 0, "Longest message sent without a handshake");
    add("nic_post", machine.nic_post, 0, "Time to write a work request for the NIC, in ns");
    add("nic_wake", machine.nic_wake, 0, "Time for a waiting queue to see its flag, in ns");
}

}  // namespace qpchain

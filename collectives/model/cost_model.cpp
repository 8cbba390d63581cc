#include "collectives/model/cost_model.hpp"

#include "collectives/algorithms.hpp"
#include "collectives/patterns/node.hpp"
#include "support/bytes.hpp"

namespace qpchain {
namespace {

// No choice changes beyond this length, and longer ones could overflow.
constexpr std::uint64_t longest_modelled = 256 * MiB;

// A device keeps only so many connections at hand, and each takes time and memory to set up. So a
// message to a further peer costs this many overheads more.
constexpr std::uint64_t cheap_peers = 8;
constexpr std::uint64_t cost_of_a_cold_peer = 3;

// A reader can start on a long post after this much.
constexpr std::uint64_t first_fragment = 32 * KiB;

}  // namespace

CostModel::CostModel(const Call& call)
    : bytes(std::min(message_bytes(call), longest_modelled)),
      ranks(call.size),
      nodes(call.topology ? call.topology->node_count() : 1),
      node(call.topology ? call.topology->largest_node() : call.size),
      smallest_node(call.topology ? call.topology->smallest_node() : call.size),
      in_order(!call.topology || call.topology->nodes_in_rank_order()),
      latency_(Picoseconds{1000} * call.network.latency),
      overhead_(Picoseconds{1000} * call.network.overhead),
      gap_(Picoseconds{1000} * call.network.gap),
      byte_(1'000'000'000 / call.network.bandwidth),
      burst_(call.network.burst_bytes()) {}

Picoseconds CostModel::round(Count messages, Count each_bytes, Count lanes) const {
    if (messages == 0) return 0;
    const Count cold = messages - std::min(messages, cheap_peers);
    return latency() + cold * cost_of_a_cold_peer * overhead_ +
           std::max((messages * lanes_of_a_rank(lanes) - 1) * overhead_,
                    lanes * messages * port(each_bytes));
}

Picoseconds CostModel::exchange(Count distance, Count each_bytes) const {
    if (nodes == 1 || (in_order && distance < smallest_node))
        return on_queue_pairs(hop + 2 * (pair + each_bytes * copy));
    return round(1, each_bytes, node) + each_bytes * copy;
}

Picoseconds CostModel::fan_in(Count each_bytes) const {
    if (node == 1) return 0;
    const int levels = node <= Count{patterns::node_radix} ? 1 : 2;
    const Count radix = patterns::radix_for(static_cast<Rank>(node), levels);
    return levels * (hop + radix * (flag + each_bytes * copy));
}

Picoseconds CostModel::fan_out(Count each_bytes) const {
    if (node == 1) return 0;
    return hop + 2 * flag + (std::min(each_bytes, first_fragment) + each_bytes) * copy;
}

Picoseconds CostModel::gather(Count each_bytes) const {
    return node == 1 ? 0 : hop + node * (flag + each_bytes * copy);
}

Picoseconds CostModel::reduce_slices(Count total_bytes, Count owners, Count slices) const {
    if (node == 1) return 0;
    const Count group = std::min(node, std::max<Count>(patterns::least_slice_group, owners));
    const Count groups = (node + group - 1) / group;
    // Each of these is one owner's share.
    const Count shares =
        owners + (group - 1) + (groups > 1 ? groups : 0) - (owners >= group ? 1 : 0);
    return (groups > 1 ? 2 : 1) * hop + shares * (slices * flag + total_bytes * copy) / owners;
}

// Many ranks fetch each line at once, which takes about twice as long.
Picoseconds CostModel::share_slices(Count total_bytes, Count owners, Count slices) const {
    return node == 1 ? 0
                     : hop + 2 * slices * flag +
                           (total_bytes + (owners < node ? total_bytes / owners : 0)) * copy;
}

}  // namespace qpchain

#include "collectives/algorithms.hpp"

#include <algorithm>

#include "collectives/builders/builders.hpp"
#include "collectives/topology.hpp"

namespace qpchain {
namespace {

// The entries of one collective stand together.
constexpr auto algorithm_table = [] {
    using C = Collective;
    using namespace builders;
    using Order = OperandOrder;
    return std::to_array<Algorithm>({
        {C::barrier, "recursive_doubling", barrier_recursive_doubling},
        {C::barrier, "recursive_k_ing", barrier_recursive_k_ing},
        {C::barrier, "dissemination", barrier_dissemination},
        {C::barrier, "hierarchical", barrier_hierarchical},

        {C::bcast, "knomial", bcast_knomial},
        {C::bcast, "pipelined", bcast_pipelined},
        {C::bcast, "scatter_allgather", bcast_scatter_allgather},
        {C::bcast, "hierarchical", bcast_hierarchical},

        {C::reduce, "knomial", reduce_knomial, Order::by_rank},
        {C::reduce, "binomial", reduce_binomial},
        {C::reduce, "pipelined", reduce_pipelined, Order::by_rank},
        {C::reduce, "reduce_scatter_gather", reduce_reduce_scatter_gather},
        {C::reduce, "hierarchical", reduce_hierarchical, Order::by_node},

        {C::allreduce, "recursive_doubling", allreduce_recursive_doubling},
        {C::allreduce, "reduce_scatter_allgather", allreduce_reduce_scatter_allgather},
        {C::allreduce, "ring", allreduce_ring, Order::any},
        {C::allreduce, "hierarchical", allreduce_hierarchical, Order::by_node},
        {C::allreduce, "hierarchical_lanes", allreduce_hierarchical_lanes, Order::by_node},

        {C::gather, "linear", gather_linear},
        {C::gather, "knomial", gather_knomial},
        {C::gatherv, "linear", gather_linear},
        {C::scatter, "linear", scatter_linear},
        {C::scatter, "knomial", scatter_knomial},
        {C::scatterv, "linear", scatter_linear},

        {C::allgather, "bruck", allgather_bruck},
        {C::allgather, "recursive_doubling", allgather_recursive_doubling},
        {C::allgather, "ring", allgather_ring},
        {C::allgather, "direct", allgather_direct},
        {C::allgather, "hierarchical", allgather_hierarchical},
        {C::allgatherv, "bruck", allgather_bruck},
        {C::allgatherv, "recursive_doubling", allgather_recursive_doubling},
        {C::allgatherv, "ring", allgather_ring},
        {C::allgatherv, "direct", allgather_direct},

        {C::alltoall, "bruck", alltoall_bruck},
        {C::alltoall, "pairwise", alltoall_pairwise},
        {C::alltoallv, "pairwise", alltoall_pairwise},
        {C::alltoallw, "pairwise", alltoall_pairwise},

        {C::reduce_scatter, "recursive_halving", reduce_scatter_recursive_halving},
        {C::reduce_scatter, "ring", reduce_scatter_ring, Order::any},
        {C::reduce_scatter_block, "recursive_halving", reduce_scatter_recursive_halving},
        {C::reduce_scatter_block, "ring", reduce_scatter_ring, Order::any},

        {C::scan, "recursive_doubling", scan_recursive_doubling},
        {C::scan, "pipelined", scan_pipelined, Order::by_rank},
        {C::exscan, "recursive_doubling", exscan_recursive_doubling},
        {C::exscan, "pipelined", exscan_pipelined, Order::by_rank},

        {C::neighbor_allgather, "direct", neighbor_allgather_direct},
        {C::neighbor_allgatherv, "direct", neighbor_allgather_direct},
        {C::neighbor_alltoall, "direct", neighbor_alltoall_direct},
        {C::neighbor_alltoallv, "direct", neighbor_alltoall_direct},
        {C::neighbor_alltoallw, "direct", neighbor_alltoall_direct},
    });
}();

// Builders index a call's lists without looking, so their lengths are checked here.
void require_consistent(const Call& call) {
    const auto require = [&call](bool holds, const char* what) {
        if (!holds) throw Error(cat("invalid ", name_of(call.collective), " call: ", what));
    };
    const auto in_range = [&call](Rank rank) { return rank >= 0 && rank < call.size; };
    require(in_range(call.rank), "the rank is not in the communicator");
    require(in_range(call.root), "the root is not in the communicator");
    require(!call.topology || call.topology->size() == call.size, "the topology has another size");

    const auto ranks = static_cast<std::size_t>(call.size);
    const bool at_root = call.rank == call.root;
    const auto require_lists = [&](bool holds) {
        require(holds, "a list of blocks is incomplete");
    };
    const auto require_elements = [&](std::uint64_t bytes) {
        require(bytes == 0 || (call.element_bytes != 0 && bytes % call.element_bytes == 0),
                "the length is not a whole number of elements");
    };
    const auto require_neighbours = [&](const std::vector<Rank>& neighbours) {
        for (const Rank rank : neighbours) {
            require(rank == no_rank || in_range(rank), "a neighbour is not in the communicator");
        }
        require(!call.cartesian || neighbours.size() % 2 == 0,
                "Cartesian neighbours come in pairs");
    };
    switch (call.collective) {
        case Collective::reduce:
        case Collective::allreduce:
        case Collective::reduce_scatter_block:
        case Collective::scan:
        case Collective::exscan: return require_elements(call.bytes);
        case Collective::reduce_scatter:
            for (const Block& block : call.send_blocks) require_elements(block.bytes);
            return require_lists(call.send_blocks.size() == ranks);
        case Collective::gatherv:
            return require_lists(!at_root || call.receive_blocks.size() == ranks);
        case Collective::scatterv:
            return require_lists(!at_root || call.send_blocks.size() == ranks);
        case Collective::alltoallv:
        case Collective::alltoallw:
            require_lists(call.in_place || call.send_blocks.size() == ranks);
            [[fallthrough]];
        case Collective::allgatherv: return require_lists(call.receive_blocks.size() == ranks);
        case Collective::neighbor_alltoall:
        case Collective::neighbor_alltoallv:
        case Collective::neighbor_alltoallw:
            require_lists(call.send_blocks.size() == call.destinations.size());
            [[fallthrough]];
        case Collective::neighbor_allgather:
        case Collective::neighbor_allgatherv:
            require_neighbours(call.sources);
            require_neighbours(call.destinations);
            return require_lists(call.receive_blocks.size() == call.sources.size());
        default: return;
    }
}

}  // namespace

std::span<const Algorithm> algorithms_of(Collective collective) {
    const auto belongs = [collective](const Algorithm& entry) {
        return entry.collective == collective;
    };
    const auto* first = std::find_if(algorithm_table.begin(), algorithm_table.end(), belongs);
    return {first, std::find_if_not(first, algorithm_table.end(), belongs)};
}

const Algorithm& find_algorithm(Collective collective, std::string_view name) {
    const std::span<const Algorithm> algorithms = algorithms_of(collective);
    std::vector<std::string_view> names;
    for (const Algorithm& algorithm : algorithms) names.push_back(algorithm.name);
    return algorithms[parse_choice(name, names)];
}

bool can_serve(const Algorithm& algorithm, const Call& call) {
    if (algorithm.collective != call.collective) return false;
    if (call.reproducible) return algorithm.order == OperandOrder::reproducible;
    if (call.commutative) return true;
    if (algorithm.order == OperandOrder::by_node) {
        return !call.topology || call.topology->nodes_in_rank_order();
    }
    return algorithm.order != OperandOrder::any;
}

Chain build_chain(const Call& call, const Algorithm& algorithm) {
    require_consistent(call);
    if (!can_serve(algorithm, call)) {
        throw Error(cat(name_of(algorithm.collective), " algorithm ", algorithm.name,
                        " cannot serve this ", name_of(call.collective), " call"));
    }
    ChainBuilder chain(call.rank);
    algorithm.build(chain, call);
    return std::move(chain).finish();
}

}  // namespace qpchain

#include "collectives/algorithms.hpp"

#include <algorithm>

#include "collectives/builders/builders.hpp"
#include "collectives/model/estimates.hpp"
#include "collectives/topology.hpp"

namespace qpchain {
namespace {

// The entries of one collective stand together.
constexpr auto algorithm_table = [] {
    using C = Collective;
    using namespace builders;
    using Order = OperandOrder;
    namespace cost = estimates;
    return std::to_array<Algorithm>({
        {C::barrier, "recursive_k_ing", barrier_recursive_k_ing, cost::barrier_k_ing},
        {C::barrier, "recursive_doubling", barrier_recursive_doubling},
        {C::barrier, "dissemination", barrier_dissemination},
        {C::barrier, "hierarchical", barrier_hierarchical},
        {C::barrier, "node_tree", barrier_node_tree, cost::barrier_node_tree},
        {C::barrier, "direct", barrier_direct},

        {C::bcast, "knomial", bcast_knomial},
        {C::bcast, "pipelined", bcast_pipelined},
        {C::bcast, "scatter_allgather", bcast_scatter_allgather},
        {C::bcast, "hierarchical", bcast_hierarchical},
        {C::bcast, "node_tree", bcast_node_tree, cost::bcast_node_tree},
        {C::bcast, "node_slices", bcast_node_slices, cost::bcast_node_slices},
        {C::bcast, "direct", bcast_direct},

        {C::reduce, "binomial", reduce_binomial, cost::reduce_binomial},
        {C::reduce, "knomial", reduce_knomial, nullptr, Order::by_rank},
        {C::reduce, "pipelined", reduce_pipelined, nullptr, Order::by_rank},
        {C::reduce, "reduce_scatter_gather", reduce_reduce_scatter_gather,
         cost::allreduce_by_halving},
        {C::reduce, "hierarchical", reduce_hierarchical, nullptr, Order::by_node},
        {C::reduce, "node_tree", reduce_node_tree, cost::reduce_node_tree, Order::by_node},
        {C::reduce, "node_slices", reduce_node_slices, cost::reduce_node_slices, Order::any},
        {C::reduce, "direct", reduce_direct},

        {C::allreduce, "recursive_doubling", allreduce_recursive_doubling,
         cost::allreduce_recursive_doubling},
        {C::allreduce, "reduce_scatter_allgather", allreduce_reduce_scatter_allgather,
         cost::allreduce_by_halving},
        {C::allreduce, "ring", allreduce_ring, nullptr, Order::any},
        {C::allreduce, "hierarchical", allreduce_hierarchical, nullptr, Order::by_node},
        {C::allreduce, "hierarchical_lanes", allreduce_hierarchical_lanes, nullptr, Order::by_node},
        {C::allreduce, "node_tree", allreduce_node_tree, cost::allreduce_node_tree, Order::by_node},
        {C::allreduce, "node_slices", allreduce_node_slices, cost::allreduce_node_slices,
         Order::any},
        {C::allreduce, "direct", allreduce_direct},
        {C::allreduce, "bruck", allreduce_bruck},

        {C::gather, "linear", gather_linear},
        {C::gather, "knomial", gather_knomial},
        {C::gather, "node_direct", gather_node_direct, cost::gather_node_direct},
        {C::gather, "node_tree", gather_node_tree, cost::gather_node_tree},
        {C::gatherv, "linear", gather_linear},
        {C::gatherv, "node_direct", gather_node_direct, cost::gather_node_direct},

        {C::scatter, "linear", scatter_linear},
        {C::scatter, "knomial", scatter_knomial},
        {C::scatter, "node_direct", scatter_node_direct, cost::gather_node_direct},
        {C::scatter, "node_tree", scatter_node_tree, cost::gather_node_tree},
        {C::scatterv, "linear", scatter_linear},
        {C::scatterv, "node_direct", scatter_node_direct, cost::gather_node_direct},

        {C::allgather, "direct", allgather_direct},
        {C::allgather, "bruck", allgather_bruck},
        {C::allgather, "recursive_doubling", allgather_recursive_doubling},
        {C::allgather, "ring", allgather_ring},
        {C::allgather, "hierarchical", allgather_hierarchical},
        {C::allgather, "node_tree", allgather_node_tree, cost::allgather_node_tree},
        {C::allgather, "node_slices", allgather_node_slices, cost::allgather_node_slices},
        {C::allgatherv, "direct", allgather_direct},
        {C::allgatherv, "bruck", allgather_bruck},
        {C::allgatherv, "recursive_doubling", allgather_recursive_doubling},
        {C::allgatherv, "ring", allgather_ring},
        {C::allgatherv, "node_tree", allgather_node_tree, cost::allgather_node_tree},
        {C::allgatherv, "node_slices", allgather_node_slices, cost::allgather_node_slices},

        {C::alltoall, "pairwise", alltoall_pairwise},
        {C::alltoall, "bruck", alltoall_bruck, cost::alltoall_bruck},
        {C::alltoall, "node_direct", alltoall_node_direct, cost::alltoall_node_direct},
        {C::alltoall, "node_relay", alltoall_node_relay, cost::alltoall_node_relay},
        {C::alltoallv, "pairwise", alltoall_pairwise},
        {C::alltoallv, "node_direct", alltoall_node_direct, cost::alltoallv_node_direct},
        {C::alltoallv, "node_relay", alltoallv_node_relay, cost::alltoallv_node_relay},
        {C::alltoallw, "pairwise", alltoall_pairwise},
        {C::alltoallw, "node_direct", alltoall_node_direct, cost::alltoallv_node_direct},
        {C::alltoallw, "node_relay", alltoallv_node_relay, cost::alltoallv_node_relay},

        {C::reduce_scatter, "recursive_halving", reduce_scatter_recursive_halving,
         cost::reduce_scatter_recursive_halving},
        {C::reduce_scatter, "ring", reduce_scatter_ring, nullptr, Order::any},
        {C::reduce_scatter, "node_tree", reduce_scatter_node_tree, cost::reduce_scatter_node_tree,
         Order::any},
        {C::reduce_scatter, "node_slices", reduce_scatter_node_slices,
         cost::reduce_scatter_node_slices, Order::any},
        {C::reduce_scatter_block, "recursive_halving", reduce_scatter_recursive_halving,
         cost::reduce_scatter_recursive_halving},
        {C::reduce_scatter_block, "ring", reduce_scatter_ring, nullptr, Order::any},
        {C::reduce_scatter_block, "node_tree", reduce_scatter_node_tree,
         cost::reduce_scatter_node_tree, Order::any},
        {C::reduce_scatter_block, "node_slices", reduce_scatter_node_slices,
         cost::reduce_scatter_node_slices, Order::any},

        {C::scan, "recursive_doubling", scan_recursive_doubling, cost::scan_recursive_doubling},
        {C::scan, "pipelined", scan_pipelined, cost::scan_pipelined, Order::by_rank},
        {C::exscan, "recursive_doubling", exscan_recursive_doubling, cost::scan_recursive_doubling},
        {C::exscan, "pipelined", exscan_pipelined, cost::scan_pipelined, Order::by_rank},

        {C::neighbor_allgather, "direct", neighbor_allgather_direct},
        {C::neighbor_allgatherv, "direct", neighbor_allgather_direct},
        {C::neighbor_alltoall, "direct", neighbor_alltoall_direct},
        {C::neighbor_alltoallv, "direct", neighbor_alltoall_direct},
        {C::neighbor_alltoallw, "direct", neighbor_alltoall_direct},
    });
}();

constexpr auto library_table = [] {
    std::array<Algorithm, collective_count> table{};
    for (std::size_t i = 0; i < collective_count; ++i)
        table[i] = {static_cast<Collective>(i), "library"};
    return table;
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

const Algorithm& library_algorithm(Collective collective) {
    return library_table[static_cast<std::size_t>(collective)];
}

const Algorithm& find_algorithm(Collective collective, std::string_view name) {
    const std::span<const Algorithm> algorithms = algorithms_of(collective);
    std::vector<std::string_view> names;
    for (const Algorithm& algorithm : algorithms) names.push_back(algorithm.name);
    names.push_back(library_algorithm(collective).name);
    const std::size_t index = parse_choice(name, names);
    return index < algorithms.size() ? algorithms[index] : library_algorithm(collective);
}

bool can_serve(const Algorithm& algorithm, const Call& call) {
    if (algorithm.collective != call.collective) return false;
    if (algorithm.build == nullptr) return !call.reproducible;
    if (call.reproducible) return algorithm.order == OperandOrder::reproducible;
    if (call.commutative) return true;
    if (algorithm.order == OperandOrder::by_node) {
        return !call.topology || call.topology->nodes_in_rank_order();
    }
    return algorithm.order != OperandOrder::any;
}

Chain build_chain(const Call& call, const Algorithm& algorithm) {
    require_consistent(call);
    if (algorithm.build == nullptr || !can_serve(algorithm, call)) {
        throw Error(cat(name_of(algorithm.collective), " algorithm ", algorithm.name,
                        " cannot serve this ", name_of(call.collective), " call"));
    }
    ChainBuilder chain(call.rank);
    algorithm.build(chain, call);
    return std::move(chain).finish();
}

// In place, and in a reduce_scatter, blocks take turns in one piece of scratch. Whether two of them
// fill it alike then depends on the counts.
bool differ_only_in_counts(const Call& first, const Call& second) {
    const auto are_alike = [](const std::vector<Block>& one, const std::vector<Block>& other) {
        return std::equal(one.begin(), one.end(), other.begin(), other.end(),
                          [](Block a, Block b) { return (a.bytes == 0) == (b.bytes == 0); });
    };
    const Collective collective = first.collective;
    const bool exchanges =
        collective == Collective::alltoallv || collective == Collective::alltoallw;
    return collective == second.collective && first.root == second.root &&
           (collective == Collective::allgatherv || !ranks_agree_on_bytes(collective)) &&
           first.in_place == second.in_place && !(exchanges && first.in_place) &&
           (first.bytes == 0) == (second.bytes == 0) &&
           are_alike(first.send_blocks, second.send_blocks) &&
           are_alike(first.receive_blocks, second.receive_blocks);
}

std::optional<Chain> refit_chain(Chain earlier, const Call& call, const Algorithm& algorithm) {
    ChainBuilder chain(call.rank, std::move(earlier));
    algorithm.build(chain, call);
    return std::move(chain).refit();
}

}  // namespace qpchain

// One function for each algorithm, which writes one rank's part in a call. A vector collective
// shares the builders of its regular form. The table in algorithms.cpp gives them their names.
#pragma once

#include "chain/builder/chain_builder.hpp"
#include "collectives/call.hpp"
#include "collectives/patterns/pieces.hpp"

namespace qpchain::builders {

using namespace patterns;

// Transfers that the root of a gather or a scatter keeps active.
inline constexpr std::size_t active_at_root = 16;
// The limits of the algorithms in direct.cpp.
inline constexpr Rank most_direct_ranks = 64;
inline constexpr Rank most_gathered_ranks = 256;
inline constexpr std::uint64_t most_gathered_input = 4096;

void barrier_recursive_doubling(ChainBuilder& chain, const Call& call);
void barrier_recursive_k_ing(ChainBuilder& chain, const Call& call);
void barrier_dissemination(ChainBuilder& chain, const Call& call);
void barrier_hierarchical(ChainBuilder& chain, const Call& call);

void bcast_knomial(ChainBuilder& chain, const Call& call);
void bcast_pipelined(ChainBuilder& chain, const Call& call);
void bcast_scatter_allgather(ChainBuilder& chain, const Call& call);
void bcast_hierarchical(ChainBuilder& chain, const Call& call);

void reduce_knomial(ChainBuilder& chain, const Call& call);
void reduce_binomial(ChainBuilder& chain, const Call& call);
void reduce_pipelined(ChainBuilder& chain, const Call& call);
void reduce_reduce_scatter_gather(ChainBuilder& chain, const Call& call);
void reduce_hierarchical(ChainBuilder& chain, const Call& call);

void allreduce_recursive_doubling(ChainBuilder& chain, const Call& call);
void allreduce_reduce_scatter_allgather(ChainBuilder& chain, const Call& call);
void allreduce_ring(ChainBuilder& chain, const Call& call);
void allreduce_hierarchical(ChainBuilder& chain, const Call& call);
void allreduce_hierarchical_lanes(ChainBuilder& chain, const Call& call);

void gather_linear(ChainBuilder& chain, const Call& call);
void gather_knomial(ChainBuilder& chain, const Call& call);
void scatter_linear(ChainBuilder& chain, const Call& call);
void scatter_knomial(ChainBuilder& chain, const Call& call);

void allgather_bruck(ChainBuilder& chain, const Call& call);
void allgather_recursive_doubling(ChainBuilder& chain, const Call& call);
void allgather_ring(ChainBuilder& chain, const Call& call);
void allgather_direct(ChainBuilder& chain, const Call& call);
void allgather_hierarchical(ChainBuilder& chain, const Call& call);

void alltoall_pairwise(ChainBuilder& chain, const Call& call);
void alltoall_bruck(ChainBuilder& chain, const Call& call);

void reduce_scatter_recursive_halving(ChainBuilder& chain, const Call& call);
void reduce_scatter_ring(ChainBuilder& chain, const Call& call);

void scan_recursive_doubling(ChainBuilder& chain, const Call& call);
void scan_pipelined(ChainBuilder& chain, const Call& call);
void exscan_recursive_doubling(ChainBuilder& chain, const Call& call);
void exscan_pipelined(ChainBuilder& chain, const Call& call);

void neighbor_allgather_direct(ChainBuilder& chain, const Call& call);
void neighbor_alltoall_direct(ChainBuilder& chain, const Call& call);

void barrier_direct(ChainBuilder& chain, const Call& call);
void bcast_direct(ChainBuilder& chain, const Call& call);
void reduce_direct(ChainBuilder& chain, const Call& call);
void allreduce_direct(ChainBuilder& chain, const Call& call);
void allreduce_bruck(ChainBuilder& chain, const Call& call);

void barrier_node_tree(ChainBuilder& chain, const Call& call);
void bcast_node_tree(ChainBuilder& chain, const Call& call);
void bcast_node_slices(ChainBuilder& chain, const Call& call);
void reduce_node_tree(ChainBuilder& chain, const Call& call);
void reduce_node_slices(ChainBuilder& chain, const Call& call);
void allreduce_node_tree(ChainBuilder& chain, const Call& call);
void allreduce_node_slices(ChainBuilder& chain, const Call& call);
void gather_node_direct(ChainBuilder& chain, const Call& call);
void gather_node_tree(ChainBuilder& chain, const Call& call);
void scatter_node_direct(ChainBuilder& chain, const Call& call);
void scatter_node_tree(ChainBuilder& chain, const Call& call);
void allgather_node_tree(ChainBuilder& chain, const Call& call);
void allgather_node_slices(ChainBuilder& chain, const Call& call);
void reduce_scatter_node_tree(ChainBuilder& chain, const Call& call);
void reduce_scatter_node_slices(ChainBuilder& chain, const Call& call);
void alltoall_node_direct(ChainBuilder& chain, const Call& call);
void alltoall_node_relay(ChainBuilder& chain, const Call& call);
void alltoallv_node_relay(ChainBuilder& chain, const Call& call);

}  // namespace qpchain::builders

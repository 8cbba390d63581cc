// The time that each algorithm should take. The least decides the default, and a builder takes its
// shape from the same estimate. An algorithm that has none is never the default.
#pragma once

#include "collectives/model/cost_model.hpp"

namespace qpchain::estimates {

Layout barrier_k_ing(const CostModel& model);
Layout barrier_node_tree(const CostModel& model);

Layout bcast_node_tree(const CostModel& model);
Layout bcast_node_slices(const CostModel& model);

Layout reduce_binomial(const CostModel& model);
Layout reduce_node_tree(const CostModel& model);
Layout reduce_node_slices(const CostModel& model);

Layout allreduce_recursive_doubling(const CostModel& model);
// Also for a reduce that gathers the pieces.
Layout allreduce_by_halving(const CostModel& model);
Layout allreduce_node_tree(const CostModel& model);
Layout allreduce_node_slices(const CostModel& model);

// Also for scatter.
Layout gather_node_direct(const CostModel& model);
Layout gather_node_tree(const CostModel& model);

Layout allgather_node_tree(const CostModel& model);
Layout allgather_node_slices(const CostModel& model);

Layout alltoall_bruck(const CostModel& model);
Layout alltoall_node_direct(const CostModel& model);
Layout alltoall_node_relay(const CostModel& model);
// No rank knows the others' blocks, so these two assume short ones.
Layout alltoallv_node_direct(const CostModel& model);
Layout alltoallv_node_relay(const CostModel& model);

Layout reduce_scatter_recursive_halving(const CostModel& model);
Layout reduce_scatter_node_tree(const CostModel& model);
Layout reduce_scatter_node_slices(const CostModel& model);

Layout scan_recursive_doubling(const CostModel& model);
Layout scan_pipelined(const CostModel& model);

}  // namespace qpchain::estimates

// The shape of a collective call: all that a builder may know of it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "chain/chain.hpp"
#include "chain/collective.hpp"

namespace qpchain {

class Topology;

// One rank's or neighbour's part of a buffer. The offset of an empty block means nothing.
struct Block {
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;

    bool operator==(const Block&) const = default;
};

// A neighbour that is MPI_PROC_NULL.
inline constexpr Rank no_rank = -1;

// What the choice of an algorithm and of its shape assumes about the network. Only the ratios
// matter. docs/simulation.md gives the sources of the defaults.
struct NetworkCosts {
    std::uint32_t latency = 950;      // ns
    std::uint32_t overhead = 135;     // ns of a rank's time for each message, at each end
    std::uint32_t gap = 60;           // ns of a node's port for each message
    std::uint32_t bandwidth = 25000;  // MB/s of a node's port, in each direction

    // What a link must have on its way to be busy.
    std::uint64_t bytes_in_flight() const { return std::uint64_t{latency} * bandwidth / 1000; }
    // An exchange of this much is over before it matters that senders meet at a port.
    std::uint64_t burst_bytes() const { return 4 * bytes_in_flight(); }
    bool operator==(const NetworkCosts&) const = default;
};

// Sizes are packed bytes. A field that the collective does not use keeps its default.
//
//   collective                 bytes               send_blocks     receive_blocks
//   bcast                      the message (in the receive buffer on every rank)
//   reduce, allreduce, scans   the vector
//   gather, scatter, allgather,
//   alltoall, reduce_scatter_block,
//   neighbor_allgather and
//   neighbor_alltoall          one block (blocks lie side by side)
//   gatherv                    this rank's block                   by rank, at the root
//   scatterv                   this rank's block   by rank, at the root
//   allgatherv                                                     by rank
//   alltoallv, alltoallw                           by rank         by rank
//   reduce_scatter                                 by rank, side by side
//   neighbor_allgatherv        the block sent                      by source
//   neighbor_alltoallv and w                       by destination  by source
//
// MPI lets neighbor_allgather and neighbor_alltoall receive blocks of another size than they send,
// so they also fill in the block lists as their vector forms do, and builders use only those.
//
// With `in_place` the input lies in the receive buffer where MPI says, and the send buffer is not
// used; an in-place alltoallv or alltoallw has no send_blocks. The root of an in-place scatter
// or scatterv uses no receive buffer.
struct Call {
    Collective collective = Collective::barrier;
    Rank rank = 0;
    Rank size = 1;
    Rank root = 0;
    std::uint64_t bytes = 0;
    // Reductions cut their vector only between elements.
    std::uint64_t element_bytes = 1;
    // Differs between the ranks of a rooted call, so it never decides the algorithm.
    bool in_place = false;
    bool commutative = true;
    // Every element must follow the one documented tree over rank numbers.
    bool reproducible = false;
    // Neighbours come in pairs (lower, upper) by dimension, and what is sent to the lower one
    // arrives there as from its upper one, even when both are the same rank.
    bool cartesian = false;
    std::vector<Block> send_blocks{};
    std::vector<Block> receive_blocks{};
    std::vector<Rank> destinations{};
    std::vector<Rank> sources{};
    // Null stands for one node with one domain.
    std::shared_ptr<const Topology> topology{};
    NetworkCosts network{};

    bool operator==(const Call&) const = default;
};

}  // namespace qpchain

// Where a communicator's ranks run: on which node, and in which cache or NUMA domain of it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "chain/chain.hpp"

namespace qpchain {

// Nodes, and the domains of each, are numbered in the order of their lowest ranks. A rank knows
// the domains of its own node only, so nothing that another node must agree on may depend on them.
class Topology {
public:
    struct Node {
        std::vector<Rank> ranks;                 // ascending
        std::vector<std::vector<Rank>> domains;  // each ascending
        // Each domain is an unbroken run of `ranks`.
        bool domains_in_rank_order = true;
    };
    struct Seat {
        Rank node = 0;
        Rank index_in_node = 0;
        Rank domain = 0;
        Rank index_in_domain = 0;
    };

    // Labels are arbitrary; those of domains need differ only within a node. Throws an Error
    // unless both lists have the same, nonzero length.
    Topology(std::vector<std::uint32_t> node_of_rank, std::vector<std::uint32_t> domain_of_rank);

    Rank size() const { return static_cast<Rank>(seats_.size()); }
    Rank node_count() const { return static_cast<Rank>(nodes_.size()); }
    const Node& node(Rank index) const { return nodes_[static_cast<std::size_t>(index)]; }
    const Seat& seat(Rank rank) const { return seats_[static_cast<std::size_t>(rank)]; }

    // How many ranks the nodes before this one hold; `index` may be node_count().
    Rank ranks_before(Rank index) const { return ranks_before_[static_cast<std::size_t>(index)]; }
    Rank smallest_node() const { return smallest_node_; }
    // Each node holds consecutive ranks.
    bool nodes_in_rank_order() const { return nodes_in_rank_order_; }

private:
    std::vector<Node> nodes_;
    std::vector<Seat> seats_;
    std::vector<Rank> ranks_before_{0};
    Rank smallest_node_ = 0;
    bool nodes_in_rank_order_ = true;
};

}  // namespace qpchain

// Where a communicator's ranks run: on which node, and in which socket, NUMA node and cache of it.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "chain/chain.hpp"

namespace qpchain {

// Labels for the parts of a node that a rank runs in. A domain is the ranks that are equal in all.
struct Locality {
    Locality(std::uint32_t of_cache = 0, std::uint32_t of_numa = 0, std::uint32_t of_socket = 0)
        : socket(of_socket), numa(of_numa), cache(of_cache) {}

    auto operator<=>(const Locality&) const = default;

    std::uint32_t socket;
    std::uint32_t numa;
    std::uint32_t cache;
};

// Nodes, and the domains of each, are numbered in the order of their lowest ranks. A rank knows
// the domains of its own node only, so nothing that another node must agree on may depend on them.
class Topology {
public:
    struct Node {
        std::vector<Rank> ranks;                 // ascending
        std::vector<std::vector<Rank>> domains;  // each ascending
        std::vector<Locality> localities;        // by domain
        // Each domain, NUMA node and socket is an unbroken run of `ranks`.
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
    Topology(const std::vector<std::uint32_t>& node_of_rank,
             const std::vector<Locality>& localities);

    Rank size() const { return static_cast<Rank>(seats_.size()); }
    Rank node_count() const { return static_cast<Rank>(nodes_.size()); }
    const Node& node(Rank index) const { return nodes_[static_cast<std::size_t>(index)]; }
    const Seat& seat(Rank rank) const { return seats_[static_cast<std::size_t>(rank)]; }

    // How many ranks the nodes before this one hold; `index` may be node_count().
    Rank ranks_before(Rank index) const { return ranks_before_[static_cast<std::size_t>(index)]; }
    Rank smallest_node() const { return smallest_node_; }
    Rank largest_node() const { return largest_node_; }
    // Each node holds consecutive ranks.
    bool nodes_in_rank_order() const { return nodes_in_rank_order_; }

private:
    std::vector<Node> nodes_;
    std::vector<Seat> seats_;
    std::vector<Rank> ranks_before_{0};
    Rank smallest_node_ = 0;
    Rank largest_node_ = 0;
    bool nodes_in_rank_order_ = true;
};

}  // namespace qpchain

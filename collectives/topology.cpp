#include "collectives/topology.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {

// NOLINTNEXTLINE(performance-unnecessary-value-param): callers hand over lists they are done with.
Topology::Topology(std::vector<std::uint32_t> node_of_rank,
                   std::vector<std::uint32_t> domain_of_rank) {
    if (node_of_rank.empty() || node_of_rank.size() != domain_of_rank.size()) {
        throw Error(cat("a topology needs a node and a domain for each rank, not ",
                        node_of_rank.size(), " nodes and ", domain_of_rank.size(), " domains"));
    }
    std::unordered_map<std::uint64_t, std::size_t> node_numbers;
    std::unordered_map<std::uint64_t, std::size_t> domain_numbers;
    seats_.reserve(node_of_rank.size());
    for (std::size_t rank = 0; rank < node_of_rank.size(); ++rank) {
        const std::size_t n =
            node_numbers.try_emplace(node_of_rank[rank], nodes_.size()).first->second;
        if (n == nodes_.size()) nodes_.emplace_back();
        if (n + 1 != nodes_.size()) nodes_in_rank_order_ = false;
        Node& node = nodes_[n];

        const std::uint64_t label = std::uint64_t{node_of_rank[rank]} << 32 | domain_of_rank[rank];
        const std::size_t d = domain_numbers.try_emplace(label, node.domains.size()).first->second;
        if (d == node.domains.size()) node.domains.emplace_back();
        if (d + 1 != node.domains.size()) node.domains_in_rank_order = false;

        seats_.push_back({static_cast<Rank>(n), static_cast<Rank>(node.ranks.size()),
                          static_cast<Rank>(d), static_cast<Rank>(node.domains[d].size())});
        node.ranks.push_back(static_cast<Rank>(rank));
        node.domains[d].push_back(static_cast<Rank>(rank));
    }
    smallest_node_ = size();
    for (const Node& node : nodes_) {
        const auto count = static_cast<Rank>(node.ranks.size());
        smallest_node_ = std::min(smallest_node_, count);
        ranks_before_.push_back(ranks_before_.back() + count);
    }
}

}  // namespace qpchain

#include "collectives/topology.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {

namespace {

// Whether a new domain goes on with the latest socket and NUMA node, or else begins new ones.
bool continues(const std::vector<Locality>& earlier, const Locality& next) {
    return std::none_of(earlier.begin(), earlier.end(), [&](const Locality& each) {
        const Locality& last = earlier.back();
        return each.socket == next.socket &&
               (last.socket != next.socket || (each.numa == next.numa && last.numa != next.numa));
    });
}

}  // namespace

Topology::Topology(const std::vector<std::uint32_t>& node_of_rank,
                   const std::vector<Locality>& localities) {
    if (node_of_rank.empty() || node_of_rank.size() != localities.size()) {
        throw Error(cat("a topology needs a node and a domain for each rank, not ",
                        node_of_rank.size(), " nodes and ", localities.size(), " domains"));
    }
    std::unordered_map<std::uint64_t, std::size_t> node_numbers;
    seats_.reserve(node_of_rank.size());
    for (std::size_t rank = 0; rank < node_of_rank.size(); ++rank) {
        const std::size_t n =
            node_numbers.try_emplace(node_of_rank[rank], nodes_.size()).first->second;
        if (n == nodes_.size()) nodes_.emplace_back();
        if (n + 1 != nodes_.size()) nodes_in_rank_order_ = false;
        Node& node = nodes_[n];

        const auto d = static_cast<std::size_t>(
            std::find(node.localities.begin(), node.localities.end(), localities[rank]) -
            node.localities.begin());
        if (d == node.domains.size()) {
            if (!continues(node.localities, localities[rank])) node.domains_in_rank_order = false;
            node.domains.emplace_back();
            node.localities.push_back(localities[rank]);
        }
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
        largest_node_ = std::max(largest_node_, count);
        ranks_before_.push_back(ranks_before_.back() + count);
    }
}

}  // namespace qpchain

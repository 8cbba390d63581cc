#include "collectives/inspect/scenario.hpp"

#include "collectives/patterns/group.hpp"
#include "collectives/topology.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

template <class Number>
void require_range(const char* name, Number value, Number least, Number most) {
    if (value < least || value > most) {
        throw Error(cat(name, " must be from ", least, " to ", most, ", not ", value));
    }
}

bool has_root(Collective collective) {
    return collective != Collective::barrier && collective != Collective::allreduce &&
           collective <= Collective::scatterv;
}

bool has_operation(Collective collective) {
    return collective == Collective::reduce || collective == Collective::allreduce ||
           (collective >= Collective::reduce_scatter && collective <= Collective::exscan);
}

bool can_work_in_place(Collective collective) {
    return collective > Collective::bcast && collective < Collective::neighbor_allgather;
}

std::vector<Block> equal_blocks(Rank count, std::uint64_t bytes) {
    std::vector<Block> blocks(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = {i * bytes, bytes};
    return blocks;
}

}  // namespace

std::shared_ptr<const Topology> topology_of(const Scenario& scenario) {
    require_range("ranks", scenario.ranks, 1, Scenario::max_ranks);
    require_range("nodes", scenario.nodes, 1, scenario.ranks);
    require_range("domains", scenario.domains, 1, (scenario.ranks - 1) / scenario.nodes + 1);
    require_range("root", scenario.root, 0, scenario.ranks - 1);
    require_range<std::uint64_t>("bytes", scenario.bytes, 0, Scenario::max_bytes);
    require_range<std::uint64_t>("element bytes", scenario.element_bytes, 1, Scenario::max_bytes);
    if (has_operation(scenario.collective) && scenario.bytes % scenario.element_bytes != 0) {
        throw Error(cat(scenario.bytes, " bytes are not a whole number of ", scenario.element_bytes,
                        "-byte elements"));
    }

    const patterns::Subgroups by_node{{scenario.ranks, scenario.nodes}};
    std::vector<std::uint32_t> nodes;
    std::vector<Locality> domains;
    for (Rank rank = 0; rank < scenario.ranks; ++rank) {
        const Rank node = scenario.round_robin ? rank % scenario.nodes : by_node.holding(rank);
        const Rank index =
            scenario.round_robin ? rank / scenario.nodes : rank - by_node[node].first;
        nodes.push_back(static_cast<std::uint32_t>(node));
        domains.emplace_back(static_cast<std::uint32_t>(std::int64_t{index} * scenario.domains /
                                                        by_node[node].count));
    }
    return std::make_shared<const Topology>(nodes, domains);
}

Call call_of(const Scenario& scenario, std::shared_ptr<const Topology> topology, Rank rank) {
    require_range("rank", rank, 0, scenario.ranks - 1);
    const Collective collective = scenario.collective;
    Call call{.collective = collective,
              .rank = rank,
              .size = scenario.ranks,
              .topology = std::move(topology),
              .network = scenario.network};
    if (has_root(collective)) call.root = scenario.root;
    call.in_place = scenario.in_place && can_work_in_place(collective) &&
                    (!has_root(collective) || rank == call.root);
    if (has_operation(collective)) {
        call.element_bytes = scenario.element_bytes;
        call.commutative = scenario.commutative;
        call.reproducible = scenario.reproducible;
    }

    const auto by_rank = [&scenario] { return equal_blocks(scenario.ranks, scenario.bytes); };
    switch (collective) {
        case Collective::barrier: return call;
        case Collective::gatherv:
        case Collective::scatterv:
            if (rank != call.root) break;
            (collective == Collective::gatherv ? call.receive_blocks : call.send_blocks) =
                by_rank();
            break;
        case Collective::alltoallv:
        case Collective::alltoallw:
            if (!call.in_place) call.send_blocks = by_rank();
            [[fallthrough]];
        case Collective::allgatherv: call.receive_blocks = by_rank(); return call;
        case Collective::reduce_scatter: call.send_blocks = by_rank(); return call;
        default: break;
    }
    if (collective >= Collective::neighbor_allgather) {
        const patterns::Group line = patterns::everyone(call);
        call.cartesian = true;
        call.sources = call.destinations = {line.behind(1), line.ahead(1)};
        call.receive_blocks = equal_blocks(2, scenario.bytes);
        if (collective >= Collective::neighbor_alltoall) call.send_blocks = call.receive_blocks;
    }
    call.bytes = scenario.bytes;
    return call;
}

std::string describe(const Scenario& scenario) {
    const Collective collective = scenario.collective;
    std::string text(name_of(collective));
    if (collective != Collective::barrier) text += " of " + format_bytes(scenario.bytes);
    text += cat(" on ", scenario.ranks, scenario.ranks == 1 ? " rank" : " ranks");
    if (scenario.nodes > 1)
        text += cat(", ", scenario.nodes, " nodes", scenario.round_robin ? " (round robin)" : "");
    if (scenario.domains > 1) text += cat(", ", scenario.domains, " domains a node");
    if (has_root(collective)) text += cat(", root ", scenario.root);
    if (scenario.in_place && can_work_in_place(collective)) text += ", in place";
    if (has_operation(collective) && !scenario.commutative) text += ", non-commutative";
    if (has_operation(collective) && scenario.reproducible) text += ", reproducible";
    return text;
}

}  // namespace qpchain

#include "test/mpi/group.hpp"

#include <array>

#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

void make_cartesian(Group& group, MPI_Comm parent, bool wraps) {
    std::array<int, 2> lengths{};
    const std::array<int, 2> periods{wraps, wraps};
    MPI_Dims_create(group.size, 2, lengths.data());
    MPI_Cart_create(parent, 2, lengths.data(), periods.data(), 0, &group.comm);
    for (int dimension = 0; dimension < 2; ++dimension) {
        int lower = 0;
        int upper = 0;
        MPI_Cart_shift(group.comm, dimension, 1, &lower, &upper);
        const int downward = 2 * dimension;
        const int upward = downward + 1;
        group.destinations.insert(group.destinations.end(), {{lower, downward}, {upper, upward}});
        group.sources.insert(group.sources.end(), {{lower, upward}, {upper, downward}});
    }
}

void make_star(Group& group, MPI_Comm parent) {
    std::vector<int> ends;
    std::vector<int> edges(2 * static_cast<std::size_t>(group.size), 0);
    for (int rank = 0; rank < group.size; ++rank) {
        ends.push_back(group.size - 1 + rank);
        if (rank > 0) edges[rank - 1] = rank;
        if ((rank == 0) == (group.rank == 0)) continue;
        group.destinations.push_back({rank, rank});
        group.sources.push_back({rank, group.rank});
    }
    MPI_Graph_create(parent, group.size, ends.data(), edges.data(), 0, &group.comm);
}

std::vector<int> ranks_of(const std::vector<Edge>& edges) {
    std::vector<int> ranks;
    ranks.reserve(edges.size());
    for (const Edge& edge : edges) ranks.push_back(edge.rank);
    return ranks;
}

void make_directed(Group& group, MPI_Comm parent) {
    const int next = (group.rank + 1) % group.size;
    const int previous = (group.rank + group.size - 1) % group.size;
    group.destinations = {{next, 0}, {next, 1}};
    group.sources = {{previous, 0}, {previous, 1}};
    for (int even = 0; even < group.size; even += 2) {
        if (group.rank == even) group.destinations.push_back({0, 2});
        if (group.rank == 0) group.sources.push_back({even, 2});
    }
    const std::vector<int> from = ranks_of(group.sources);
    const std::vector<int> to = ranks_of(group.destinations);
    const std::vector<int> weights(from.size() + to.size(), 1);
    // Open MPI 5.0 leaves a Cartesian parent's flag on the graph, and then misreads it. A split
    // has no topology.
    MPI_Comm plain = MPI_COMM_NULL;
    MPI_Comm_split(parent, 0, 0, &plain);
    MPI_Dist_graph_create_adjacent(plain, static_cast<int>(from.size()), from.data(),
                                   weights.data(), static_cast<int>(to.size()), to.data(),
                                   weights.data(), MPI_INFO_NULL, 0, &group.comm);
    MPI_Comm_free(&plain);
}

}  // namespace

Group::Group(Neighbourhood neighbourhood, MPI_Comm parent) {
    MPI_Comm_rank(parent, &rank);
    MPI_Comm_size(parent, &size);
    switch (neighbourhood) {
        case Neighbourhood::none: MPI_Comm_dup(parent, &comm); break;
        case Neighbourhood::torus: make_cartesian(*this, parent, true); break;
        case Neighbourhood::grid: make_cartesian(*this, parent, false); break;
        case Neighbourhood::star: make_star(*this, parent); break;
        case Neighbourhood::directed: make_directed(*this, parent); break;
    }
}

Group::~Group() {
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
}

void for_each_size(const std::function<void(const Group&)>& body) {
    constexpr std::array neighbourhoods{Neighbourhood::directed, Neighbourhood::torus,
                                        Neighbourhood::grid};
    for (int cut = 0; 2 * cut <= world_size(); ++cut) {
        // Rank 0, whose report the runner reads, stays in the larger part.
        const bool in_larger_part = world_rank() < world_size() - cut;
        MPI_Comm part = MPI_COMM_NULL;
        MPI_Comm_split(MPI_COMM_WORLD, in_larger_part, cut % 2 == 0 ? 0 : -world_rank(), &part);
        body(Group(neighbourhoods[cut % neighbourhoods.size()], part));
        MPI_Comm_free(&part);
        meet();
    }
}

}  // namespace qpchain::mpi_test

// A communicator of a test's own, and what the test knows about it without asking MPI.
#pragma once

#include <mpi.h>

#include <functional>
#include <vector>

namespace qpchain::mpi_test {

// The key is the same at both ends, and tells apart two edges between the same ranks.
struct Edge {
    int rank;
    int key;
};

enum class Neighbourhood {
    none,
    // Two dimensions. Short ones make a rank its own neighbour, or one rank both of them.
    torus,
    // The same without the wrap, so the borders have MPI_PROC_NULL.
    grid,
    // A graph in which only rank 0 has more than one neighbour.
    star,
    // A distributed graph: two edges to the next rank, and one from every even rank to rank 0.
    directed,
};

struct Group {
    explicit Group(Neighbourhood neighbourhood = Neighbourhood::directed,
                   MPI_Comm parent = MPI_COMM_WORLD);
    Group(const Group&) = delete;
    Group& operator=(const Group&) = delete;
    ~Group();

    MPI_Comm comm = MPI_COMM_NULL;
    int rank = 0;
    int size = 0;
    std::vector<Edge> sources;
    std::vector<Edge> destinations;
};

// Cuts the job in two at each point in turn and runs `body` on both parts at once, so that one
// job covers every size up to its own. Rank order and neighbourhood change from cut to cut.
void for_each_size(const std::function<void(const Group&)>& body);

}  // namespace qpchain::mpi_test

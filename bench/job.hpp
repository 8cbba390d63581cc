// The MPI job that the benchmark runs in: its communicators, clock, statistics and output.
#pragma once

#include <mpi.h>

#include <string>
#include <vector>

namespace qpchain::bench {

class OwnedComm {
public:
    // A duplicate of `parent`. If `stock`, qpchain passes its calls to the MPI library.
    OwnedComm(MPI_Comm parent, bool stock);
    explicit OwnedComm(MPI_Comm adopted) : handle_(adopted) {}
    OwnedComm(OwnedComm&& other) noexcept : handle_(other.handle_) {
        other.handle_ = MPI_COMM_NULL;
    }
    OwnedComm& operator=(OwnedComm&&) = delete;
    ~OwnedComm();

    MPI_Comm get() const { return handle_; }

private:
    MPI_Comm handle_ = MPI_COMM_NULL;
};

// One side, or for a comparison qpchain's and then the stock one. With `ring`, each has the
// topology of ring_neighbors.
std::vector<OwnedComm> make_sides(bool compare, bool ring);

// The ranks before and after `rank`, each named once.
std::vector<int> ring_neighbors(int rank, int ranks);

int world_rank();
int world_size();
// Whether every rank has either front end in memory.
bool qpchain_is_loaded();

// Usable before MPI_Init.
double seconds_now();
void sleep_for(double seconds);

double median(std::vector<double> values);
// Element by element over all ranks.
std::vector<double> over_ranks(std::vector<double> values, MPI_Op operation);
double slowest_rank(double seconds);
// Given each rank's bytes: element by element, the largest share of its memory that they take on
// any node.
std::vector<double> share_of_node_memory(std::vector<double> bytes);

// Rank 0 prints, at once, so that a pipe sees progress.
void print(const std::string& text);

struct Cell {
    std::string_view heading;
    std::string_view csv_heading;
    double value;
    int decimals;
};

// Prints rows in OSU's layout, with a heading for each new name, or as one CSV table.
class ResultTable {
public:
    explicit ResultTable(bool csv) : csv_(csv) {}
    void add_row(const std::string& name, const std::vector<Cell>& cells);

private:
    bool csv_;
    std::string name_;
    std::string heading_;
};

}  // namespace qpchain::bench

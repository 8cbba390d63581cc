#include "bench/job.hpp"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <exception>

#include "support/text.hpp"

namespace qpchain::bench {
namespace {

OwnedComm make_ring() {
    const std::vector<int> neighbors = ring_neighbors(world_rank(), world_size());
    const int degree = static_cast<int>(neighbors.size());
    const std::vector<int> weights(neighbors.size(), 1);
    MPI_Comm ring = MPI_COMM_NULL;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, degree, neighbors.data(), weights.data(), degree,
                                   neighbors.data(), weights.data(), MPI_INFO_NULL, 0, &ring);
    return OwnedComm(ring);
}

OwnedComm make_node() {
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    return OwnedComm(node);
}

std::vector<OwnedComm> sides_of(MPI_Comm parent, bool compare) {
    std::vector<OwnedComm> sides;
    sides.emplace_back(parent, false);
    if (compare) sides.emplace_back(parent, true);
    return sides;
}

}  // namespace

OwnedComm::OwnedComm(MPI_Comm parent, bool stock) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "qpchain_enable", stock ? "false" : "true");
    MPI_Comm_dup_with_info(parent, info, &handle_);
    MPI_Info_free(&info);
}

OwnedComm::~OwnedComm() {
    // Freeing is collective, and a rank that has failed is about to abort alone.
    if (handle_ != MPI_COMM_NULL && std::uncaught_exceptions() == 0) MPI_Comm_free(&handle_);
}

std::vector<OwnedComm> make_sides(bool compare, bool ring) {
    return ring ? sides_of(make_ring().get(), compare) : sides_of(MPI_COMM_WORLD, compare);
}

std::vector<int> ring_neighbors(int rank, int ranks) {
    if (ranks <= 2) return {(rank + 1) % ranks};
    return {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
}

int world_rank() {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int world_size() {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size;
}

bool qpchain_is_loaded() {
    // Open MPI unloads a component that is excluded or that declines the job.
    const int found = dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t, void*) -> int {
            const std::string_view path = library->dlpi_name;
            return path.ends_with("mca_coll_qpchain.so") || path.ends_with("libqpchain-pmpi.so");
        },
        nullptr);
    return over_ranks({static_cast<double>(found)}, MPI_MIN)[0] != 0;
}

double seconds_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    // Counted from the first call, so that a double keeps every nanosecond.
    static const time_t origin = now.tv_sec;
    return static_cast<double>(now.tv_sec - origin) + 1e-9 * static_cast<double>(now.tv_nsec);
}

void sleep_for(double seconds) {
    const auto nanoseconds = static_cast<long long>(seconds * 1e9);
    timespec left{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::vector<double> over_ranks(std::vector<double> values, MPI_Op operation) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE,
                  operation, MPI_COMM_WORLD);
    return values;
}

double slowest_rank(double seconds) {
    return over_ranks({seconds}, MPI_MAX)[0];
}

std::vector<double> share_of_node_memory(std::vector<double> bytes) {
    MPI_Allreduce(MPI_IN_PLACE, bytes.data(), static_cast<int>(bytes.size()), MPI_DOUBLE, MPI_SUM,
                  make_node().get());
    const auto memory = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    for (double& each : bytes) each /= memory;
    return over_ranks(std::move(bytes), MPI_MAX);
}

void print(const std::string& text) {
    if (world_rank() != 0) return;
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
}

void ResultTable::add_row(const std::string& name, const std::vector<Cell>& cells) {
    std::string heading = csv_ ? "name" : "";
    std::string row = csv_ ? name : "";
    for (const Cell& cell : cells) {
        char number[64];
        std::snprintf(number, sizeof number, "%.*f", cell.decimals, cell.value);
        const auto padded = [&](const std::string& text) {
            const std::size_t width = std::max<std::size_t>(12, cell.heading.size() + 3);
            const std::string gap(width - std::min(width - 1, text.size()), ' ');
            return &cell == cells.data() ? text + gap : gap + text;
        };
        heading += csv_ ? cat(",", cell.csv_heading)
                        : padded(cat(&cell == cells.data() ? "# " : "", cell.heading));
        row += csv_ ? cat(",", number) : padded(number);
    }
    if (!csv_ && name != name_) print(cat("\n# ", name, "\n"));
    if (heading != heading_ || (!csv_ && name != name_)) print(heading + "\n");
    print(row + "\n");
    name_ = name;
    heading_ = heading;
}

}  // namespace qpchain::bench

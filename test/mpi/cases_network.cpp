// The network changes under a job.
#include <vector>

#include "test/mpi/calls.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

void check_sum_of_ones(int count) {
    const std::vector<int> ones(count, 1);
    std::vector<int> sums(count);
    allreduce(ones.data(), sums.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(sums == std::vector<int>(count, world_size()), cat("a sum of ", count, " is wrong"));
}

// The runner takes the link away and brings it back. Meanwhile the ranks are in MPI, so qpchain
// sees the outage, but in no collective. The long call then needs a new queue pair too.
const Case idles_through_outage("idles_through_outage", [] {
    check_sum_of_ones(1);
    pause_for(200'000);
    meet();
    if (world_rank() == 0) raise_event("cut");
    const auto is_restored = [] {
        int found = 0;
        for (int poll = 0; poll < 1000; ++poll)
            MPI_Iprobe(MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        return has_happened("restored");
    };
    expect(eventually(is_restored), "the link did not come back");
    check_sum_of_ones(1);
    check_sum_of_ones(100'000);
});

}  // namespace
}  // namespace qpchain::mpi_test

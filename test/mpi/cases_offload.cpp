// The NIC executor. These need a verbs device, coll_qpchain_offload nic, and three ranks or more.
#include <unistd.h>

#include <csignal>
#include <deque>
#include <fstream>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

constexpr int most_short_words = 1024;

// As docs/offload.md lists them.
bool is_for_nic(const Shape& shape) {
    using enum Collective;
    const Collective collective = shape.collective;
    const bool combines = collective == reduce || collective == allreduce;
    if (collective == barrier) return shape.words == 2;
    if (is_reduction(collective) && !combines) return false;
    if (shape.form == Form::persistent && !combines) return true;
    return shape.words <= most_short_words &&
           (combines || collective == bcast || collective == gather || collective == scatter ||
            collective == allgather || collective == alltoall);
}

bool is_stopped(int process) {
    std::string status;
    std::getline(std::ifstream(cat("/proc/", process, "/stat")), status);
    return status.find(") T ") != std::string::npos;
}

int process_of(int rank) {
    int process = getpid();
    for (int other = 0; world_rank() == rank && other < world_size(); ++other) {
        if (other != rank) MPI_Send(&process, 1, MPI_INT, other, 0, MPI_COMM_WORLD);
    }
    if (world_rank() != rank)
        MPI_Recv(&process, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return process;
}

// `sleeper` starts and is stopped. The others then start one after another, and the last of them
// continues it once they have all finished.
void run_round_without(int sleeper, Trial& trial, const std::string& step) {
    const int process = process_of(sleeper);
    const int turn = (world_rank() - sleeper + world_size()) % world_size();
    trial.refill();
    meet();
    if (turn == 0) {
        trial.start();
        expect(raise(SIGSTOP) == 0, "cannot stop");
        return trial.finish();
    }
    expect(eventually([process] { return is_stopped(process); }), "the rank has not stopped");
    if (turn > 1) await_event(cat(step, ".started.", turn - 1));
    // Long enough for several retries of every send that has been posted.
    pause_for(20'000);
    expect(trial.is_untouched(), step + ": a buffer was written before its owner had started");
    trial.start();
    raise_event(cat(step, ".started.", turn));
    trial.finish();
    raise_event(cat(step, ".finished.", turn));
    if (turn + 1 < world_size()) return;
    for (int other = 1; other < turn; ++other) await_event(cat(step, ".finished.", other));
    expect(is_stopped(process), "the rank has run meanwhile");
    kill(process, SIGCONT);
}

const Case stopped_rank("stopped_rank", [] {
    require(world_size() >= 3, "it needs three ranks");
    const Group group;
    int count = 0;
    for (const Form form : {Form::persistent, Form::nonblocking}) {
        for (std::size_t index = 0; index < collective_count; ++index) {
            for (const int words : {2, most_short_words, 8'195, 262'144}) {
                const Shape shape{nth_collective(index), form, words, 1, count % 4 == 1};
                if (!is_for_nic(shape)) continue;
                Trial trial(group, shape);
                trial.run();
                // The root is stopped at least once, and so is another rank.
                const int sleeper = words == 2 || words == 262'144 ? 1 : count % 2 * 2;
                run_round_without(sleeper, trial, cat(name_of(shape.collective, form), '.', words));
                ++count;
            }
        }
    }
});

// Rank r starts them in an order of its own, and more nonblocking calls than can be posted at once.
const Case requests_in_any_order("requests_in_any_order", [] {
    const Group group;
    std::deque<Trial> requests;
    for (const Collective collective :
         {Collective::barrier, Collective::alltoall, Collective::bcast, Collective::allreduce,
          Collective::neighbor_alltoallw})
        requests.emplace_back(group, Shape{collective, Form::persistent, 300, 2});
    for (std::size_t round = 0; round < 10; ++round) {
        std::deque<Trial> calls;
        for (std::size_t i = 0; i < requests.size(); ++i) {
            const std::size_t stride = 1 + (static_cast<std::size_t>(group.rank) + round) % 4;
            requests[i * stride % requests.size()].start();
            for (const int root : {0, 1}) {
                calls
                    .emplace_back(group, Shape{Collective::bcast, Form::nonblocking, 4,
                                               root + static_cast<int>(i), false, Fold::sum,
                                               round % layouts.size()})
                    .start();
            }
        }
        for (Trial& call : calls) call.finish();
        for (Trial& request : requests) request.finish();
    }
});

// With a cap of a few queue pairs, these all run on the NIC only if each gives its own back.
const Case freed_requests("freed_requests", 20, [](int requests) {
    const Group group;
    for (int i = 0; i < requests; ++i) {
        Trial(group, {Collective::allgather, Form::persistent, 10}).run();
        meet();
    }
});

// Only some ranks' types have holes, or only the MPI library has the operation.
const Case host_requests("host_requests", [] {
    const Group group;
    Trial(group, {Collective::scatter, Form::persistent, 40, 0, false, Fold::sum, 1}).run();
    Trial(group, {Collective::reduce, Form::persistent, 40, 0, false, Fold::ordered}).run();
});

}  // namespace
}  // namespace qpchain::mpi_test

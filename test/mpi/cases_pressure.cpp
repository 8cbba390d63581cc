// Long runs, and ranks that fall behind: calls complete, stay right and use bounded memory.
#include <algorithm>
#include <csignal>
#include <deque>
#include <thread>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

const Case barriers("barriers", 10'000, [](int calls) {
    for (int call = 0; call < calls; ++call) barrier(MPI_COMM_WORLD);
});

void repeat_allreduce(int calls, int count) {
    std::vector<int> own(count);
    std::vector<int> sums(count);
    for (int call = 0; call < calls; ++call) {
        own.assign(count, call);
        allreduce(own.data(), sums.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (sums.front() == call * world_size() && sums.back() == sums.front()) continue;
        fail(cat("call ", call, " gave ", sums.front(), " and ", sums.back()));
    }
}

const Case small_allreduces("small_allreduces", 1000, [](int n) { repeat_allreduce(n, 2); });
const Case large_allreduces("large_allreduces", 10, [](int n) { repeat_allreduce(n, MiB / 4); });

// Sequence numbers start 64 below their limit, on every stream.
const Case counter_wrap("counter_wrap", [] {
    const Group group;
    for (const Collective collective : {Collective::barrier, Collective::bcast}) {
        for (const Form form : all_forms) {
            Trial trial(group, {collective, form});
            for (int call = 0; call < 70; ++call) trial.run();
        }
    }
});

const Case spin_races("spin_races", 1'000'000, [](int calls) {
    for (int call = 0; call < calls; ++call) {
        pause_sometimes(2000);
        if (mix(0, call) % 3 == 0) {
            barrier(MPI_COMM_WORLD);
            continue;
        }
        const int root = call % world_size();
        int value = world_rank() == root ? call : -1;
        bcast(&value, 1, MPI_INT, root, MPI_COMM_WORLD);
        if (value != call) fail(cat("broadcast ", call, " gave ", value));
    }
});

// The root is busy inside MPI, where it takes in whatever arrives, but does not get to its reduces.
const Case run_ahead("run_ahead", 1'000'000, [](int calls) {
    const MemoryWatch memory;
    for (int call = 0; call < calls; ++call) {
        if (world_rank() == 0 && call % (calls / 4) == 1) {
            for (const double until = now() + 0.2; now() < until;) {
                int arrived = 0;
                MPI_Iprobe(0, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
            }
            memory.expect_growth_under(8 * MiB, "what ran ahead");
        }
        int sum = 0;
        reduce(&call, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
        if (world_rank() == 0 && sum != call * world_size()) fail(cat(call, " gave ", sum));
    }
    memory.expect_growth_under(8 * MiB, "the reduces");
});

// The root stays out of MPI until the others have started all their calls.
const Case receiver_not_ready("receiver_not_ready", 10'000, [](int calls) {
    const Group group;
    const Shape shape{Collective::gather, Form::nonblocking};
    Trial(group, shape).run();
    meet();
    for (int rank = 1; group.rank == 0 && rank < group.size; ++rank) await_event(cat(rank));
    std::deque<Trial> trials;
    for (int call = 0; call < calls; ++call) {
        trials.emplace_back(group, Shape{shape.collective, shape.form, 1 + call % 7}).start();
    }
    raise_event(cat(group.rank));
    for (Trial& trial : trials) trial.finish();
});

// A communicator is freed while notices about it may still be on their way, and its id is reused.
const Case communicator_churn("communicator_churn", 100'000, [](int rounds) {
    const MemoryWatch memory;
    for (int round = 0; round < rounds; ++round) {
        const Group group(Neighbourhood::none);
        if (round % 10 == 0) Trial(group, {nth_collective(round / 10 % 6), {}, 1, round}).run();
    }
    memory.expect_growth_under(8 * MiB, "making and freeing communicators");
});

// Open MPI itself takes about half of what this allows for each.
const Case live_communicators("live_communicators", 5000, [](int count) {
    const MemoryWatch memory;
    std::deque<Group> groups;
    for (int index = 0; index < count; ++index) {
        Trial(groups.emplace_back(Neighbourhood::none), {.root = index}).run();
    }
    memory.expect_growth_under(4 * MiB + 16 * KiB * count, cat(count, " communicators"));
});

// Each length needs its own chain, and the cache of them has a bound.
const Case many_shapes("many_shapes", 20'000, [](int calls) {
    const Group group(Neighbourhood::none);
    const std::vector<char> own(calls, 1);
    std::vector<char> sums(calls);
    const MemoryWatch memory;
    for (int count = 1; count <= calls; ++count) {
        allreduce(own.data(), sums.data(), count, MPI_INT8_T, MPI_SUM, group.comm);
        if (sums[count - 1] != group.size) fail(cat("the sum of ", count, " bytes is wrong"));
    }
    memory.expect_growth_under(8 * MiB, cat(calls, " shapes"));
});

// As in a particle code, no two calls have the same counts. Some blocks are too long to be relayed.
const Case changing_counts("changing_counts", 200, [](int calls) {
    const Group group(Neighbourhood::none);
    const auto ranks = static_cast<std::size_t>(group.size);
    for (int call = 0; call < calls; ++call) {
        const auto count = [call](int from, int to) {
            const int drawn = (from * 31 + to * 17 + call * 7) % 23;
            return call % 10 == 9 && drawn < 3 ? 0 : drawn == 22 ? 300 + call : 1 + drawn;
        };
        const auto word = [call](int from, int to, int i) {
            return ((call * 64 + from) * 64 + to) * 512 + i;
        };
        std::vector<int> sent, expected;
        std::vector<int> send_counts(ranks), send_offsets(ranks), counts(ranks), offsets(ranks);
        for (int peer = 0; peer < group.size; ++peer) {
            send_offsets[peer] = static_cast<int>(sent.size());
            offsets[peer] = static_cast<int>(expected.size());
            send_counts[peer] = count(group.rank, peer);
            counts[peer] = count(peer, group.rank);
            for (int i = 0; i < send_counts[peer]; ++i) sent.push_back(word(group.rank, peer, i));
            for (int i = 0; i < counts[peer]; ++i) expected.push_back(word(peer, group.rank, i));
        }
        std::vector<int> received(expected.size(), -1);
        MPI_Alltoallv(sent.data(), send_counts.data(), send_offsets.data(), MPI_INT,
                      received.data(), counts.data(), offsets.data(), MPI_INT, group.comm);
        if (received != expected) fail(cat("alltoallv #", call, " is wrong"));
    }
});

// Ends the job: the last rank dies in the middle of a stream of calls.
const Case killed_rank("killed_rank", [] {
    const Group group;
    Trial trial(group, {.words = 500'000});
    trial.run();
    if (group.rank == group.size - 1) {
        std::thread([] {
            pause_for(20'000);
            std::raise(SIGKILL);
        }).detach();
    }
    for (;;) trial.run();
});

// The runner takes the link away. Calls are right until one returns an error, and nothing is
// written after that.
const Case outlives_its_link("outlives_its_link", [] {
    const Group group(Neighbourhood::none);
    MPI_Comm_set_errhandler(group.comm, MPI_ERRORS_RETURN);
    const std::vector<int> ones(500'000, 1);
    std::vector<int> sums(ones.size());
    const auto all_are = [&sums](int value) {
        return std::all_of(sums.begin(), sums.end(), [value](int sum) { return sum == value; });
    };
    double last_success = now();
    for (int call = 0; allreduce(ones.data(), sums.data(), static_cast<int>(ones.size()), MPI_INT,
                                 MPI_SUM, group.comm) == MPI_SUCCESS;
         ++call) {
        expect(all_are(group.size), cat("call ", call, " is wrong"));
        if (call == 1) raise_event("transferring");
        last_success = now();
    }
    expect(now() - last_success < 30, "the error took more than 30 s to come");
    std::fill(sums.begin(), sums.end(), -1);
    meet();
    pause_for(500'000);
    meet();
    expect(all_are(-1), "the buffer was written after the error");
});

}  // namespace
}  // namespace qpchain::mpi_test

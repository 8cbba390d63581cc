// Who has to be inside MPI for a call to advance. Ranks wait for events, not for time to pass.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <thread>

#include "test/mpi/harness.hpp"
#include "test/mpi/process.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

// Every rank but `sleeper` announces that it is through; the sleeper stays out of MPI until then.
void sleep_until_others_finish(int sleeper, const std::string& step) {
    if (world_rank() != sleeper) return raise_event(cat(step, '.', world_rank()));
    for (int rank = 0; rank < world_size(); ++rank) {
        if (rank != sleeper) await_event(cat(step, '.', rank));
    }
}

// Rank 1 cannot reach the barrier unless rank 0 serves point-to-point from inside it.
const Case starved_point_to_point("starved_point_to_point", [] {
    std::vector<int> message(100'000, world_rank());
    const auto count = static_cast<int>(message.size());
    for (const Form form : all_forms) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (world_rank() == 0) {
            MPI_Irecv(message.data(), count, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        } else if (world_rank() == 1) {
            pause_for(2000);
            MPI_Ssend(message.data(), count, MPI_INT, 0, 0, MPI_COMM_WORLD);
        }
        barrier.run(form, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    expect(world_rank() != 0 || message.back() == 1, "the message did not arrive");
});

// The reverse: rank 0 must serve the collective from inside a receive.
const Case starved_collective("starved_collective", [] {
    const Group group;
    Trial trial(group, {Collective::allreduce, Form::nonblocking, 100'000});
    trial.start();
    if (group.rank == 0) MPI_Recv(nullptr, 0, MPI_INT, 1, 0, group.comm, MPI_STATUS_IGNORE);
    trial.finish();
    if (group.rank == 1) MPI_Send(nullptr, 0, MPI_INT, 0, 0, group.comm);
});

// Starting a call waits for no peer, not even to connect. To cover that, run this case first.
const Case start_is_local("start_is_local", [] {
    int sum = 1;
    if (world_rank() != 0) await_event("started");
    MPI_Request request = allreduce.start(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (world_rank() == 0) raise_event("started");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(sum == world_size(), cat("counted ", sum, " ranks"));
});

// A rank that enters last and has returned owes the others nothing.
const Case leaving_early("leaving_early", [] {
    const Group group;
    for (std::size_t index = 0; index < collective_count; ++index) {
        for (const int words : {1, 20'000}) {
            const int late = static_cast<int>(index) % group.size;
            const Form form = words == 1 ? Form::blocking : all_forms[index % form_count];
            Trial trial(group, {nth_collective(index), form, words, words == 1 ? late : late + 1});
            if (group.rank == late) pause_for(1000);
            trial.run();
            sleep_until_others_finish(late, cat(index, '.', words));
        }
    }
});

// Needs the progress thread. One rank starts a call and the others finish it without that rank.
const Case sleeping_rank("sleeping_rank", [] {
    const Group group;
    for (std::size_t index = 0; index < collective_count; ++index) {
        const int sleeper = static_cast<int>(index + 1) % group.size;
        Trial trial(group, {nth_collective(index),
                            index % 2 == 0 ? Form::nonblocking : Form::persistent, 20'000});
        // Connecting takes the application's thread.
        trial.run();
        meet();
        trial.start();
        if (group.rank == sleeper) sleep_until_others_finish(sleeper, cat(index));
        trial.finish();
        if (group.rank != sleeper) sleep_until_others_finish(sleeper, cat(index));
    }
});

// Needs the progress thread. The result appears although no rank is inside MPI. The amount is the
// number of elements.
const Case all_asleep("all_asleep", 1 << 20, [](int count) {
    const std::vector<int> ones(count, 1);
    std::vector<int> sums(count);
    allreduce.run(Form::nonblocking, ones.data(), sums.data(), count, MPI_INT, MPI_SUM,
                  MPI_COMM_WORLD);
    std::fill(sums.begin(), sums.end(), 0);
    meet();
    MPI_Request request =
        allreduce.start(ones.data(), sums.data(), count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    // Relaxed: each element is only compared, and nothing else is read on the strength of it.
    const auto is_summed = [](int& sum) {
        return std::atomic_ref(sum).load(std::memory_order_relaxed) == world_size();
    };
    expect(eventually([&] { return std::all_of(sums.begin(), sums.end(), is_summed); }),
           "the sum did not appear without an MPI call");
    raise_event(cat(world_rank()));
    for (int rank = 0; rank < world_size(); ++rank) await_event(cat(rank));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
});

const Case thread_sleeps("thread_sleeps", [] {
    Trial(Group(), {.form = Form::nonblocking}).run();
    meet();
    expect(progress_thread_wakeups() >= 0, "there is no progress thread");
    expect(eventually([] {
               const long before = progress_thread_wakeups();
               pause_for(100'000);
               return progress_thread_wakeups() == before;
           }),
           "the progress thread keeps waking with nothing to do");
});

const Case no_thread("no_thread", [] {
    Trial(Group(), {.form = Form::nonblocking}).run();
    expect(progress_thread_wakeups() < 0, "there is a progress thread");
});

std::atomic<bool> applied_elsewhere{false};

void add_and_note_thread(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
    if (gettid() != getpid()) applied_elsewhere = true;
    for (int index = 0; index < *count; ++index) {
        static_cast<int*>(in_out)[index] += static_cast<int*>(in)[index];
    }
}

// Below MPI_THREAD_MULTIPLE, the application's code need not be thread-safe.
const Case user_operation_stays_home("user_operation_stays_home", [] {
    MPI_Op op = MPI_OP_NULL;
    MPI_Op_create(add_and_note_thread, 1, &op);
    for (int round = 0; round < 3; ++round) {
        int sum = 1;
        MPI_Request request = allreduce.start(MPI_IN_PLACE, &sum, 1, MPI_INT, op, MPI_COMM_WORLD);
        pause_for(10'000);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(sum == world_size(), cat("counted ", sum, " ranks"));
    }
    expect(!applied_elsewhere, "a user operation ran on another thread");
    MPI_Op_free(&op);
});

// Needs MPI_THREAD_SERIALIZED. One thread makes a request, another starts it, a third waits.
const Case threads_in_turn("threads_in_turn", [] {
    const Group group;
    for (std::size_t index = 0; index < collective_count; ++index) {
        Trial trial(group, {nth_collective(index), all_forms[index % form_count], 3000});
        std::thread([&] { trial.start(); }).join();
        std::thread([&] { trial.finish(); }).join();
    }
});

// Needs MPI_THREAD_MULTIPLE. Each of four threads has a communicator, and makes `calls` Iallreduces
// with other calls among them.
const Case threads_at_once("threads_at_once", 10'000, [](int calls) {
    const std::deque<Group> groups(4);
    std::vector<std::jthread> threads;
    threads.reserve(groups.size());
    for (const Group& group : groups) {
        threads.emplace_back([&group, calls, words = static_cast<int>(threads.size()) + 1] {
            for (int call = 0; call < calls; ++call) {
                Trial(group, {Collective::allreduce, Form::nonblocking, words, call}).run();
                if (call % 50 != 0) continue;
                const std::size_t turn = call / 50 + words;
                Trial(group, {nth_collective(turn), all_forms[turn % form_count], 1000 * words,
                              call, false, Fold::ordered, turn % layouts.size()})
                    .run();
            }
        });
    }
});

}  // namespace
}  // namespace qpchain::mpi_test

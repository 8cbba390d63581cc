// Real threads on the engines: progress threads, and several callers to a process.
#include <chrono>
#include <future>
#include <thread>

#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/one_address.hpp"
#include "test/unit/harness/schedule.hpp"

namespace qpchain::unit {
namespace {

using Clock = std::chrono::steady_clock;

void await(const std::function<bool()>& done, const std::function<void()>& meanwhile) {
    const Clock::time_point limit = Clock::now() + std::chrono::seconds(120);
    while (!done()) {
        if (Clock::now() > limit) throw Error("a hang");
        meanwhile();
    }
}

void await_end(Process& process, const Part& part) {
    await([&] { return !part.is_running(); },
          [&] {
              if (!process.take_turn()) std::this_thread::yield();
          });
}

void in_threads(PeerId count, const std::function<void(PeerId)>& body) {
    std::vector<std::future<void>> threads;
    for (PeerId index = 0; index < count; ++index)
        threads.push_back(std::async(std::launch::async, body, index));
    for (std::future<void>& thread : threads) thread.get();
}

ClusterOptions threaded_cluster(PeerId size, Medium medium, std::uint64_t seed) {
    ClusterOptions options = random_cluster(size, {medium}, seed);
    options.engine.oversubscribed = true;
    options.progress_thread = true;
    // ThreadSanitizer cannot see that the kernel's copy is ordered by the messages around it.
    options.shm.attach = false;
    return options;
}

Exercise& allreduce_on(Cluster& cluster, Form form, std::uint64_t bytes, bool by_callback = false) {
    auto& series =
        cluster.make<Series>(cluster, std::vector<PeerId>{}, form, cluster.next_number());
    const Call call{.collective = bytes == 0 ? Collective::barrier : Collective::allreduce,
                    .bytes = bytes};
    return cluster.make<Exercise>(cluster, series, same_calls(call, series.size()), nullptr,
                                  by_callback);
}

void expect_success(const Cluster& cluster, Exercise& exercise) {
    exercise.verify();
    EXPECT_EQUAL(cluster.printed(), "");
    for (Rank rank = 0; rank < exercise.series().size(); ++rank)
        EXPECT(exercise[rank].outcome() == Outcome::success);
}

// Each of a process's threads has a communicator of its own.
void run_callers(Cluster& cluster, const std::vector<Exercise*>& exercises, int rounds) {
    const PeerId size = cluster.size();
    in_threads(size * static_cast<PeerId>(exercises.size()), [&](PeerId index) {
        Exercise& exercise = *exercises[index / size];
        Part& part = exercise[static_cast<Rank>(index % size)];
        Dice dice(index);
        for (int round = 0; round < rounds; ++round) {
            if (exercise.series().form == Form::blocking) {
                part.run_blocking();
                continue;
            }
            part.start();
            if (dice.one_in(16)) std::this_thread::sleep_for(std::chrono::microseconds(300));
            await_end(cluster[index % size], part);
        }
    });
    for (Exercise* exercise : exercises) expect_success(cluster, *exercise);
}

void let_waiters_yield(Cluster& cluster) {
    for (PeerId self = 0; self < cluster.size(); ++self)
        cluster[self].while_waiting = [] { std::this_thread::yield(); };
}

// Little else orders these two threads, so ThreadSanitizer sees a ring that fails to. The tsan
// stage runs this case again with the ring's release store weakened.
TEST_CASE(rings_order_their_messages) {
    // In the slot, in a staging buffer, and in several fragments.
    for (const std::uint64_t bytes : {8U, 3000U, 200'000U}) {
        const std::uint64_t reused = mappings_reused();
        ClusterOptions options{.media = {Medium::shm}, .engine = {.oversubscribed = true}};
        options.shm.attach = false;
        Cluster cluster(options);
        let_waiters_yield(cluster);
        run_callers(cluster, {&allreduce_on(cluster, Form::blocking, bytes)},
                    bytes < 4 * KiB ? 1000 : 10);
        EXPECT(mappings_reused() > reused);
    }
}

TEST_CASE(four_callers_and_a_progress_thread_to_each_process) {
    for_seeds(6, [](std::uint64_t seed) {
        for (const Medium medium : {Medium::wires, Medium::shm, Medium::pml}) {
            ClusterOptions options = threaded_cluster(2, medium, seed);
            options.engine.concurrent_callers = true;
            Cluster cluster(options);
            let_waiters_yield(cluster);
            run_callers(cluster,
                        {&allreduce_on(cluster, Form::nonblocking, 8),
                         &allreduce_on(cluster, Form::nonblocking, 3000, true),
                         &allreduce_on(cluster, Form::persistent, 20'000),
                         &allreduce_on(cluster, Form::blocking, 0)},
                        100);
        }
    });
}

TEST_CASE(ten_thousand_small_calls_from_four_threads) {
    Cluster cluster({.media = {Medium::shm},
                     .engine = {.concurrent_callers = true, .oversubscribed = true},
                     .progress_thread = true});
    std::vector<Exercise*> exercises(4);
    for (Exercise*& exercise : exercises) exercise = &allreduce_on(cluster, Form::nonblocking, 8);
    run_callers(cluster, exercises, 2500);
}

// A lone caller takes no lock until it has left a call to the thread.
TEST_CASE(a_lone_caller_hands_calls_over_and_takes_them_back) {
    for_seeds(6, [](std::uint64_t seed) {
        for (const Medium medium : {Medium::wires, Medium::shm}) {
            Cluster cluster(threaded_cluster(3, medium, seed));
            let_waiters_yield(cluster);
            Exercise& started =
                allreduce_on(cluster, Form::nonblocking, seed % 2 == 0 ? 70'000 : 8);
            Exercise& blocking = allreduce_on(cluster, Form::blocking, 16);
            in_threads(3, [&](PeerId self) {
                const auto rank = static_cast<Rank>(self);
                Dice dice(mix(seed, self));
                for (int round = 0; round < 40; ++round) {
                    started[rank].start();
                    std::this_thread::sleep_for(std::chrono::microseconds(dice.below(400)));
                    blocking[rank].run_blocking();
                    await_end(cluster[self], started[rank]);
                    blocking[rank].run_blocking();
                }
            });
            expect_success(cluster, started);
            expect_success(cluster, blocking);
        }
    });
}

TEST_CASE(the_thread_finishes_a_call_for_a_rank_that_makes_no_other) {
    for (const Medium medium : {Medium::wires, Medium::shm}) {
        Cluster cluster(threaded_cluster(4, medium, 1));
        Exercise& exercise = allreduce_on(cluster, Form::nonblocking, 300'000);
        std::atomic<int> finished = 0;
        in_threads(4, [&](PeerId self) {
            Part& part = exercise[static_cast<Rank>(self)];
            // The first round connects.
            part.start();
            await_end(cluster[self], part);
            part.start();
            if (self == 0) {
                await([&] { return finished == 3; },
                      [] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); });
            }
            await_end(cluster[self], part);
            ++finished;
        });
        expect_success(cluster, exercise);
    }
}

}  // namespace
}  // namespace qpchain::unit

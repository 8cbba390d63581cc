// What the engine takes from the system, and what it does when that is refused.
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/heap.hpp"
#include "test/unit/harness/schedule.hpp"

namespace qpchain::unit {
namespace {

// Uses all five roles, the eager and rendezvous, and a user operation.
void add_tour(Schedule& schedule, Rank size) {
    Series& series = schedule.add_series(Form::nonblocking);
    schedule.add(series, same_calls({}, size), nullptr, 2);
    for (const std::uint64_t bytes : {24U, 70'000U}) {
        const auto calls = same_calls({.collective = Collective::allreduce, .bytes = bytes}, size);
        schedule.add(series, calls);
        schedule.add(series, calls, nullptr, 1, true);
    }
    schedule.add(series, same_calls({.collective = Collective::bcast, .bytes = 70'000}, size));
}

TEST_CASE(each_step_of_set_up_may_fail_and_the_pair_moves_on) {
    for_seeds(2, [](std::uint64_t seed) {
        std::uint32_t moved_on = 0;
        for (std::uint32_t nth = 1;; ++nth) {
            Cluster cluster({.size = 3,
                             .seed = seed,
                             .media = {Medium::wires, Medium::pml},
                             .wires = {.remote_write = true}});
            cluster.wires().fail_set_up(nth);
            Schedule schedule(cluster);
            add_tour(schedule, 3);
            within(cat("step ", nth), [&] { schedule.run(); });
            if (cluster.wires().failure_pending()) break;
            if (cluster[0].transport_to(1, Role::regular) == "pml") ++moved_on;
        }
        EXPECT(moved_on > 0);
    });
}

TEST_CASE(a_pair_that_no_transport_reaches_stops_the_job) {
    Cluster cluster({.media = {Medium::shm}, .ranks_per_node = 1});
    Schedule schedule(cluster);
    schedule.add(schedule.add_series(Form::blocking), same_calls({}, 2));
    schedule.keep_polling();
    schedule.run_until([&] { return schedule.is_finished(); });
    expect_text(cluster[0].stop_cause() + cluster[1].stop_cause(),
                "(shm: the peer is on another node); pml reaches every rank");
}

// False once the tour needs fewer allocations than that.
bool tour_with_failed_allocation(Medium medium, std::uint64_t nth) {
    Cluster cluster({.media = {medium}, .wires = {.remote_write = true}});
    Schedule schedule(cluster);
    add_tour(schedule, 2);
    schedule.keep_polling();
    heap.fail_at = heap.allocations + nth;
    // An application ends the job when a call fails for lack of memory.
    schedule.run_until(
        [&] { return schedule.is_finished() || schedule.count(Outcome::out_of_memory) > 0; });
    const bool has_failed = heap.allocations >= std::exchange(heap.fail_at, 0);
    schedule.verify();
    if (!has_failed) schedule.run();
    return has_failed;
}

TEST_CASE(each_allocation_may_fail_and_nothing_leaks) {
    for (const Medium medium : {Medium::wires, Medium::shm, Medium::pml}) {
        // The first fills what lasts as long as the process.
        tour_with_failed_allocation(medium, 1'000'000);
        std::uint64_t nth = 0;
        for (bool has_failed = true; has_failed;) {
            within(cat(name_of(medium), ", allocation ", ++nth), [&] {
                const std::int64_t before = heap.live_bytes;
                has_failed = tour_with_failed_allocation(medium, nth);
                EXPECT_EQUAL(heap.live_bytes - before, 0);
            });
        }
        EXPECT(nth > 100);
    }
}

TEST_CASE(repeated_calls_allocate_nothing) {
    for (const Medium medium : {Medium::wires, Medium::shm}) {
        for (const std::uint64_t bytes : {0U, 8U, 4096U, 100'000U}) {
            Cluster cluster({.media = {medium}, .wires = {.remote_write = true}});
            Schedule schedule(cluster);
            const Call call{.collective = bytes == 0 ? Collective::barrier : Collective::allreduce,
                            .bytes = bytes};
            constexpr std::uint32_t rounds = 1200;
            Exercise& exercise = schedule.add(schedule.add_series(Form::blocking),
                                              same_calls(call, 2), nullptr, rounds);
            schedule.run_until([&] { return exercise[0].rounds_ended() >= rounds / 2; });
            const std::uint64_t warm = heap.allocations;
            schedule.run();
            within(cat(name_of(medium), ", ", bytes, " bytes"),
                   [&] { EXPECT_EQUAL(heap.allocations - warm, 0); });
        }
    }
}

TEST_CASE(a_sender_runs_ahead_only_so_far) {
    constexpr std::uint32_t run_ahead = 8 * KiB;
    constexpr std::uint64_t bytes = 128;
    Cluster cluster({.engine = {.run_ahead = run_ahead}});
    Schedule schedule(cluster);
    Series& series = schedule.add_series(Form::blocking);
    schedule.add(series, same_calls({}, 2));
    schedule.run();

    // Rank 1 polls, and so empties its queues, but does not start its calls.
    Exercise& exercise = schedule.add(
        series, same_calls({.collective = Collective::bcast, .bytes = bytes}, 2), nullptr, 1000);
    schedule.pause(1);
    for (int turn = 0; turn < 20'000; ++turn) {
        schedule.turns(1);
        cluster[1].take_turn();
    }
    EXPECT_EQUAL(exercise[0].rounds_ended(), run_ahead / (bytes + FlowControl::overhead));
    schedule.pause(1, false);
    schedule.run();
    EXPECT(cluster[0].counters().credit_stalls > 0);
}

TEST_CASE(unexpected_data_has_one_bound_and_is_given_back) {
    constexpr std::int64_t bound = 24 * MiB;
    constexpr Rank size = 4;
    Cluster cluster({.size = size, .media = {Medium::shm}, .engine = {.unexpected_bytes = bound}});
    Schedule schedule(cluster);
    // Run-ahead alone would let 36 MiB gather at the root: 50 streams from each of 3 peers.
    const auto calls = same_calls({.collective = Collective::gather, .bytes = 60'000}, size);
    const Algorithm& linear = find_algorithm(Collective::gather, "linear");
    for (int stream = 0; stream < 50; ++stream)
        schedule.add(schedule.add_series(Form::blocking), calls, &linear, 4);
    const std::int64_t before = heap.live_bytes;
    // The root polls, and so empties its queues, but does not start its calls.
    schedule.pause(0);
    for (int turn = 0; turn < 40'000; ++turn) {
        schedule.turns(1);
        cluster[0].take_turn();
    }
    EXPECT(heap.live_bytes - before > bound / 3);
    EXPECT(heap.live_bytes - before < bound);
    schedule.pause(0, false);
    schedule.run();
    // Each process keeps up to 8 MiB for the next burst.
    EXPECT(heap.live_bytes - before < std::int64_t{10 * MiB});
}

TEST_CASE(a_peer_that_runs_short_gets_a_larger_allowance) {
    // Its even share of this is 4 KiB.
    Cluster cluster({.size = 9, .media = {Medium::shm}, .engine = {.unexpected_bytes = 64 * KiB}});
    Schedule schedule(cluster);
    Series& series = schedule.add_series(Form::blocking, {0, 1});
    const auto calls = same_calls({.collective = Collective::bcast, .bytes = 6000}, 2);
    schedule.add(series, calls);
    schedule.keep_polling();
    schedule.run();
    schedule.turns(2000);
    // Now the root needs no answer.
    Exercise& second = schedule.add(series, calls);
    schedule.pause(1);
    schedule.run_until([&] { return second[0].rounds_ended() == 1; });
    schedule.pause(1, false);
    schedule.run();
}

TEST_CASE(only_the_peers_and_roles_that_a_chain_touches_are_connected) {
    Cluster cluster({.size = 16});
    Schedule schedule(cluster);
    schedule.add(schedule.add_series(Form::blocking),
                 same_calls({.collective = Collective::allreduce, .bytes = 8}, 16),
                 &find_algorithm(Collective::allreduce, "recursive_doubling"));
    schedule.run();
    for (PeerId peer = 1; peer < 16; ++peer) {
        EXPECT_EQUAL(cluster[0].transport_to(peer, Role::regular),
                     std::has_single_bit(peer) ? "wires" : "none");
        EXPECT_EQUAL(cluster[0].transport_to(peer, Role::large_buffer), "none");
    }
}

}  // namespace
}  // namespace qpchain::unit

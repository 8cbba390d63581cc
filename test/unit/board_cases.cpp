// The node's board, and calls that go ahead of their connections.
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/schedule.hpp"

namespace qpchain::unit {
namespace {

ClusterOptions full_board(PeerId size, std::uint64_t seed) {
    ClusterOptions options = random_cluster(size, {Medium::shm}, seed);
    options.joins_board = [](PeerId) { return true; };
    return options;
}

std::vector<const Algorithm*> node_algorithms() {
    std::vector<const Algorithm*> all = all_algorithms();
    std::erase_if(all, [](const Algorithm* each) { return !each->name.starts_with("node_"); });
    return all;
}

std::size_t connections_in(Cluster& cluster) {
    std::size_t count = 0;
    for (PeerId self = 0; self < cluster.size(); ++self) {
        for (PeerId peer = 0; peer < cluster.size(); ++peer)
            count += peer != self && cluster[self].transport_to(peer, Role::regular) != "none";
    }
    return count;
}

TEST_CASE(a_node_needs_no_connection_for_any_collective) {
    for_seeds(8, [](std::uint64_t seed) {
        const auto size = static_cast<Rank>(5 + seed * 5 % 14);
        Cluster cluster(full_board(static_cast<PeerId>(size), seed));
        Schedule schedule(cluster);
        Series& series = schedule.add_series(seed % 2 == 0 ? Form::blocking : Form::nonblocking);
        for (const Collective collective : {Collective::bcast, Collective::allreduce,
                                            Collective::allgather, Collective::alltoall}) {
            const char* name = collective == Collective::alltoall ? "node_direct" : "node_tree";
            // In the flag, in the pool, in fragments, and by cross-memory attach.
            for (const std::uint64_t bytes : {56U, 60U, 33'000U, 70'000U}) {
                schedule.add(series, same_calls({.collective = collective, .bytes = bytes}, size),
                             &find_algorithm(collective, name));
            }
        }
        schedule.run();
        EXPECT_EQUAL(connections_in(cluster), 0);
        EXPECT(cluster[1].posts_read() >= 16);
    });
}

TEST_CASE(no_pool_begins_near_a_page_boundary_and_no_parts_overlap) {
    for (std::size_t processes = 1; processes <= 512; ++processes) {
        const shm::BoardLayout layout(processes);
        EXPECT(layout.part(0) >= processes * sizeof(shm::Presence));
        EXPECT(layout.pool() >= layout.answers + processes * sizeof(shm::Answers));
        for (std::size_t index = 0; index < processes; ++index) {
            EXPECT_EQUAL((layout.part(index) + layout.pool()) % (4 * KiB), 2 * KiB);
            EXPECT(layout.part(index) + layout.readers() + shm::board_flags * layout.words() * 8 <=
                   layout.part(index + 1));
        }
    }
}

TEST_CASE(node_algorithms_share_boards_among_many_streams) {
    const std::vector<const Algorithm*> algorithms = node_algorithms();
    for_seeds(40, [&](std::uint64_t seed) {
        Dice dice(seed);
        ClusterOptions options =
            random_cluster(3 + dice.below(7), {Medium::shm, Medium::pml}, seed);
        options.ranks_per_node = dice.one_of({2U, 3U, 4U, 9U});
        Cluster cluster(options);
        Schedule schedule(cluster);
        for (const Form form : {Form::blocking, Form::nonblocking, Form::nonblocking}) {
            Series& series = schedule.add_series(form);
            for (int call = 0; call < 10; ++call)
                schedule.add_random(series, *algorithms[dice.below(algorithms.size())], 80 * KiB);
        }
        if (seed % 2 == 1) schedule.block_at(0);
        schedule.run();
    });
}

// Rank 2 takes the two communicators in the other order, so the first one's posts fill the pool.
TEST_CASE(a_communicator_that_fills_the_board_holds_up_no_other) {
    for_seeds(6, [](std::uint64_t seed) {
        ClusterOptions options = full_board(3, seed);
        options.shm.attach = false;
        Cluster cluster(options);
        Schedule schedule(cluster);
        const Algorithm& tree = find_algorithm(Collective::bcast, "node_tree");
        const Call bcast{.collective = Collective::bcast, .bytes = 1 * MiB};
        schedule.pause(2);
        schedule.keep_polling();
        schedule.add(schedule.add_series(Form::nonblocking, {0, 2}), same_calls(bcast, 2), &tree);
        schedule.turns(2000);
        Exercise& second = schedule.add(schedule.add_series(Form::nonblocking, {0, 1}),
                                        same_calls(bcast, 2), &tree);
        schedule.run_until(
            [&] { return second[0].rounds_ended() + second[1].rounds_ended() == 2; });
        EXPECT_EQUAL(cluster[0].transport_to(1, Role::regular), "shm");
        schedule.pause(2, false);
        schedule.run();
    });
}

TEST_CASE(a_root_runs_far_ahead_of_its_readers_and_no_post_is_lost) {
    for_seeds(4, [](std::uint64_t seed) {
        Cluster cluster(full_board(4, seed));
        Schedule schedule(cluster);
        const Call bcast{.collective = Collective::bcast, .bytes = seed % 2 == 0 ? 8U : 3000U};
        schedule.add(schedule.add_series(Form::blocking), same_calls(bcast, 4),
                     &find_algorithm(Collective::bcast, "node_tree"), 1500);
        schedule.pause(3);
        schedule.turns(20'000);
        schedule.pause(3, false);
        schedule.run();
        EXPECT_EQUAL(cluster[3].posts_read(), 1500);
    });
}

TEST_CASE(more_barriers_are_outstanding_than_the_board_has_flags) {
    for_seeds(4, [](std::uint64_t seed) {
        Cluster cluster(full_board(3, seed));
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::nonblocking);
        const Algorithm& tree = find_algorithm(Collective::barrier, "node_tree");
        for (int call = 0; call < 1300; ++call) schedule.add(series, same_calls({}, 3), &tree);
        schedule.pause(2);
        schedule.turns(20'000);
        schedule.pause(2, false);
        schedule.run();
        EXPECT(cluster[1].posts_read() >= 1300);
    });
}

TEST_CASE(a_mismatch_on_the_board_is_named_and_the_next_call_is_right) {
    for_seeds(40, [](std::uint64_t seed) {
        Dice dice(seed);
        const auto size = static_cast<Rank>(3 + dice.below(4));
        Cluster cluster(full_board(static_cast<PeerId>(size), seed));
        Schedule schedule(cluster);
        Series& series = schedule.add_series(dice.one_of({Form::blocking, Form::nonblocking}));
        const Call call{.collective = Collective::allreduce,
                        .bytes = dice.one_of({16U, 5000U, 200'000U})};
        const Algorithm& algorithm =
            find_algorithm(call.collective, dice.one_of({"node_tree", "node_slices"}));
        Exercise& wrong = schedule.add(series, same_calls(call, size), &algorithm);
        wrong[static_cast<Rank>(dice.below(static_cast<std::uint32_t>(size)))].traits.operation =
            Operation::max;
        schedule.add(series, same_calls(call, size), &algorithm);
        schedule.keep_polling();
        schedule.run_until([&] { return schedule.is_finished(); });
        schedule.verify();
        EXPECT_EQUAL(schedule.count(Outcome::mismatch), size);
        EXPECT_EQUAL(schedule.count(Outcome::success), size);
        expect_text(cluster.printed(), "has MPI_MAX");
    });
}

ClusterOptions early_cluster(PeerId size, std::uint64_t seed, std::uint32_t early_calls) {
    ClusterOptions options = random_cluster(size, {Medium::wires, Medium::pml}, seed);
    options.ranks_per_node = 1;
    options.engine.early_calls = early_calls;
    options.adjust = [](NetworkSetup& setup) { setup.allows_early = true; };
    return options;
}

TEST_CASE(a_pair_connects_only_once_it_has_met_often) {
    Cluster cluster(early_cluster(2, 0, 8));
    Schedule schedule(cluster);
    Series& series = schedule.add_series(Form::blocking);
    const auto calls = same_calls({.collective = Collective::allreduce, .bytes = 100'000}, 2);
    schedule.add(series, calls, nullptr, 4);
    schedule.run();
    EXPECT_EQUAL(connections_in(cluster), 0);
    schedule.add(series, calls, nullptr, 6);
    schedule.run();
    EXPECT_EQUAL(cluster[0].transport_to(1, Role::regular), "wires");
    EXPECT(cluster[0].traffic(Role::regular).messages > 0);
}

TEST_CASE(early_calls_mix_with_connected_ones) {
    for_seeds(60, [](std::uint64_t seed) {
        Cluster cluster(early_cluster(static_cast<PeerId>(2 + seed % 5), seed, 1 + seed % 9));
        Schedule schedule(cluster);
        schedule.add_mixture(1 + seed % 3, 12, 150 * KiB);
        if (seed % 2 == 1) schedule.block_at(0);
        schedule.run();
    });
}

}  // namespace
}  // namespace qpchain::unit

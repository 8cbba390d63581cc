// What goes wrong between ranks: disagreements, broken queue pairs and damaged messages. Each call
// must end, right or with an error, and leave its buffers alone afterwards.
#include <chrono>
#include <thread>

#include "engine/host/protocols/rendezvous.hpp"
#include "qp-setup/wire.hpp"
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/schedule.hpp"

namespace qpchain::unit {
namespace {

std::vector<Call> allreduces(std::uint64_t bytes, Rank size) {
    return same_calls({.collective = Collective::allreduce, .bytes = bytes}, size);
}

void run_to_the_end(Schedule& schedule) {
    schedule.keep_polling();
    schedule.run_until([&] { return schedule.is_finished(); });
    schedule.turns(500);
    schedule.verify();
}

TEST_CASE(unequal_sizes_fail_both_ranks_and_spare_the_buffers) {
    for_seeds(60, [](std::uint64_t seed) {
        Dice dice(seed);
        const std::uint64_t longer = dice.one_of({32U, 5000U, 200'000U});
        const std::uint64_t shorter = dice.one_of({std::uint64_t{16}, longer / 2});
        Cluster cluster(
            random_cluster(2, {dice.one_of({Medium::wires, Medium::shm, Medium::pml})}, seed));
        Schedule schedule(cluster);
        Exercise& exercise =
            schedule.add(schedule.add_series(Form::blocking), allreduces(longer, 2),
                         &find_algorithm(Collective::allreduce, "recursive_doubling"));
        exercise[1].call.bytes = exercise[1].traits.agreed_bytes = shorter;
        run_to_the_end(schedule);
        EXPECT_EQUAL(schedule.count(Outcome::mismatch), 2);
        expect_text(cluster.printed(),
                    cat("mismatch in allreduce on team 1: ", rank_in_messages(0), " has ", longer,
                        " bytes, ", rank_in_messages(1), " has ", shorter));
    });
}

TEST_CASE(a_short_envelope_shows_every_mismatch) {
    const auto printed_after = [](const std::function<void(Part&)>& change) {
        Cluster cluster({});
        Schedule schedule(cluster);
        change(schedule.add(schedule.add_series(Form::blocking), allreduces(8, 2))[1]);
        run_to_the_end(schedule);
        EXPECT_EQUAL(schedule.count(Outcome::mismatch), 2);
        return cluster.printed();
    };
    expect_text(printed_after([](Part& odd) { odd.call.bytes = odd.traits.agreed_bytes = 4; }),
                cat(rank_in_messages(1), " has 4"));
    expect_text(printed_after([](Part& odd) { odd.traits.agreed_bytes = 8 + 256; }), "has 264");
    expect_text(printed_after([](Part& odd) { odd.traits.operation = Operation::max; }), "MPI_MAX");
    expect_text(printed_after([](Part& odd) { odd.traits.collective = Collective::scan; }), "scan");
    expect_text(printed_after([](Part& odd) { odd.traits.root = 1 << 20; }), "1048576");
}

TEST_CASE(a_mismatch_reaches_ranks_that_agree_with_each_other) {
    for_seeds(30, [](std::uint64_t seed) {
        const auto size = static_cast<Rank>(3 + seed % 5);
        Cluster cluster(random_cluster(static_cast<PeerId>(size), {Medium::wires}, seed));
        Schedule schedule(cluster);
        Exercise& exercise = schedule.add(schedule.add_series(Form::nonblocking),
                                          allreduces(seed % 2 == 0 ? 64 : 90'000, size));
        exercise[size - 1].traits.operation = Operation::max;
        Exercise& bystander =
            schedule.add(schedule.add_series(Form::nonblocking), allreduces(64, size));
        run_to_the_end(schedule);
        EXPECT_EQUAL(schedule.count(Outcome::mismatch), size);
        EXPECT(bystander[0].outcome() == Outcome::success);
        expect_text(cluster.printed(),
                    cat("has MPI_SUM, ", rank_in_messages(size - 1), " has MPI_MAX"));
    });
}

// With another size, a rank may run another algorithm, and wait for ranks that never send to it.
TEST_CASE(every_call_ends_after_a_mismatch_and_the_next_is_right) {
    for_seeds(120, [](std::uint64_t seed) {
        Dice dice(seed);
        const auto size = static_cast<Rank>(2 + dice.below(5));
        ClusterOptions options =
            random_cluster(static_cast<PeerId>(size),
                           {dice.one_of({Medium::wires, Medium::shm, Medium::pml})}, seed);
        options.engine.probe_ms = 0;
        Cluster cluster(options);
        Schedule schedule(cluster);
        Series& series = schedule.add_series(dice.one_of({Form::blocking, Form::nonblocking}));
        const std::uint64_t bytes = dice.one_of({64U, 5000U, 200'000U});
        Exercise& wrong = schedule.add(series, allreduces(bytes, size));
        Part& odd = wrong[static_cast<Rank>(dice.below(static_cast<std::uint32_t>(size)))];
        odd.call.bytes = odd.traits.agreed_bytes = dice.one_of({std::uint64_t{8}, bytes / 2});
        const auto algorithms = algorithms_of(Collective::allreduce);
        odd.algorithm = &algorithms[dice.below(algorithms.size())];
        if (!can_serve(*odd.algorithm, odd.call)) return;
        schedule.add(series, allreduces(bytes, size), nullptr, 3);
        run_to_the_end(schedule);
        EXPECT_EQUAL(schedule.count(Outcome::mismatch), size);
        EXPECT_EQUAL(schedule.count(Outcome::success), size);
    });
}

TEST_CASE(a_mismatch_that_repeats_is_printed_once) {
    Cluster cluster({});
    Schedule schedule(cluster);
    Exercise& exercise =
        schedule.add(schedule.add_series(Form::nonblocking), allreduces(8, 2), nullptr, 100);
    exercise[1].traits.operation = Operation::max;
    run_to_the_end(schedule);
    const std::string printed = cluster[0].printed() + cluster[1].printed();
    const auto lines = std::count(printed.begin(), printed.end(), '\n');
    EXPECT(lines == 1 || lines == 2);
}

TEST_CASE(a_stall_is_reported_once_and_the_call_still_ends) {
    Cluster cluster({.engine = {.stall_seconds = 1}});
    Schedule schedule(cluster);
    Series& series = schedule.add_series(Form::blocking);
    schedule.add(series, same_calls({}, 2), nullptr, 11);
    schedule.run();
    schedule.add(series, same_calls({}, 2));
    schedule.pause(1);
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (cluster.printed().empty() && std::chrono::steady_clock::now() < limit) {
        schedule.turns(100);
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    schedule.pause(1, false);
    run_to_the_end(schedule);
    EXPECT_EQUAL(schedule.count(Outcome::success), 4);
    const std::string printed = cluster.printed();
    expect_text(
        printed,
        "stall in barrier #12 on team 1: rank 0 (world rank 0, host node0, PID 100) waits for "
        "rank 1 (world rank 1, host node0, PID 101) (role barrier, transport wires, credits ");
    EXPECT_EQUAL(std::count(printed.begin(), printed.end(), '\n'), 1);
}

TEST_CASE(a_queue_pair_that_breaks_at_any_moment_ends_every_call) {
    std::size_t failed_calls = 0;
    for_seeds(240, [&](std::uint64_t seed) {
        Dice dice(seed);
        Cluster cluster(random_cluster(2, {Medium::wires}, seed));
        Schedule schedule(cluster);
        schedule.add_mixture(3, 4, 60 * KiB);
        schedule.keep_polling();
        const std::string_view role = cluster.options().table.roles[seed % role_count].name;
        schedule.turns(dice.one_of({100U, 400U, 2000U}) + dice.below(300));
        const PeerId owner = dice.below(2);
        if (!cluster.wires().break_pair(owner, 1 - owner, role)) return;
        run_to_the_end(schedule);
        const std::size_t failed = schedule.count(Outcome::endpoint_failed);
        failed_calls += failed;
        if (failed > 0) expect_text(cluster.printed(), " queue pair over loose wires");
    });
    EXPECT(failed_calls > 0);
}

TEST_CASE(ranks_that_are_not_on_a_broken_endpoint_fail_too) {
    for_seeds(40, [](std::uint64_t seed) {
        Cluster cluster(random_cluster(4, {Medium::wires}, seed));
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::blocking);
        const Algorithm& ring = find_algorithm(Collective::allreduce, "ring");
        schedule.add(series, allreduces(80'000, 4), &ring);
        schedule.run();
        EXPECT(cluster.wires().break_pair(0, 1, "regular"));
        schedule.add(series, allreduces(80'000, 4), &ring);
        run_to_the_end(schedule);
        EXPECT_EQUAL(schedule.count(Outcome::success), 4);
        expect_text(cluster[0].printed(),
                    cat(rank_in_messages(0), " lost ", rank_in_messages(1), ": the wire was cut"));
    });
}

// The first message of the role that is long enough gets one byte of its header changed.
void expect_damage_refused(std::string_view role, std::size_t byte, std::string_view cause) {
    within(cat("byte ", byte, " on ", role), [&] {
        Cluster cluster({});
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::blocking);
        schedule.add(series, allreduces(50'000, 2));
        schedule.run();
        bool damaged = false;
        cluster.wires().tamper = [&](Parcel& parcel) {
            if (parcel.label != role || parcel.bytes.size() < sizeof(Envelope) + 1 ||
                parcel.bytes.size() <= byte || std::exchange(damaged, true))
                return;
            parcel.bytes[byte] ^= std::byte{0x80};
        };
        schedule.add(series, allreduces(50'000, 2));
        run_to_the_end(schedule);
        EXPECT(schedule.count(Outcome::success) < 4);
        expect_text(cluster.printed(), cause);
    });
}

TEST_CASE(damaged_lengths_and_offsets_are_refused_before_use) {
    constexpr std::size_t kind = offsetof(Envelope, root) - 1;
    constexpr std::size_t cts = sizeof(ControlKind) + sizeof(Envelope);
    expect_damage_refused("regular", kind, "malformed message");
    expect_damage_refused("regular", kind - 1, "expects nothing");
    expect_damage_refused("regular", sizeof(Envelope) + offsetof(Rts, bytes) + 5, "mismatch");
    expect_damage_refused("regular", sizeof(Envelope) + offsetof(Rts, count), "malformed RTS");
    expect_damage_refused("regular", sizeof(Envelope) + offsetof(Rts, proposals), "malformed RTS");
    expect_damage_refused("credit", 0, "malformed control message");
    expect_damage_refused("credit", sizeof(ControlKind) + kind, "malformed notice");
    // The top bytes of the range's two ends.
    expect_damage_refused("credit", cts + 7, "malformed CTS");
    expect_damage_refused("credit", cts + 15, "malformed CTS");
}

TEST_CASE(a_damaged_handshake_is_refused) {
    for (const std::size_t byte : {offsetof(HandshakeHeader, kind), offsetof(HandshakeHeader, role),
                                   offsetof(HandshakeHeader, interface)}) {
        Cluster cluster({});
        bool damaged = false;
        cluster.oob_network().tamper = [&](OobMessage& message) {
            if (!std::exchange(damaged, true))
                message.bytes[OobQueue::prefix_bytes + byte] = std::byte{99};
        };
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking), allreduces(8, 2));
        run_to_the_end(schedule);
        EXPECT_EQUAL(schedule.count(Outcome::endpoint_failed), 2);
        expect_text(cluster.printed(), "malformed handshake");
    }
}

TEST_CASE(unequal_settings_stop_the_job_by_name) {
    Cluster cluster({.adjust = [](NetworkSetup& setup) {
        setup.agreed_settings = cat("first=1\nsecond=", setup.self + 5, '\n');
    }});
    Schedule schedule(cluster);
    schedule.add(schedule.add_series(Form::blocking), allreduces(8, 2));
    run_to_the_end(schedule);
    expect_text(cluster[0].stop_cause(),
                "coll_qpchain_second must be the same on all ranks: world rank 0 (host node0, PID "
                "100) has 5, world rank 1 (host node0, PID 101) has 6");
}

TEST_CASE(unequal_topologies_stop_the_job) {
    const auto stop_cause = [](PeerId ranks_per_node, TopologyDigest second) {
        Cluster cluster({.ranks_per_node = ranks_per_node, .topology_of = [second](PeerId self) {
                             return self == 0 ? TopologyDigest{} : second;
                         }});
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking), allreduces(8, 2));
        run_to_the_end(schedule);
        return cluster[0].stop_cause();
    };
    expect_text(stop_cause(1, {.nodes = 1}),
                "and world rank 1 (host node1, PID 101) different things about which ranks share "
                "a node");
    expect_text(stop_cause(2, {.own_domains = 1}), "which ranks share a NUMA node or cache");
    // Two nodes may well be unlike inside.
    EXPECT_EQUAL(stop_cause(1, {.own_domains = 1}), "");
}

// The host stops the job with one message, and an error on another rank could come before that.
TEST_CASE(a_bad_setting_on_one_rank_makes_no_other_print) {
    for_seeds(12, [](std::uint64_t seed) {
        const auto spoil_last_rank = [seed](NetworkSetup& setup) {
            if (setup.self < 2) return;
            if (seed % 2 == 0) {
                setup.agreed_settings = "setting=bad\n";
            } else {
                setup.transports.front().open = [](OobQueue&) -> std::unique_ptr<Transport> {
                    throw UnsupportedRequest("the setting is bad");
                };
            }
        };
        Cluster cluster({.size = 3, .seed = seed, .adjust = [&](NetworkSetup& setup) {
                             setup.agreed_settings = "setting=good\n";
                             spoil_last_rank(setup);
                         }});
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking), allreduces(8, 3));
        schedule.keep_polling();
        schedule.turns(5000);
        expect_text(cluster[2].stop_cause(), "bad");
        EXPECT_EQUAL(cluster.printed(), "");
    });
}

}  // namespace
}  // namespace qpchain::unit

// Whole collectives over the verbs transport, in every mode, on the device model.
#include "test/sanitized.hpp"
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/heap.hpp"
#include "test/unit/harness/schedule.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::unit {
namespace {

namespace model = device_model;
using verbs_test::Mode;

constexpr PeerId ranks_per_node = 4;

// Runs `body` on a cluster whose processes each have the mode's device, and then checks the model.
void on_model(const Mode& mode, ClusterOptions options, const std::function<void(Cluster&)>& body) {
    within(mode.name, [&] {
        verbs_test::Setup setup =
            start_model(mode, options.seed, (options.size - 1) / ranks_per_node + 1);
        // An XRC domain belongs to one node's device, and the model's nodes share one folder.
        if (options.size > ranks_per_node) setup.options.node_directory.clear();
        setup.before_open = [](PeerId self) { model::select_node(self / ranks_per_node); };
        options.media.insert(options.media.begin(), Medium::device);
        options.open_device = setup.subject().open;
        options.move_device = model::step;
        if (mode.receives != ReceiveMode::per_peer) {
            const std::string letter = mode.receives == ReceiveMode::xrc ? "X" : "S";
            const std::string control = letter + ",256,32,16,4:";
            apply_receive_queues(options.table, cat(control, letter, ",2048,32,16,4:", control,
                                                    control, letter, ",0,32,16,4"));
        }
        heap.is_exempt = model::inside_call;
        {
            Cluster cluster(options);
            body(cluster);
        }
        verbs_test::expect_clean_model();
    });
}

std::vector<Call> calls_of(Collective collective, std::uint64_t bytes, PeerId size) {
    return same_calls({.collective = collective, .bytes = bytes}, static_cast<Rank>(size));
}

TEST_CASE(every_algorithm_in_every_mode) {
    for_seeds(1, [](std::uint64_t seed) {
        for (const Mode& mode : verbs_test::all_modes()) {
            const auto size = static_cast<PeerId>(2 + ++seed % 5);
            on_model(mode, random_cluster(size, {}, seed), [seed](Cluster& cluster) {
                Schedule schedule(cluster);
                Series& series = schedule.add_series(Form::nonblocking);
                for (std::uint64_t turn = seed; const Algorithm* algorithm : all_algorithms()) {
                    if (is_sanitized && ++turn % 4 != 0) continue;
                    schedule.add_random(series, *algorithm, 100 * KiB / cluster.size());
                }
                schedule.run();
                EXPECT_EQUAL(cluster[0].transport_to(1, Role::regular), "device");
            });
        }
    });
}

TEST_CASE(many_streams_in_every_mode) {
    for_seeds(4, [](std::uint64_t seed) {
        for (const Mode& mode : verbs_test::all_modes()) {
            on_model(mode, random_cluster(static_cast<PeerId>(2 + seed % 4), {}, seed),
                     [](Cluster& cluster) {
                         Schedule schedule(cluster);
                         schedule.add_mixture(5, 4, 90 * KiB);
                         schedule.run();
                     });
        }
    });
}

TEST_CASE(many_ranks_on_each_kind_of_device) {
    constexpr PeerId size = is_sanitized ? 8 : 64;
    for (const char* name : {"rc-extended", "srq-classic", "xrc-extended", "srd-read", "mlx5"}) {
        ClusterOptions options{.size = size, .seed = 64, .media = {}};
        apply_receive_queues(options.table, "P,0,4:P,2048,4:P,256,4:P,256,4:P,0,4");
        options.table.bulk_fragment = 16 * KiB;
        on_model(verbs_test::mode_named(name), options, [](Cluster& cluster) {
            Schedule schedule(cluster);
            Series& series = schedule.add_series(Form::blocking);
            schedule.add(series, calls_of(Collective::barrier, 0, size),
                         &find_algorithm(Collective::barrier, "recursive_doubling"), 3);
            schedule.add(series, calls_of(Collective::allreduce, 24, size));
            schedule.add(series, calls_of(Collective::allreduce, 72 * KiB, size),
                         &find_algorithm(Collective::allreduce, "reduce_scatter_allgather"));
            schedule.add(series, calls_of(Collective::allgather, 8, size),
                         &find_algorithm(Collective::allgather, "recursive_doubling"));
            schedule.run();
            EXPECT(cluster[0].traffic(Role::large_buffer).bytes > 0);
        });
    }
}

struct Cost {
    std::uint64_t work_requests;
    std::uint64_t doorbells;
    std::uint64_t registrations;
    std::uint64_t allocations;
    std::uint64_t copied_bytes;
};

// Of both ranks, over `rounds` calls that follow as many others.
Cost cost_of(Cluster& cluster, Collective collective, std::uint64_t bytes, std::uint32_t rounds) {
    Schedule schedule(cluster);
    Exercise& exercise = schedule.add(schedule.add_series(Form::blocking),
                                      calls_of(collective, bytes, 2), nullptr, 2 * rounds);
    schedule.run_until([&] { return exercise[0].rounds_ended() >= rounds; });
    const model::Counts before = model::counts();
    const std::uint64_t allocations = heap.allocations;
    const std::uint64_t copied = cluster[0].counters().copied_bytes;
    schedule.run();
    const model::Counts after = model::counts();
    return {after.work_requests - before.work_requests, after.doorbells - before.doorbells,
            after.registrations - before.registrations, heap.allocations - allocations,
            cluster[0].counters().copied_bytes - copied};
}

TEST_CASE(a_small_round_is_one_work_request_and_one_doorbell) {
    constexpr std::uint32_t rounds = 1500;
    for (const char* name : {"rc-classic", "rc-extended", "mlx5"}) {
        for (const Collective collective : {Collective::barrier, Collective::allreduce}) {
            on_model(verbs_test::mode_named(name), {.media = {}}, [=](Cluster& cluster) {
                const Cost cost =
                    cost_of(cluster, collective, collective == Collective::barrier ? 0 : 8, rounds);
                EXPECT(cost.work_requests >= 2 * rounds - 2);
                EXPECT(cost.work_requests < 2 * rounds * 11 / 10);
                EXPECT(cost.doorbells <= cost.work_requests);
                EXPECT_EQUAL(cost.allocations, 0);
            });
        }
    }
}

TEST_CASE(a_repeated_large_allreduce_registers_and_copies_nothing) {
    on_model(verbs_test::mode_named("rc-extended"), {.media = {}}, [](Cluster& cluster) {
        const Cost cost = cost_of(cluster, Collective::allreduce, 1 * MiB, 6);
        EXPECT(cost.work_requests > 0);
        EXPECT_EQUAL(cost.registrations, 0);
        EXPECT_EQUAL(cost.copied_bytes, 0);
    });
}

TEST_CASE(each_verbs_call_of_set_up_may_fail_and_the_calls_still_succeed) {
    for (const char* name : {"rc-extended", "srq-classic", "xrc-classic", "srd-read", "mlx5"}) {
        bool has_failed = true;
        for (unsigned nth = 1; has_failed; ++nth) {
            ClusterOptions options{.media = {Medium::pml}};
            apply_receive_queues(options.table, "P,0,4:P,2048,4:P,256,4:P,256,4:P,0,4");
            on_model(verbs_test::mode_named(name), options, [&](Cluster& cluster) {
                model::fail_call(model::Call::any_setup, nth, ENOMEM);
                Schedule schedule(cluster);
                Series& series = schedule.add_series(Form::blocking);
                schedule.add(series, calls_of(Collective::barrier, 0, 2), nullptr, 2);
                schedule.add(series, calls_of(Collective::allreduce, 40'000, 2));
                schedule.add(series, calls_of(Collective::bcast, 40'000, 2));
                schedule.keep_polling();
                within(cat("call ", nth), [&] {
                    schedule.run_until([&] { return schedule.is_finished(); });
                    schedule.verify();
                    // A mode that was asked for by name is had, or the job stops and says so.
                    if ((cluster[0].stop_cause() + cluster[1].stop_cause()).empty()) schedule.run();
                });
                has_failed = !model::failure_pending();
                EXPECT(has_failed || nth > 20);
            });
        }
    }
}

TEST_CASE(a_queue_pair_forced_into_error_names_the_peer_and_the_cause) {
    for_seeds(3, [](std::uint64_t seed) {
        for (const Mode& mode : verbs_test::all_modes()) {
            on_model(mode, {.seed = seed, .media = {}}, [seed](Cluster& cluster) {
                Schedule schedule(cluster);
                Exercise& exercise =
                    schedule.add(schedule.add_series(Form::blocking),
                                 calls_of(Collective::allreduce, 300'000, 2), nullptr, 9);
                schedule.keep_polling();
                schedule.run_until([&] { return exercise[0].rounds_ended() == 2; });
                schedule.turns(static_cast<std::uint32_t>(7 * seed % 30));
                model::break_queue_pairs(0);
                schedule.run_until([&] { return schedule.is_finished(); });
                schedule.turns(500);
                schedule.verify();
                EXPECT_EQUAL(schedule.count(Outcome::success), 0);
                expect_text(cluster.printed(),
                            cat("error in allreduce on team 1: ", rank_in_messages(0), " lost ",
                                rank_in_messages(1)));
                expect_text(cluster.printed(), "IBV_");
            });
        }
    });
}

}  // namespace
}  // namespace qpchain::unit

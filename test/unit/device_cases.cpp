// Whole collectives over the verbs transport, in every mode, on the device model.
#include <unistd.h>

#include "test/sanitized.hpp"
#include "test/unit/device_cluster.hpp"

namespace qpchain::unit {
namespace {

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

// The model's own count would include the queues' memory.
std::uint64_t buffers_registered_by(Process& process) {
    const Engine::Guard guard(process.engine());
    std::uint64_t total = 0;
    for (const Interface& interface : guard.network().interfaces())
        total += interface.counters().registrations;
    return total;
}

// A ring sends and receives each block with a task of its own.
TEST_CASE(a_call_registers_each_buffer_once) {
    constexpr PeerId size = 4;
    static constexpr std::uint32_t calls = 3;
    const auto without_cache = [](verbs_test::Setup& setup) { setup.options.cache_bytes = 0; };
    for (const Mode& mode : verbs_test::all_modes()) {
        const auto run = [&mode](Cluster& cluster) {
            Schedule schedule(cluster);
            Series& series = schedule.add_series(Form::blocking);
            const Call call{
                .collective = Collective::allgather, .bytes = 100 * KiB, .in_place = true};
            schedule.add(series, same_calls(call, size),
                         &find_algorithm(Collective::allgather, "ring"), calls);
            schedule.run();
            // Where peers pull, reading and writing need different rights.
            const unsigned each = std::string_view(mode.name) == "srd-read" ? 2 : 1;
            for (PeerId self = 0; self < size; ++self) {
                EXPECT_EQUAL(buffers_registered_by(cluster[self]), calls * each);
                EXPECT_EQUAL(cluster[self].counters().copied_bytes, 0);
            }
        };
        on_model(mode, {.size = size, .media = {}}, run, without_cache);
    }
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

// Two connected processes on nodes of their own, whose senders retry for 34 ms.
void around_an_outage(const std::function<void(Cluster&, Schedule&, Series&)>& body) {
    for (const char* name : {"rc-classic", "srq-classic", "xrc-classic", "mlx5"}) {
        Mode mode = verbs_test::mode_named(name);
        mode.device.name = "nic";
        const auto run = [&body](Cluster& cluster) {
            Schedule schedule(cluster);
            Series& series = schedule.add_series(Form::blocking);
            schedule.keep_polling();
            schedule.add(series, calls_of(Collective::allreduce, 8, 2));
            schedule.run();
            schedule.turns(500);
            body(cluster, schedule, series);
        };
        on_model(mode, {.media = {}}, run, [&mode](verbs_test::Setup& setup) {
            model::add_device(1, mode.device);
            setup.before_open = model::select_node;
            setup.options.node_directory.clear();
            setup.options.timeout = 10;
        });
    }
}

// The processes poll, as they do inside point-to-point calls.
void outlast_the_retries(Schedule& schedule) {
    for (int stretch = 0; stretch < 3; ++stretch) {
        usleep(110'000);
        schedule.turns(8000);
    }
}

TEST_CASE(an_outage_between_calls_fails_nothing) {
    around_an_outage([](Cluster&, Schedule& schedule, Series& series) {
        model::set_port_active(1, "nic", 1, false);
        outlast_the_retries(schedule);
        model::set_port_active(1, "nic", 1, true);
        schedule.add(series, calls_of(Collective::allreduce, 300'000, 2));
        schedule.run();
    });
}

TEST_CASE(credits_wait_for_the_end_of_an_outage) {
    around_an_outage([](Cluster& cluster, Schedule& schedule, Series& series) {
        // The root runs ahead, far enough that reading its messages makes a credit return due.
        schedule.pause(1);
        const std::uint32_t calls = cluster.options().table[Role::regular].requested_mode ? 3 : 28;
        schedule.add(series, calls_of(Collective::bcast, 8, 2), nullptr, calls);
        schedule.run_until([&] { return schedule.is_finished(0); });
        model::settle();
        model::set_port_active(1, "nic", 1, false);
        usleep(110'000);
        for (int turn = 0; turn < 4000; ++turn) cluster[1].take_turn();
        model::settle();
        model::set_port_active(1, "nic", 1, true);
        schedule.pause(1, false);
        schedule.add(series, calls_of(Collective::allreduce, 8, 2), nullptr, 40);
        schedule.run();
    });
}

TEST_CASE(a_call_that_waits_through_an_outage_fails) {
    around_an_outage([](Cluster& cluster, Schedule& schedule, Series& series) {
        // Rank 1 only receives, so nothing of its own can time out.
        schedule.pause(0);
        schedule.add(series, calls_of(Collective::bcast, 8, 2));
        model::set_port_active(1, "nic", 1, false);
        outlast_the_retries(schedule);
        EXPECT(schedule.is_finished(1));
        expect_text(cluster[1].printed(), "error in bcast");
        expect_text(cluster[1].printed(), "IBV_EVENT_PORT_ERR");
    });
}

}  // namespace
}  // namespace qpchain::unit

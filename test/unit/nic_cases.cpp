// The NIC executor on the device model, which decodes every entry from its bytes.
#include "test/sanitized.hpp"
#include "test/unit/nic_cluster.hpp"
#include "transport/verbs/offload_checks.hpp"

namespace qpchain::unit {
namespace {

// Each rank starts in its turn, and then no host does anything until all have their results.
void run_with_no_host(Cluster& cluster, Schedule& schedule,
                      const std::vector<Exercise*>& exercises) {
    Dice dice(cluster.next_number());
    std::vector<Part*> parts;
    for (Exercise* exercise : exercises) {
        for (Rank rank = 0; rank < size_of(*exercise); ++rank) parts.push_back(&(*exercise)[rank]);
    }
    dice.shuffle(parts);
    for (std::size_t started = 0; started < parts.size(); ++started) {
        // This finds a buffer that has been written before its owner's start.
        parts[started]->start();
        if (dice.one_in(1 + parts.size() / 8)) model::settle_at_random();
    }
    model::settle_at_random();
    model::hold(true);
    schedule.run_until([&] { return std::ranges::none_of(parts, &Part::is_running); });
    model::hold(false);
    schedule.verify();
    for (const Part* part : parts) EXPECT(part->outcome() == Outcome::success);
}

TEST_CASE(every_collective_runs_on_the_nic_while_the_hosts_do_nothing) {
    with_each_mechanism([](const Mode& mode, Mechanism mechanism) {
        for (const PeerId size : {2U, 5U, 9U}) {
            if (is_sanitized && size != 5) continue;
            on_nics(mode, size, size, [&](Cluster& cluster, Schedule& schedule) {
                std::vector<Exercise*> exercises;
                for (std::size_t index = 0; index < collective_count; ++index) {
                    const auto collective = static_cast<Collective>(index);
                    if (!has_offload(collective, 2, Form::persistent)) continue;
                    const bool reduces =
                        collective == Collective::reduce || collective == Collective::allreduce;
                    exercises.push_back(&schedule.add(
                        schedule.add_series(Form::persistent),
                        testing::random_calls(collective, static_cast<Rank>(size),
                                              cluster.next_number(),
                                              {{4, 12}, reduces ? 300U : 2000U, true})));
                }
                schedule.run();
                for (int round = 0; round < 2; ++round)
                    run_with_no_host(cluster, schedule, exercises);
                for (Exercise* exercise : exercises) expect_calls(*exercise, mechanism, 3);
            });
        }
    });
}

TEST_CASE(deep_chains_run_on_64_ranks_while_the_hosts_do_nothing) {
    const PeerId size = is_sanitized ? 12 : 64;
    on_nics(mode_with(Mechanism::wait_on_data), size, 1, [&](Cluster& cluster, Schedule& schedule) {
        using enum Collective;
        const std::vector exercises{
            &add_request(schedule, {.collective = barrier}, size),
            &add_request(schedule, {.collective = barrier}, size, 1, "dissemination"),
            &add_request(schedule, {.collective = bcast, .root = 7, .bytes = 1000}, size),
            &add_request(schedule, {.collective = bcast, .root = 3, .bytes = 300 * KiB + 1}, size),
            &add_request(schedule, {.collective = allgather, .bytes = 24}, size),
            &add_request(schedule, {.collective = allgather, .bytes = 100}, size, 1, "ring"),
            &add_request(schedule, {.collective = alltoall, .bytes = 8, .in_place = true}, size),
            &add_request(
                schedule,
                {.collective = allreduce, .bytes = 48, .element_bytes = 12, .commutative = false},
                size)};
        schedule.run();
        const model::Counts before = model::counts();
        run_with_no_host(cluster, schedule, exercises);
        EXPECT(model::counts().waits > before.waits && model::counts().atomics > before.atomics);
        for (Exercise* exercise : exercises) expect_calls(*exercise, Mechanism::wait_on_data, 2);
    });
}

// A counter has 256 after 86 of its turns, and a ring's index wraps after 65,536 entries.
TEST_CASE(counters_and_rings_wrap) {
    const Mode mode = mode_with(Mechanism::wait_on_data);
    on_nics(mode, 4, 2, [](Cluster& cluster, Schedule& schedule) {
        constexpr std::uint32_t rounds = 100 * WorkProgram::counter_sets;
        Exercise& request = add_request(schedule, {.collective = Collective::barrier}, 4, rounds);
        Series& series = schedule.add_series(Form::nonblocking);
        for (int call = 0; call < 6; ++call)
            schedule.add(series, calls_of(Collective::barrier, 0, cluster.size()), nullptr,
                         rounds / 6);
        schedule.run();
        expect_calls(request, Mechanism::wait_on_data, rounds);
    });
    if (is_sanitized) return;
    on_nics(mode, 2, 3, [](Cluster&, Schedule& schedule) {
        constexpr std::uint32_t rounds = 65536 / 5 + 100;
        Exercise& request =
            add_request(schedule, {.collective = Collective::alltoall, .bytes = 8}, 2, rounds);
        schedule.run();
        expect_calls(request, Mechanism::wait_on_data, rounds);
    });
}

TEST_CASE(nonblocking_calls_take_slots_or_the_host_by_their_size) {
    with_each_mechanism([](const Mode& mode, Mechanism mechanism) {
        for (std::uint64_t seed = 0; seed < check_depth() * (is_sanitized ? 1 : 4); ++seed) {
            const auto size = static_cast<PeerId>(2 + seed % 5);
            on_nics(mode, size, seed, [&](Cluster& cluster, Schedule& schedule) {
                Dice dice(seed);
                std::vector<Exercise*> exercises;
                for (std::size_t index = 0; index < collective_count; ++index) {
                    const auto collective = static_cast<Collective>(index);
                    if (!has_offload(collective, 2, Form::nonblocking)) continue;
                    Series& series = schedule.add_series(Form::nonblocking);
                    for (int call = 0; call < 12; ++call) {
                        const std::uint64_t bytes = dice.one_of({4U, 8U, 1000U, 4096U, 4100U});
                        exercises.push_back(&schedule.add(
                            series,
                            same_calls({.collective = collective,
                                        .root = collective == Collective::barrier
                                                    ? 0
                                                    : static_cast<Rank>(dice.below(size)),
                                        .bytes = collective == Collective::barrier ? 0 : bytes,
                                        .element_bytes = 4},
                                       static_cast<Rank>(cluster.size()))));
                    }
                }
                schedule.run();
                for (Exercise* exercise : exercises) {
                    const bool is_short = (*exercise)[0].call.bytes <= Slots::most_bytes;
                    expect_calls(*exercise, is_short ? std::optional(mechanism) : std::nullopt, 1);
                }
            });
        }
    });
}

TEST_CASE(any_mixture_of_calls_is_right_with_the_nic_on) {
    with_each_mechanism([](const Mode& mode, Mechanism) {
        for (std::uint64_t seed = 0; seed < check_depth() * (is_sanitized ? 2 : 10); ++seed) {
            on_nics(mode, static_cast<PeerId>(2 + seed % 6), seed,
                    [](Cluster&, Schedule& schedule) {
                        schedule.add_mixture(12, 3, 3000);
                        schedule.run();
                    });
        }
    });
}

TEST_CASE(gates_can_be_posted_straight_into_an_mlx5_ring) {
    on_nics(verbs_test::mode_named("mlx5"), 3, 14, [](Cluster&, Schedule& schedule) {
        Exercise& request =
            add_request(schedule, {.collective = Collective::alltoall, .bytes = 64}, 3, 3);
        schedule.run();
        expect_calls(request, Mechanism::gate, 3);
        EXPECT_EQUAL(model::counts().direct_requests, model::counts().work_requests);
    });
}

TEST_CASE(a_waiting_request_holds_up_no_other) {
    with_each_mechanism([](const Mode& mode, Mechanism mechanism) {
        on_nics(mode, 3, 4, [&](Cluster& cluster, Schedule& schedule) {
            Exercise& stuck =
                add_request(schedule, {.collective = Collective::allgather, .bytes = 64}, 3);
            Exercise& other =
                add_request(schedule, {.collective = Collective::allgather, .bytes = 64}, 3);
            schedule.run();
            stuck[0].start();
            stuck[1].start();
            for (int round = 0; round < 20; ++round) run_with_no_host(cluster, schedule, {&other});
            EXPECT(stuck[0].is_running() && stuck[1].is_running());
            stuck[2].start();
            schedule.run_until([&] {
                return !stuck[0].is_running() && !stuck[1].is_running() && !stuck[2].is_running();
            });
            schedule.verify();
            expect_calls(stuck, mechanism, 2);
        });
    });
}

// Returns what rank 0 says of a request that runs on the host.
std::string reason_for_host(const Mode& mode, const std::function<void(verbs_test::Setup&)>& adjust,
                            const std::function<void(Exercise&)>& prepare = {}) {
    std::string traced;
    on_nics(
        mode, 6, 5,
        [&](Cluster& cluster, Schedule& schedule) {
            Exercise& request = add_request(
                schedule, {.collective = Collective::alltoall, .bytes = 100 * KiB}, 6, 2);
            if (prepare) prepare(request);
            schedule.run();
            expect_calls(request, std::nullopt, 2);
            // SRD has one for each process.
            EXPECT_EQUAL(model::counts().queue_pairs,
                         mode.device.family == model::Family::efa ? 6 : 0);
            traced = cluster[0].traced;
        },
        adjust);
    return traced;
}

TEST_CASE(all_ranks_take_the_host_if_one_cannot_use_its_nic) {
    const Mode gate = mode_with(Mechanism::gate);
    const auto second_node_has = [&gate](const model::DeviceConfig& device) {
        return [&gate, device](verbs_test::Setup&) {
            model::reset();
            model::add_device(0, gate.device);
            if (!device.name.empty()) model::add_device(1, device);
        };
    };
    model::DeviceConfig elsewhere = gate.device;
    elsewhere.ports[0].network = 1;
    model::DeviceConfig short_messages = gate.device;
    short_messages.ports[0].max_message = 64 * KiB;
    expect_text(reason_for_host(gate, second_node_has({})), "runs on the host: at rank 4, ");
    expect_text(reason_for_host(gate, second_node_has(elsewhere)), "does not reach rank 4");
    expect_text(reason_for_host(gate, second_node_has(model::infiniband_device())), "the peer on");
    expect_text(reason_for_host(gate, second_node_has(short_messages)),
                "at rank 4, its device writes at most 64 KiB");
    expect_text(reason_for_host(verbs_test::mode_named("srd-write"), {}),
                "no reliable connections");
    expect_text(reason_for_host(gate, {}, [](Exercise& request) { request[2].packed_buffers = 1; }),
                "at rank 2");
    expect_text(reason_for_host(
                    gate, [](verbs_test::Setup& setup) { setup.options.offload_queue_pairs = 4; }),
                "coll_qpchain_offload_queue_pairs");
    expect_text(
        reason_for_host(gate, [](verbs_test::Setup& setup) { setup.options.node_queue_pairs = 9; }),
        "half of its budget of 9");
    expect_text(reason_for_host(
                    gate, [](verbs_test::Setup& setup) { setup.options.offload_bytes = 1 * MiB; }),
                "coll_qpchain_offload_bytes");
    expect_text(
        reason_for_host(gate, [](verbs_test::Setup&) { model::limit_locked_bytes(1, 512 * KiB); }),
        "ibv_reg_mr");
}

TEST_CASE(any_refused_call_to_the_device_leaves_a_request_right) {
    with_each_mechanism([](const Mode& mode, Mechanism) {
        bool has_failed = true;
        for (unsigned nth = 1; has_failed; nth += is_sanitized ? 7 : 1) {
            on_nics(mode, 2, nth, [&](Cluster&, Schedule& schedule) {
                model::fail_call(model::Call::any_setup, nth, ENOMEM);
                add_request(schedule, {.collective = Collective::allgather, .bytes = 64}, 2, 2);
                schedule.run();
                has_failed = !model::failure_pending();
            });
        }
    });
}

TEST_CASE(an_adapter_whose_wait_fails_its_test_uses_the_gate) {
    using Wait = model::DeviceConfig::WaitOnData;
    for (const Wait wait : {Wait::none, Wait::host_order}) {
        Mode mode = mode_with(Mechanism::wait_on_data);
        mode.device.wait_on_data = wait;
        on_nics(mode, 3, 6, [&](Cluster& cluster, Schedule& schedule) {
            Exercise& request = add_request(schedule, {.collective = Collective::barrier}, 3, 2);
            schedule.run();
            expect_calls(request, Mechanism::gate, 2);
            const Engine::Guard guard(cluster[0].engine());
            expect_text(
                guard.network().offload_device().wait_refusal(),
                wait == Wait::none ? "lacks wait-on-data" : "a wait for 256 has ended at 255");
        });
    }
}

TEST_CASE(the_checks_of_selftest_pass_on_the_model) {
    on_nics(mode_with(Mechanism::wait_on_data), 1, 7, [](Cluster& cluster, Schedule&) {
        const Engine::Guard guard(cluster[0].engine());
        for (const auto& checks : {verbs::gate_checks(), verbs::wait_on_data_checks()}) {
            for (const verbs::OffloadCheck& check : checks)
                within(std::string(check.name),
                       [&] { check.run(guard.network().offload_device()); });
        }
        EXPECT(model::counts().direct_requests > 2 * 65536);
    });
}

}  // namespace
}  // namespace qpchain::unit

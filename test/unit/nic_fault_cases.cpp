// How calls on the NIC executor end when a rank, a request or its memory fails.
#include <unistd.h>

#include "test/unit/nic_cluster.hpp"

namespace qpchain::unit {
namespace {

// For what only time brings about.
void run_patiently(Schedule& schedule, const std::function<bool()>& done) {
    for (int naps = 0; !done(); ++naps) {
        EXPECT(naps < 20'000);
        schedule.turns(50);
        usleep(200);
    }
}

// Nothing may be written once a call has failed, whatever the other ranks do then.
void expect_quiet_end(Schedule& schedule) {
    model::settle_at_random();
    schedule.turns(500);
    schedule.verify();
}

TEST_CASE(a_mismatched_call_fails_with_the_hosts_message) {
    struct Fault {
        Form form;
        std::function<void(Call&)> change;
        const char* text;
    };
    const auto longer = [](std::uint64_t bytes) {
        return [bytes](Call& call) { call.bytes = bytes; };
    };
    const auto own_root = [](Call& call) { call.root = call.rank; };
    with_each_mechanism([&](const Mode& mode, Mechanism) {
        for (const Fault& fault : {Fault{Form::persistent, longer(24), "has 24"},
                                   Fault{Form::nonblocking, longer(24), "has 24"},
                                   Fault{Form::nonblocking, longer(40'000), "has 40000"},
                                   Fault{Form::nonblocking, own_root, "has root 2"}}) {
            for (const std::uint64_t seed : {0U, 1U})
                on_nics(mode, 3, seed,
                        [&](Cluster& cluster, Schedule& schedule) {
                            Series& series = schedule.add_series(fault.form);
                            std::vector<Call> calls = calls_of(Collective::bcast, 16, 3);
                            fault.change(calls[2]);
                            const bool has_queues = fault.form == Form::nonblocking && seed == 0;
                            if (has_queues)
                                schedule.add(series, calls_of(Collective::bcast, 16, 3));
                            schedule.run();
                            Exercise& wrong = schedule.add(series, calls);
                            run_patiently(schedule, [&] { return schedule.is_finished(); });
                            expect_text(cluster.printed(), "mismatch in ");
                            expect_text(cluster.printed(), fault.text);
                            EXPECT(wrong[2].outcome() == Outcome::mismatch, cluster.printed());
                            expect_quiet_end(schedule);
                            if (fault.form == Form::persistent) return;
                            Exercise& next =
                                schedule.add(series, calls_of(Collective::bcast, 16, 3));
                            run_patiently(schedule, [&] { return schedule.is_finished(); });
                            schedule.verify();
                            for (Rank rank = 0; rank < 3; ++rank)
                                EXPECT(next[rank].outcome() == Outcome::success);
                            if (has_queues) expect_calls(next, std::nullopt, 1);
                        },
                        {}, {.probe_ms = 1});
        }
    });
}

TEST_CASE(a_refused_call_fails_on_all_ranks_and_the_next_works) {
    with_each_mechanism([](const Mode& mode, Mechanism) {
        for (const bool is_first : {true, false}) {
            on_nics(mode, 3, 9, [&](Cluster& cluster, Schedule& schedule) {
                Series& series = schedule.add_series(Form::nonblocking);
                const std::vector<Call> calls = calls_of(Collective::allgather, 16, 3);
                if (!is_first) schedule.add(series, calls);
                schedule.run();
                Exercise& refused = schedule.add(series, calls, nullptr, 0);
                refused[0].start();
                refused[1].refuse("has bad arguments");
                refused[2].start();
                schedule.run_until(
                    [&] { return !refused[0].is_running() && !refused[2].is_running(); });
                EXPECT(refused[0].outcome() != Outcome::success &&
                       refused[2].outcome() != Outcome::success);
                EXPECT_EQUAL(cluster[1].printed(),
                             cat("error in iallgather on team ", series.key, ": ",
                                 rank_in_messages(1), " has bad arguments\n"));
                expect_quiet_end(schedule);
                Exercise& next = schedule.add(series, calls);
                schedule.run_until([&] { return schedule.is_finished(); });
                schedule.verify();
                for (Rank rank = 0; rank < 3; ++rank)
                    EXPECT(next[rank].outcome() == Outcome::success);
            });
        }
    });
}

TEST_CASE(a_silent_peer_is_reported_and_a_dead_one_fails_the_call) {
    with_each_mechanism([](const Mode& mode, Mechanism mechanism) {
        on_nics(
            mode, 5, 10,
            [&](Cluster& cluster, Schedule& schedule) {
                Exercise& request =
                    add_request(schedule, {.collective = Collective::alltoall, .bytes = 64}, 5);
                schedule.run();
                schedule.pause(4);
                for (Rank rank = 0; rank < 4; ++rank) request[rank].start();
                run_patiently(schedule, [&] { return !cluster[0].printed().empty(); });
                EXPECT_EQUAL(cluster[0].printed(),
                             cat("stall in alltoall_init #2 on team ", request.series().key, ": ",
                                 rank_in_messages(0), " waits for ", rank_in_messages(4),
                                 " (role gated, mechanism ", name_of(mechanism), ")\n"));
                // A queue that only waits cannot tell, so one rank's endpoint fails too.
                model::break_queue_pairs(1);
                if (mechanism == Mechanism::wait_on_data)
                    Engine::Guard(cluster[1].engine()).network().endpoint_to(4).fail("it has gone");
                run_patiently(schedule, [&] {
                    return !request[0].is_running() && !request[1].is_running() &&
                           !request[2].is_running() && !request[3].is_running();
                });
                expect_text(cluster.printed(), " lost " + rank_in_messages(4));
                for (Rank rank = 0; rank < 4; ++rank)
                    EXPECT(request[rank].outcome() != Outcome::success);
                expect_quiet_end(schedule);
            },
            {}, {.stall_seconds = 1});
    });
}

TEST_CASE(a_request_whose_pages_have_gone_fails_at_every_start) {
    verbs_test::ManualWatcher* watcher = nullptr;
    on_nics(
        mode_with(Mechanism::gate), 2, 12,
        [&](Cluster& cluster, Schedule& schedule) {
            Exercise& request =
                add_request(schedule, {.collective = Collective::allgather, .bytes = 64 * KiB}, 2);
            schedule.run();
            watcher->release(request[1].receive_buffer() + 8 * KiB, 1);
            for (const char* cause :
                 {"has unmapped pages of a buffer", "has failed on the NIC before"}) {
                for (const Rank rank : {1, 0}) request[rank].start();
                schedule.run_until(
                    [&] { return !request[0].is_running() && !request[1].is_running(); });
                expect_text(cluster[1].printed(), cause);
                EXPECT(request[0].outcome() != Outcome::success &&
                       request[1].outcome() != Outcome::success);
                expect_quiet_end(schedule);
            }
        },
        [&](verbs_test::Setup& setup) { watcher = &setup.watcher; });
}

TEST_CASE(long_nonblocking_calls_take_no_queues) {
    on_nics(mode_with(Mechanism::gate), 3, 13, [](Cluster&, Schedule& schedule) {
        schedule.add(schedule.add_series(Form::nonblocking), calls_of(Collective::bcast, 5000, 3));
        schedule.run();
        EXPECT_EQUAL(model::counts().objects, 0);
    });
}

TEST_CASE(a_freed_request_fails_its_peers_and_gives_its_queues_back) {
    with_each_mechanism([](const Mode& mode, Mechanism) {
        on_nics(mode, 3, 11, [](Cluster& cluster, Schedule& schedule) {
            Exercise& kept =
                add_request(schedule, {.collective = Collective::allgather, .bytes = 64}, 3);
            Exercise& freed =
                add_request(schedule, {.collective = Collective::allgather, .bytes = 64}, 3);
            schedule.run();
            const model::Counts before = model::counts();
            EXPECT_EQUAL(before.queue_pairs, 12);
            for (PeerId process = 0; process < 3; ++process) {
                // Until the last rank frees it, a peer's write could still need an answer.
                EXPECT_EQUAL(model::counts().queue_pairs, 12);
                cluster[process].close_stream(freed.series().key);
                schedule.turns(300);
            }
            EXPECT_EQUAL(model::counts().queue_pairs, 6);
            EXPECT_EQUAL(model::counts().regions, before.regions / 2);

            cluster[2].close_stream(kept.series().key);
            kept[0].start();
            kept[1].start();
            schedule.run_until([&] { return !kept[0].is_running() && !kept[1].is_running(); });
            expect_text(cluster.printed(), rank_in_messages(2) + ": it has freed the request");
            expect_quiet_end(schedule);
            EXPECT_EQUAL(model::counts().queue_pairs, 0);
        });
    });
}

}  // namespace
}  // namespace qpchain::unit

// The simulator against closed-form LogGP costs, and what explain prints.
#include <cmath>

#include "collectives/inspect/contract.hpp"
#include "collectives/inspect/explain.hpp"
#include "collectives/inspect/simulate.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::testing {
namespace {

using unit::expect_between;
using unit::expect_text;
using unit::refusal_of;

// In nanoseconds.
constexpr double L = 1000;
constexpr double o = 100;
constexpr double G = 0.5;
constexpr double reduce_per_byte = 0.25;

// Every message is one eager fragment.
Machine plain_machine() {
    Machine machine;
    machine.network = {1000, 100, 2000, 100 * MiB};
    machine.domain = {50, 10, 4000, 100 * MiB};
    machine.node = {200, 10, 4000, 100 * MiB};
    machine.network_gap = 0;
    machine.domain_line = machine.node_line = machine.line_gap = 0;
    machine.memory_bandwidth = UINT64_MAX;
    machine.reduce_bandwidth = 4000;
    machine.eager_bytes = 100 * MiB;
    return machine;
}

Scenario one_rank_a_node(Collective collective, Rank ranks, std::uint64_t bytes = 0) {
    return {.collective = collective, .ranks = ranks, .bytes = bytes, .nodes = ranks};
}

Prediction predict(const Scenario& scenario, const char* name,
                   const Machine& machine = plain_machine(), ConnectionCost cost = {}) {
    const auto prediction =
        simulate(scenario, find_algorithm(scenario.collective, name), machine, cost);
    EXPECT(prediction.has_value());
    return prediction.value_or(Prediction{});
}

void expect_time(const Prediction& prediction, double expected, double tolerance = 1e-9) {
    if (std::abs(prediction.nanoseconds - expected) > tolerance * expected) {
        throw Error(cat("predicted ", prediction.nanoseconds, " ns, not ", expected));
    }
}

TEST_CASE(barriers_cost_their_rounds) {
    expect_time(predict(one_rank_a_node(Collective::barrier, 1), "dissemination"), 0);
    expect_time(predict(one_rank_a_node(Collective::barrier, 100), "dissemination"),
                7 * (L + 2 * o));
    expect_time(predict(one_rank_a_node(Collective::barrier, 64), "recursive_k_ing"),
                3 * (L + 4 * o));
    // One round at each level.
    expect_time(predict({.ranks = 8, .nodes = 2, .domains = 2}, "recursive_doubling"),
                70 + 220 + L + 2 * o);
}

TEST_CASE(allreduces_cost_what_the_formulas_say) {
    constexpr double m = 1 << 16;
    constexpr double P = 16;
    const Scenario scenario = one_rank_a_node(Collective::allreduce, 16, 1 << 16);
    const double moved = (P - 1) / P * m * (2 * G + reduce_per_byte);
    expect_time(predict(scenario, "recursive_doubling"),
                4 * (L + 2 * o + m * (G + reduce_per_byte)));
    expect_time(predict(scenario, "reduce_scatter_allgather"), 2 * 4 * (L + 2 * o) + moved);
    expect_time(predict(scenario, "ring"), 2 * (P - 1) * (L + 2 * o) + moved);
}

TEST_CASE(one_part_of_an_alltoall_stands_for_all) {
    for (Scenario scenario : {Scenario{.ranks = 48, .nodes = 6},
                              {.ranks = 64, .nodes = 8, .domains = 2, .round_robin = true},
                              {.ranks = 37, .nodes = 37},
                              {.ranks = 48, .domains = 4},
                              {.ranks = 40}}) {
        scenario.collective = Collective::alltoall;
        for (const std::uint64_t bytes : {8, 64 << 10}) {
            scenario.bytes = bytes;
            for (const Algorithm& algorithm : algorithms_of(Collective::alltoall)) {
                unit::within(cat(describe(scenario), ", ", algorithm.name), [&] {
                    expect_time(
                        simulate_folded(scenario, algorithm, {}).value_or(Prediction()),
                        simulate(scenario, algorithm, {}).value_or(Prediction{1}).nanoseconds,
                        0.15);
                });
            }
        }
    }
    const Scenario uneven{.collective = Collective::alltoall, .ranks = 17, .bytes = 8, .nodes = 4};
    EXPECT(!simulate_folded(uneven, find_algorithm(Collective::alltoall, "pairwise"), {}));
}

TEST_CASE(fragments_pipeline) {
    Machine machine = plain_machine();
    machine.network.fragment = machine.domain.fragment = 4096;
    // The first fragment crosses 7 links, and the other 255 follow at the pace of one.
    const double hop = L + 2 * o + 4096 * (G + reduce_per_byte);
    expect_time(predict(one_rank_a_node(Collective::scan, 8, MiB), "pipelined", machine),
                7 * hop + 255 * 4096 * G, 0.02);
}

TEST_CASE(a_long_send_shakes_hands_first) {
    Machine machine = plain_machine();
    machine.eager_bytes = 1000;
    expect_time(predict(one_rank_a_node(Collective::bcast, 2, 1000), "knomial", machine),
                L + 2 * o + 1000 * G);
    expect_time(predict(one_rank_a_node(Collective::bcast, 2, 1001), "knomial", machine),
                3 * (L + 2 * o) + 1001 * G);
}

TEST_CASE(ports_are_shared_and_shared_data_is_copied_once) {
    constexpr double m = 1 << 16;
    expect_time(predict(one_rank_a_node(Collective::scatter, 9, 1 << 16), "linear"),
                L + 2 * o + 8 * m * G);
    expect_time(predict(one_rank_a_node(Collective::gather, 9, 1 << 16), "linear"),
                L + 2 * o + 8 * m * G);
    expect_time(predict({Collective::bcast, 9, 1 << 16}, "hierarchical"),
                8 * 10 + m / 4 + 50 + 10 + m / 4);

    Machine machine = plain_machine();
    machine.network_gap = 5000;
    expect_time(predict(one_rank_a_node(Collective::scatter, 9, 8), "linear", machine),
                L + 2 * o + 8 * 5000);
}

TEST_CASE(a_rendezvous_costs_one_round_trip_for_the_whole_call) {
    Machine machine = plain_machine();
    machine.eager_bytes = 1000;
    machine.copy_bandwidth = UINT64_MAX;
    constexpr double m = 1 << 16;
    expect_time(predict(one_rank_a_node(Collective::scan, 8, 1 << 16), "pipelined", machine),
                2 * (L + 2 * o) + 7 * (L + 2 * o + m * (G + reduce_per_byte)));
}

TEST_CASE(a_post_is_made_once_and_its_readers_take_turns_at_the_line) {
    const Scenario bcast{Collective::bcast, 9, 8};
    constexpr double one_reader = 10 + 2 + 50 + 10 + 2;
    Machine machine = plain_machine();
    expect_time(predict(bcast, "node_tree", machine), one_reader);
    machine.domain_line = 30;
    machine.line_gap = 20;
    expect_time(predict(bcast, "node_tree", machine), one_reader + 30 + 7 * 20);
    // A root fetches the lines of its eight writers one after another.
    machine.task_overhead = 0;
    expect_time(predict({Collective::gather, 9, 8}, "node_direct", machine),
                10 + 2 + 50 + 8 * (10 + 30 + 2));
}

TEST_CASE(a_nodes_ranks_share_its_memory) {
    Machine machine = plain_machine();
    machine.memory_bandwidth = 100;
    // The root reads the message once, and eight ranks write it.
    expect_time(predict({Collective::bcast, 9, MiB}, "node_tree", machine), 9 * 10.0 * MiB, 0.001);
}

TEST_CASE(a_bundle_costs_only_what_it_holds) {
    Machine machine = plain_machine();
    machine.network.bandwidth = 1;
    // Each way, 16 blocks and their headers cross at a byte a microsecond.
    expect_time(predict({.collective = Collective::alltoallv, .ranks = 8, .bytes = 112, .nodes = 2},
                        "node_relay", machine),
                16 * (112 + parcel_header_bytes) * 1000, 0.01);
}

TEST_CASE(coarse_fragments_keep_the_time) {
    Machine machine = plain_machine();
    machine.network.fragment = 1000;
    constexpr std::uint64_t bytes = 5'000'000'000;
    const Prediction prediction =
        predict(one_rank_a_node(Collective::bcast, 2, bytes), "knomial", machine);
    EXPECT(prediction.coarseness > 1);
    expect_time(prediction, bytes * G, 0.001);
}

TEST_CASE(the_largest_job_is_within_reach_unless_quadratic) {
    const Scenario barrier = one_rank_a_node(Collective::barrier, Scenario::max_ranks);
    const Prediction prediction = predict(barrier, "recursive_doubling", plain_machine(), {1, MiB});
    expect_time(prediction, 16 * (L + 2 * o));
    EXPECT_EQUAL(prediction.remote_peers, 16);
    expect_between(prediction.memory_bytes, 16 * MiB, 16 * MiB + 8 * KiB);

    for (const std::uint64_t bytes : {8UL, GiB}) {
        const Scenario allreduce =
            one_rank_a_node(Collective::allreduce, Scenario::max_ranks, bytes);
        expect_text(
            simulation_report(allreduce, {}, {}, &find_algorithm(Collective::allreduce, "ring")),
            "out of reach");
    }
}

TEST_CASE(every_scenario_is_a_valid_call) {
    for (std::size_t i = 0; i < 2 * collective_count; ++i) {
        const Scenario scenario{.collective = static_cast<Collective>(i / 2),
                                .ranks = 7,
                                .bytes = 400 * KiB,
                                .nodes = 2,
                                .domains = 2,
                                .root = 3,
                                .in_place = i % 2 == 1};
        std::vector<Call> calls;
        std::vector<Chain> chains;
        for (Rank rank = 0; rank < scenario.ranks; ++rank) {
            calls.push_back(call_of(scenario, topology_of(scenario), rank));
            chains.push_back(build_chain(calls.back(), *choose(calls.back(), {}).algorithm));
        }
        check_chains(chains, contract_of(calls));
        expect_text(simulation_report(scenario, {}, {}),
                    cat(choose(calls[0], {}).algorithm->name, " *"));
    }
}

TEST_CASE(explain_shows_choice_and_chain) {
    const Scenario scenario{.collective = Collective::allreduce, .bytes = 64, .in_place = true};
    EXPECT_EQUAL(explain(scenario, 1, {}, ExplainFormat::text),
                 "allreduce of 64 B on 2 ranks, in place\n"
                 "algorithm: recursive_doubling\n"
                 "why: at most two ranks: one message is all it takes\n"
                 "executor: host; coll_qpchain_offload is not nic\n"
                 "chain of rank 1: tasks 2, peers 1, scratch 0 B\n\n"
                 "0  send to rank 0                 receive[0+64]\n"
                 "1  wait for rank 0  swaps with 0  receive[0+64] = incoming op receive[0+64]\n");
    expect_text(explain(scenario, 1, {}, ExplainFormat::dot), "t0 -> t1 [style=dotted]");
}

TEST_CASE(impossible_scenarios_are_refused) {
    const auto refusal = [](const Scenario& scenario, Rank rank = 0) {
        return refusal_of([&] { explain(scenario, rank, {}, ExplainFormat::text); });
    };
    expect_text(refusal({.ranks = 0}), "ranks must be from 1 to 65536, not 0");
    expect_text(refusal({.nodes = 3}), "nodes must be from 1 to 2");
    expect_text(refusal({.domains = 3}), "domains must be");
    expect_text(refusal({.root = 2}), "root must be");
    expect_text(refusal({}, 2), "rank must be");
    expect_text(refusal({.bytes = UINT64_MAX}), "bytes must be");
    expect_text(refusal({.collective = Collective::scan, .bytes = 6}), "4-byte elements");
}

}  // namespace

}  // namespace qpchain::testing

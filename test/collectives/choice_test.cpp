#include <algorithm>

#include "collectives/algorithms.hpp"
#include "collectives/inspect/scenario.hpp"
#include "collectives/topology.hpp"
#include "support/bytes.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::testing {
namespace {

using unit::expect_between;
using unit::expect_text;
using unit::refusal_of;

Choice choice_for(const Scenario& scenario, std::string_view text) {
    AlgorithmRules rules;
    rules[scenario.collective] = parse_rules(scenario.collective, text);
    return choose(call_of(scenario, topology_of(scenario), 0), rules);
}

TEST_CASE(rules_are_read_in_any_spelling) {
    const auto canonical = [](std::string_view text) {
        return format_rules(parse_rules(Collective::allreduce, text));
    };
    const std::string spelled =
        "ring:bytes=1M-:ranks=3-8,recursive_doubling:bytes=0-16383,auto:ranks=5";
    EXPECT(canonical(" Ring : RANKS = 3 - 8 : Bytes=1 MiB- "
                     ",\r\n\trecursive_DOUBLING:bytes=-16383, AUTO:ranks=5\r\n") == spelled);
    EXPECT(canonical(spelled) == spelled);
    EXPECT(canonical("RING\r") == "ring");
    EXPECT(format_rules({}) == "auto");
}

TEST_CASE(bad_rules_are_refused_by_name) {
    const auto refusal = [](std::string_view text, Collective collective = Collective::allreduce) {
        return refusal_of([&] { parse_rules(collective, text); });
    };
    expect_text(refusal("ring:ranks=2,rign"), "rule 'rign': use one of auto, recursive_doubling, ");
    expect_text(refusal(""), "rule '': use one of");
    expect_text(refusal("ring:ranks=2,"), "rule ''");
    expect_text(refusal("ring:size=4"), "rule 'ring:size=4': 'size=4' is neither");
    expect_text(refusal("ring:bytes"), "is neither");
    for (const char* range : {"", "-", "1-2-3", "x", "1q-", "99999999999999999999"}) {
        expect_text(refusal(cat("ring:bytes=", range)), "is not a range");
    }
    expect_text(refusal("ring:bytes=2k-1k"), "is empty");
    expect_text(refusal("ring:ranks=1:ranks=2"), "ranks is given twice");
    expect_text(refusal("ring:ranks=2-8,auto:ranks=4"), "never apply after 'ring:ranks=2-8'");
    expect_text(refusal("pairwise:bytes=1k-", Collective::alltoallv), "differ between ranks");
    expect_text(refusal(std::string(max_rules, ',')), "at most 256 rules");
}

TEST_CASE(the_first_matching_rule_decides) {
    const auto chosen = [](Rank ranks, std::uint64_t bytes) {
        return choice_for({Collective::allreduce, ranks, bytes},
                          "auto:bytes=16,ring:bytes=8-64:ranks=3-4,hierarchical:ranks=4-")
            .algorithm->name;
    };
    EXPECT(chosen(3, 8) == "ring");
    EXPECT(chosen(4, 64) == "ring");
    EXPECT(chosen(4, 68) == "hierarchical");
    EXPECT(chosen(4, 16) == choice_for({Collective::allreduce, 4, 16}, "auto").algorithm->name);
    EXPECT(chosen(2, 8) == "recursive_doubling");
    EXPECT(choice_for({Collective::allgatherv, 4, 100}, "ring:bytes=100").algorithm->name ==
           "ring");
}

TEST_CASE(a_forced_algorithm_gives_way_when_it_cannot_serve) {
    Scenario scenario{.collective = Collective::allreduce,
                      .ranks = 6,
                      .bytes = MiB,
                      .nodes = 2,
                      .commutative = false};
    expect_text(choice_for(scenario, "ring").reason, "non-commutative");
    EXPECT(choice_for(scenario, "hierarchical").algorithm->name == "hierarchical");
    scenario.round_robin = true;
    EXPECT(choice_for(scenario, "hierarchical").algorithm->name == "reduce_scatter_allgather");
    scenario.commutative = scenario.reproducible = true;
    expect_text(choice_for(scenario, "ring").reason, "reproducible");
    EXPECT(choice_for(scenario, "ring").algorithm->order == OperandOrder::reproducible);
}

TEST_CASE(every_collective_has_its_parameter) {
    AlgorithmRules rules;
    Parameters parameters;
    declare_parameters(rules, parameters);
    EXPECT_EQUAL(parameters.size(), collective_count);
    for (std::size_t i = 0; i < collective_count; ++i) {
        EXPECT(parameters[i].name == cat(collective_names[i], "_algorithm"));
        EXPECT(parameters[i].must_match && parameters[i].default_value == "auto");
        for (const Algorithm& algorithm : algorithms_of(static_cast<Collective>(i))) {
            expect_text(parameters[i].help, algorithm.name);
            EXPECT(parameters[i].parse(algorithm.name) == algorithm.name);
            EXPECT(rules.by_collective[i].at(0).algorithm == &algorithm);
        }
    }
}

// A misspelt or missing preference would fall through to "the only algorithm".
TEST_CASE(a_default_always_has_a_reason_and_can_serve) {
    for (std::size_t i = 0; i < collective_count; ++i) {
        Scenario scenario{static_cast<Collective>(i)};
        for (const auto& [ranks, nodes] :
             {std::pair{1, 1}, {2, 2}, {3, 1}, {7, 7}, {12, 3}, {100, 1}, {64, 64}}) {
            scenario.ranks = ranks;
            scenario.nodes = nodes;
            for (std::uint64_t variant = 0; variant < 8 * 7; ++variant) {
                scenario.round_robin = (variant & 1) != 0;
                scenario.commutative = (variant & 2) != 0;
                scenario.reproducible = (variant & 4) != 0;
                scenario.bytes = std::uint64_t{4} << (variant / 8 * 4);
                const Call call = call_of(scenario, topology_of(scenario), 0);
                const Choice choice = choose(call, {});
                EXPECT(can_serve(*choice.algorithm, call));
                EXPECT_EQUAL(choice.reason == "the only algorithm",
                             algorithms_of(call.collective).size() == 1);
            }
        }
    }
}

TEST_CASE(defaults_need_few_peers_and_tasks_in_the_largest_job) {
    for (const Rank ranks : {65536, 65535}) {
        for (const auto& [nodes, domains] : {std::pair{ranks, 1},
                                             {8192, 2},
                                             {1024, 2},
                                             {683, 1},
                                             {512, 1},
                                             {512, 16},
                                             {171, 24}}) {
            Scenario scenario{.ranks = ranks, .nodes = nodes, .domains = domains};
            const auto topology = topology_of(scenario);
            for (const std::uint64_t bytes : {0UL, 8UL, 64 * KiB, GiB}) {
                scenario.collective = bytes == 0 ? Collective::barrier : Collective::allreduce;
                scenario.bytes = bytes;
                // The heads of nodes and domains are the busiest.
                for (const Rank rank : {0, 1, 2, 4, 8, 16, 32, 64, 128, 384, 32768, ranks - 1}) {
                    const Call call = call_of(scenario, topology, rank);
                    const Chain chain = build_chain(call, *choose(call, {}).algorithm);
                    // Peers on the node's board cost no connection.
                    const auto is_remote = [&](const ChainPeer& peer) {
                        return topology->seat(peer.rank).node != topology->seat(rank).node;
                    };
                    expect_between(std::ranges::count_if(chain.peers, is_remote), 0, 64);
                    expect_between(chain.tasks.size(), 2, 16 * (32 + topology->largest_node()));
                }
            }
        }
    }
}

// With 2^30 ranks, a builder that so much as counted them would not finish these in minutes.
TEST_CASE(building_does_not_visit_every_rank) {
    for (const Collective collective : {Collective::barrier, Collective::allreduce}) {
        for (const Algorithm& algorithm : algorithms_of(collective)) {
            // The node-aware ones visit a node's ranks, and here all are on one.
            if (algorithm.name == "ring" || algorithm.name.starts_with("node_")) continue;
            for (Rank rank = 0; rank < 1 << 30; rank += 10'000'019) {
                const Call call{.collective = collective,
                                .rank = rank,
                                .size = (1 << 30) + 12345,
                                .bytes = 64 * GiB};
                expect_between(build_chain(call, algorithm).tasks.size(), 2, 6 * 31);
            }
        }
    }
}

TEST_CASE(a_node_reads_one_copy_of_a_broadcast) {
    const Scenario scenario{
        .collective = Collective::bcast, .ranks = 32, .bytes = MiB, .nodes = 2, .root = 5};
    const auto topology = topology_of(scenario);
    for (Rank rank = 0; rank < scenario.ranks; ++rank) {
        const Call call = call_of(scenario, topology, rank);
        const Chain chain = build_chain(call, *choose(call, {}).algorithm);
        std::uint64_t posted = 0;
        for (TaskId id = 0; id < chain.tasks.size(); ++id) {
            if (chain.tasks[id].label == 0 || !is_outgoing(chain.tasks[id])) continue;
            EXPECT_EQUAL(chain.post_length(id), 15);
            posted += chain.tasks[id].bytes;
            id += 14;
        }
        EXPECT_EQUAL(posted, rank == 5 || rank == 16 ? MiB : 0);
    }
}

TEST_CASE(a_hierarchical_allreduce_is_one_pipeline) {
    const Scenario scenario{.collective = Collective::allreduce,
                            .ranks = 24,
                            .bytes = MiB,
                            .nodes = 3,
                            .round_robin = true};
    for (Rank rank = 0; rank < scenario.ranks; ++rank) {
        const Chain chain = build_chain(call_of(scenario, topology_of(scenario), rank),
                                        find_algorithm(scenario.collective, "hierarchical"));
        EXPECT(!chain.tasks.empty());
        for (const Dependency& dependency : chain.dependencies)
            EXPECT(dependency.edge != Edge::whole);
        for (const ChainPeer& peer : chain.peers) EXPECT(peer.rank % 3 == rank % 3 || rank < 3);
    }
}

}  // namespace

}  // namespace qpchain::testing

// Every algorithm goes through the checker. QPCHAIN_CHECK_DEPTH=N repeats each case with N times
// as many seeds, and from 10 on also takes the quadratic algorithms to 1,024 ranks.
#include <algorithm>
#include <cstdlib>

#include "collectives/algorithms.hpp"
#include "collectives/inspect/contract.hpp"
#include "collectives/topology.hpp"
#include "support/bytes.hpp"
#include "test/collectives/random_calls.hpp"
#include "test/collectives/suites.hpp"
#include "test/sanitized.hpp"

#include "test/cmocka.hpp"

namespace qpchain::testing {
namespace {

std::uint64_t depth() {
    const char* text = std::getenv("QPCHAIN_CHECK_DEPTH");
    const std::uint64_t value = text ? parse_number(text).value_or(0) : 1;
    if (value == 0) FAIL_TEST("QPCHAIN_CHECK_DEPTH must be a positive whole number");
    return value;
}

template <class Visit>
void for_each_algorithm(Visit visit) {
    for (std::size_t i = 0; i < collective_count; ++i) {
        const auto algorithms = algorithms_of(static_cast<Collective>(i));
        assert_false(algorithms.empty());
        for (const Algorithm& algorithm : algorithms) visit(algorithm);
    }
}

std::vector<Chain> chains_for(const std::vector<Call>& calls, const Algorithm& algorithm) {
    std::vector<Chain> chains;
    chains.reserve(calls.size());
    for (const Call& call : calls) chains.push_back(build_chain(call, algorithm));
    return chains;
}

// Draws calls until the algorithm has served `cases` of them.
void check_seeded(const Algorithm& algorithm, Rank size, std::uint64_t cases) {
    std::uint64_t seed =
        mix(static_cast<std::uint64_t>(size), static_cast<std::uint64_t>(algorithm.collective));
    for (const char letter : algorithm.name) seed = mix(seed, static_cast<std::uint64_t>(letter));
    for (std::uint64_t left = cases; left > 0; ++seed) {
        const std::vector<Call> calls = random_calls(algorithm.collective, size, seed);
        if (!can_serve(algorithm, calls[0])) continue;
        --left;
        const std::string fault =
            error_of([&] { check_chains(chains_for(calls, algorithm), contract_of(calls)); });
        if (fault == "no error") continue;
        FAIL_TEST(cat(name_of(algorithm.collective), " ", algorithm.name, " at ", size,
                      " ranks, seed ", seed, ": ", fault));
    }
}

void every_algorithm_is_right_at_1_to_64_ranks(void**) {
    for_each_algorithm([](const Algorithm& algorithm) {
        for (Rank size = 1; size <= (is_sanitized ? 9 : 64); ++size)
            check_seeded(algorithm, size, depth() * (size <= 8 ? 40 : size <= 18 ? 6 : 1));
    });
}

void every_algorithm_is_right_at_larger_sizes(void**) {
    for_each_algorithm([](const Algorithm& algorithm) {
        // These move a block between every two ranks.
        const bool quadratic =
            algorithm.name == "ring" || (algorithm.collective >= Collective::allgather &&
                                         algorithm.collective <= Collective::alltoallw);
        if (is_sanitized) return check_seeded(algorithm, 37, depth());
        check_seeded(algorithm, 129, depth());
        if (!quadratic) {
            for (const Rank size : {341, 1000, 1024}) check_seeded(algorithm, size, depth());
        } else if (depth() >= 10) {
            check_seeded(algorithm, 1024, 1);
        }
    });
}

void all_ranks_choose_alike(void**) {
    for (std::size_t i = 0; i < collective_count; ++i) {
        for (std::uint64_t seed = 0; seed < 60; ++seed) {
            const auto calls = random_calls(static_cast<Collective>(i),
                                            static_cast<Rank>(1 + seed * 7 % 40), seed);
            const Algorithm* first = choose(calls[0], {}).algorithm;
            for (const Call& call : calls) {
                assert_ptr_equal(choose(call, {}).algorithm, first);
                assert_true(can_serve(*first, call));
            }
        }
    }
}

void two_ranks_need_one_message_each_way_and_no_scratch(void**) {
    for (std::size_t i = 0; i <= static_cast<std::size_t>(Collective::exscan); ++i) {
        for (std::uint64_t seed = 0; seed < 50; ++seed) {
            for (const Call& call : random_calls(static_cast<Collective>(i), 2, seed)) {
                const Chain chain = build_chain(call, *choose(call, {}).algorithm);
                // In place, the result may overlap the input without being it.
                if (call.collective == Collective::reduce_scatter && call.in_place) continue;
                assert_int_equal(chain.scratch_bytes, 0);
                const bool one_node = !call.topology || call.topology->node_count() == 1;
                // Two nodes share the work of a long allreduce.
                if (call.collective == Collective::allreduce && !one_node &&
                    call.bytes >= 2 * MiB) {
                    assert_true(choose(call, {}).algorithm->name == "reduce_scatter_allgather");
                    continue;
                }
                assert_true(chain.tasks.size() <=
                            (call.collective == Collective::allreduce ? 2U : 3U));
                for (const ChainPeer& peer : chain.peers) {
                    assert_true(peer.sends.size() <= 1 && peer.waits.size() <= 1);
                    assert_true(peer.sends.empty() || peer.sends[0] == 0);
                }
            }
        }
    }
}

void alltoall_in_place_needs_no_scratch_and_few_active_tasks(void**) {
    Call call{.collective = Collective::alltoall,
              .rank = 5,
              .size = 200,
              .bytes = 16 * MiB,
              .in_place = true};
    const Chain chain = build_chain(call, *choose(call, {}).algorithm);
    assert_int_equal(chain.scratch_bytes, 0);
    const auto starts_at_once = [&chain](const Task& task) {
        const auto edges = chain.dependencies_of(task);
        return std::none_of(edges.begin(), edges.end(),
                            [](Dependency d) { return d.edge == Edge::whole; });
    };
    assert_in_range(std::count_if(chain.tasks.begin(), chain.tasks.end(), starts_at_once), 2, 16);
}

void contradictory_calls_are_refused(void**) {
    const auto refusal = [](const Call& call) {
        return error_of([&] { build_chain(call, algorithms_of(call.collective).front()); });
    };
    ASSERT_CONTAINS(refusal({.rank = 2, .size = 2}), "the rank is not");
    ASSERT_CONTAINS(refusal({.collective = Collective::bcast, .size = 2, .root = -1}),
                    "the root is not");
    ASSERT_CONTAINS(refusal({.collective = Collective::allreduce, .bytes = 6, .element_bytes = 4}),
                    "whole number of elements");
    ASSERT_CONTAINS(refusal({.collective = Collective::alltoallv, .size = 3}), "incomplete");
    ASSERT_CONTAINS(refusal({.collective = Collective::neighbor_allgather, .destinations = {1}}),
                    "a neighbour is not");
    ASSERT_CONTAINS(
        refusal({.collective = Collective::gatherv, .bytes = 8, .receive_blocks = {{0, 4}}}),
        "sends itself 8 bytes but expects 4");
    ASSERT_CONTAINS(error_of([] {
                        build_chain({.collective = Collective::allreduce, .commutative = false},
                                    find_algorithm(Collective::allreduce, "ring"));
                    }),
                    "ring cannot serve");
}

}  // namespace

int run_algorithm_tests() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(every_algorithm_is_right_at_1_to_64_ranks),
        cmocka_unit_test(every_algorithm_is_right_at_larger_sizes),
        cmocka_unit_test(all_ranks_choose_alike),
        cmocka_unit_test(two_ranks_need_one_message_each_way_and_no_scratch),
        cmocka_unit_test(alltoall_in_place_needs_no_scratch_and_few_active_tasks),
        cmocka_unit_test(contradictory_calls_are_refused),
    };
    return cmocka_run_group_tests_name("algorithms", tests, nullptr, nullptr);
}

}  // namespace qpchain::testing

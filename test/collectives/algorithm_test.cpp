// Every algorithm goes through the checker. QPCHAIN_CHECK_DEPTH=N repeats each case with N times
// as many seeds, and from 10 on also takes the quadratic algorithms to 1,024 ranks.
#include <algorithm>

#include "collectives/algorithms.hpp"
#include "collectives/inspect/contract.hpp"
#include "collectives/topology.hpp"
#include "support/bytes.hpp"
#include "test/collectives/random_calls.hpp"
#include "test/sanitized.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::testing {
namespace {

using unit::check_depth;
using unit::expect_between;
using unit::expect_text;
using unit::refusal_of;
using unit::within;

template <class Visit>
void for_each_algorithm(Visit visit) {
    for (std::size_t i = 0; i < collective_count; ++i) {
        const auto algorithms = algorithms_of(static_cast<Collective>(i));
        EXPECT(!algorithms.empty());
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
        within(cat(name_of(algorithm.collective), " ", algorithm.name, " at ", size,
                   " ranks, seed ", seed),
               [&] { check_chains(chains_for(calls, algorithm), contract_of(calls)); });
    }
}

TEST_CASE(every_algorithm_is_right_at_1_to_64_ranks) {
    for_each_algorithm([](const Algorithm& algorithm) {
        for (Rank size = 1; size <= (is_sanitized ? 9 : 64); ++size)
            check_seeded(algorithm, size, check_depth() * (size <= 8 ? 40 : size <= 18 ? 6 : 1));
    });
}

TEST_CASE(every_algorithm_is_right_at_larger_sizes) {
    for_each_algorithm([](const Algorithm& algorithm) {
        // These move a block between every two ranks.
        const bool quadratic =
            algorithm.name == "ring" || (algorithm.collective >= Collective::allgather &&
                                         algorithm.collective <= Collective::alltoallw);
        if (is_sanitized) return check_seeded(algorithm, 37, check_depth());
        check_seeded(algorithm, 129, check_depth());
        if (!quadratic) {
            for (const Rank size : {341, 1000, 1024}) check_seeded(algorithm, size, check_depth());
        } else if (check_depth() >= 10) {
            check_seeded(algorithm, 1024, 1);
        }
    });
}

TEST_CASE(all_ranks_choose_alike) {
    for (std::size_t i = 0; i < collective_count; ++i) {
        for (std::uint64_t seed = 0; seed < 60; ++seed) {
            const auto calls = random_calls(static_cast<Collective>(i),
                                            static_cast<Rank>(1 + seed * 7 % 40), seed);
            const Algorithm* first = choose(calls[0], {}).algorithm;
            for (const Call& call : calls) {
                EXPECT(choose(call, {}).algorithm == first);
                EXPECT(can_serve(*first, call));
            }
        }
    }
}

TEST_CASE(two_ranks_need_one_message_each_way_and_no_scratch) {
    for (std::size_t i = 0; i <= static_cast<std::size_t>(Collective::exscan); ++i) {
        for (std::uint64_t seed = 0; seed < 50; ++seed) {
            for (const Call& call : random_calls(static_cast<Collective>(i), 2, seed)) {
                const Chain chain = build_chain(call, *choose(call, {}).algorithm);
                // In place, the result may overlap the input without being it.
                if (call.collective == Collective::reduce_scatter && call.in_place) continue;
                EXPECT_EQUAL(chain.scratch_bytes, 0);
                const bool one_node = !call.topology || call.topology->node_count() == 1;
                // Two nodes share the work of a long allreduce.
                if (call.collective == Collective::allreduce && !one_node &&
                    call.bytes >= 2 * MiB) {
                    EXPECT(choose(call, {}).algorithm->name == "reduce_scatter_allgather");
                    continue;
                }
                EXPECT(chain.tasks.size() <= (call.collective == Collective::allreduce ? 2U : 3U));
                for (const ChainPeer& peer : chain.peers) {
                    EXPECT(peer.sends.size() <= 1 && peer.waits.size() <= 1);
                    EXPECT(peer.sends.empty() || peer.sends[0] == 0);
                }
            }
        }
    }
}

TEST_CASE(pairwise_alltoall_in_place_needs_no_scratch_and_few_active_tasks) {
    Call call{.collective = Collective::alltoall,
              .rank = 5,
              .size = 200,
              .bytes = 16 * MiB,
              .in_place = true};
    // On the board it takes one block.
    EXPECT_EQUAL(build_chain(call, *choose(call, {}).algorithm).scratch_bytes, call.bytes);
    const Chain chain = build_chain(call, find_algorithm(call.collective, "pairwise"));
    EXPECT_EQUAL(chain.scratch_bytes, 0);
    const auto starts_at_once = [&chain](const Task& task) {
        const auto edges = chain.dependencies_of(task);
        return std::none_of(edges.begin(), edges.end(),
                            [](Dependency d) { return d.edge == Edge::whole; });
    };
    expect_between(std::count_if(chain.tasks.begin(), chain.tasks.end(), starts_at_once), 2, 16);
}

// The same call with each block that is not empty at another length.
Call with_other_counts(Call call, std::uint64_t seed) {
    for (std::vector<Block>* list : {&call.send_blocks, &call.receive_blocks}) {
        const std::uint64_t factor = 2 + seed % 3;
        for (Block& block : *list) block = {block.offset * factor, block.bytes * factor};
        if (list == &call.send_blocks) call.bytes *= factor;
    }
    return call;
}

TEST_CASE(a_chain_that_is_given_new_counts_equals_a_new_one) {
    std::size_t refitted = 0;
    for_each_algorithm([&](const Algorithm& algorithm) {
        for (std::uint64_t seed = 0; seed < 40 * check_depth(); ++seed) {
            for (const Call& call : random_calls(algorithm.collective, 2 + seed % 9, seed)) {
                const Call other = with_other_counts(call, seed);
                if (!differ_only_in_counts(call, other)) continue;
                const auto chain = refit_chain(build_chain(call, algorithm), other, algorithm);
                if (!chain) continue;
                const Chain fresh = build_chain(other, algorithm);
                EXPECT(chain->tasks == fresh.tasks && chain->dependencies == fresh.dependencies &&
                           chain->parcels == fresh.parcels &&
                           chain->scratch_bytes == fresh.scratch_bytes,
                       name_of(algorithm.collective), ' ', algorithm.name, ", seed ", seed);
                ++refitted;
            }
        }
    });
    EXPECT(refitted > 2000);
}

TEST_CASE(contradictory_calls_are_refused) {
    const auto refusal = [](const Call& call) {
        return refusal_of([&] { build_chain(call, algorithms_of(call.collective).front()); });
    };
    expect_text(refusal({.rank = 2, .size = 2}), "the rank is not");
    expect_text(refusal({.collective = Collective::bcast, .size = 2, .root = -1}),
                "the root is not");
    expect_text(refusal({.collective = Collective::allreduce, .bytes = 6, .element_bytes = 4}),
                "whole number of elements");
    expect_text(refusal({.collective = Collective::alltoallv, .size = 3}), "incomplete");
    expect_text(refusal({.collective = Collective::neighbor_allgather, .destinations = {1}}),
                "a neighbour is not");
    expect_text(
        refusal({.collective = Collective::gatherv, .bytes = 8, .receive_blocks = {{0, 4}}}),
        "sends itself 8 bytes but expects 4");
    expect_text(refusal_of([] {
                    build_chain({.collective = Collective::allreduce, .commutative = false},
                                find_algorithm(Collective::allreduce, "ring"));
                }),
                "ring cannot serve");
}

}  // namespace

}  // namespace qpchain::testing

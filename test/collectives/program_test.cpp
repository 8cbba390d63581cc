// The compiled form of chains: what the checker proves of it, and that it finds each kind of fault.
#include <algorithm>
#include <cmath>
#include <deque>

#include "collectives/inspect/contract.hpp"
#include "collectives/inspect/nic_model.hpp"
#include "collectives/inspect/nic_report.hpp"
#include "collectives/topology.hpp"
#include "test/collectives/random_calls.hpp"
#include "test/sanitized.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::testing {
namespace {

// One call of all ranks. It has no programs if any rank has none.
struct CompiledCall {
    CompiledCall(const std::vector<Call>& calls, Form form, Mechanism mechanism,
                 const Algorithm* algorithm = nullptr)
        : contract(contract_of(calls)) {
        AlgorithmRules rules;
        if (algorithm != nullptr) rules[algorithm->collective] = {{algorithm}};
        for (const Call& call : calls) {
            NicChoice choice = compile_for_nic(call, form, rules, mechanism);
            if (!choice.program) {
                programs.clear();
                refusal = choice.reason;
                return;
            }
            programs.push_back(std::move(*choice.program));
        }
    }

    void check(std::uint32_t repeats, std::uint32_t window) const {
        check_programs(std::vector<WorkGraph::Programs>(repeats, programs),
                       std::vector<const Contract*>(repeats, &contract), window);
    }

    Contract contract;
    std::vector<WorkProgram> programs;
    std::string refusal;
};

std::vector<Call> calls_in(const Scenario& scenario) {
    std::vector<Call> calls;
    calls.reserve(static_cast<std::size_t>(scenario.ranks));
    const auto topology = topology_of(scenario);
    for (Rank rank = 0; rank < scenario.ranks; ++rank)
        calls.push_back(call_of(scenario, topology, rank));
    return calls;
}

CompiledCall compiled(Collective collective, Rank ranks, std::uint64_t bytes, Mechanism mechanism,
                      std::string_view algorithm = {}) {
    return {calls_in({.collective = collective, .ranks = ranks, .bytes = bytes}), Form::persistent,
            mechanism, algorithm.empty() ? nullptr : &find_algorithm(collective, algorithm)};
}

const CallSizes short_blocks{{1, 4, 12}, 300, true};

TEST_CASE(every_default_program_is_right_at_2_to_64_ranks) {
    for (std::size_t index = 0; index < collective_count; ++index) {
        const auto collective = static_cast<Collective>(index);
        for (const Rank size : {2, 3, 4, 5, 7, 8, 9, 13, 16, 27, 64}) {
            if (!has_offload(collective, size, Form::persistent) || (is_sanitized && size > 9))
                continue;
            const bool reduces =
                collective == Collective::reduce || collective == Collective::allreduce;
            for (std::uint64_t seed = 0; seed < unit::check_depth() * (size <= 9 ? 4 : 1); ++seed) {
                const auto calls = random_calls(collective, size, mix(seed, index),
                                                reduces ? short_blocks : CallSizes{});
                for (const Mechanism mechanism : mechanisms) {
                    unit::within(cat(name_of(collective), " by ", name_of(mechanism), " at ", size,
                                     " ranks, seed ", seed),
                                 [&] {
                                     const CompiledCall call(calls, Form::persistent, mechanism);
                                     EXPECT_EQUAL(call.refusal, "");
                                     call.check(2, 1);
                                 });
                }
            }
        }
    }
}

TEST_CASE(any_algorithm_is_refused_or_right) {
    std::size_t accepted = 0;
    std::size_t refused = 0;
    for (std::size_t index = 0; index < collective_count; ++index) {
        for (const Algorithm& algorithm : algorithms_of(static_cast<Collective>(index))) {
            for (const Rank size : {2, 6, 11}) {
                const auto calls = random_calls(algorithm.collective, size, index, short_blocks);
                for (const Mechanism mechanism : mechanisms) {
                    const CompiledCall call(calls, Form::persistent, mechanism, &algorithm);
                    ++(call.programs.empty() ? refused : accepted);
                    if (call.programs.empty()) continue;
                    unit::within(cat(name_of(algorithm.collective), " ", algorithm.name, " by ",
                                     name_of(mechanism), " at ", size),
                                 [&] { call.check(2, 1); });
                }
            }
        }
    }
    EXPECT(accepted > 200 && refused > 100);
}

TEST_CASE(nonblocking_calls_with_changing_roots_share_their_queues) {
    for (std::size_t index = 0; index < collective_count; ++index) {
        const auto collective = static_cast<Collective>(index);
        for (const Rank size : {2, 5, 12}) {
            if (!has_offload(collective, size, Form::nonblocking)) continue;
            for (const Mechanism mechanism : mechanisms) {
                std::deque<CompiledCall> calls;
                std::vector<WorkGraph::Programs> programs;
                std::vector<const Contract*> contracts;
                for (std::uint64_t seed = 0; seed < 2 * WorkProgram::counter_sets + 1; ++seed) {
                    const CompiledCall& call =
                        calls.emplace_back(random_calls(collective, size, seed, short_blocks),
                                           Form::nonblocking, mechanism);
                    EXPECT_EQUAL(call.refusal, "");
                    programs.emplace_back(call.programs);
                    contracts.push_back(&call.contract);
                }
                unit::within(cat(name_of(collective), " by ", name_of(mechanism), " at ", size),
                             [&] { check_programs(programs, contracts, WorkProgram::window); });
            }
        }
    }
}

TEST_CASE(deep_programs_serve_more_ranks_than_one_round) {
    for (const Collective collective :
         {Collective::barrier, Collective::bcast, Collective::allreduce, Collective::allgather,
          Collective::gather, Collective::scatter}) {
        const std::uint64_t bytes = collective == Collective::barrier ? 0 : 64;
        const CompiledCall deep = compiled(collective, 100, bytes, Mechanism::wait_on_data);
        EXPECT_EQUAL(deep.refusal, "");
        deep.check(1, 1);
        unit::expect_text(compiled(collective, 100, bytes, Mechanism::gate).refusal,
                          "at most 64 ranks");
    }
}

TEST_CASE(three_ranks_that_signal_one_share_a_counter) {
    const CompiledCall call = compiled(Collective::barrier, 64, 0, Mechanism::wait_on_data);
    EXPECT((call.programs[5].counter_signals == std::vector<std::uint32_t>{3, 3, 3}));
}

TEST_CASE(a_chain_that_needs_a_cpu_is_refused_with_the_reason) {
    const auto refusal = [](Collective collective, Mechanism mechanism,
                            std::string_view algorithm) {
        return compiled(collective, 16, 64, mechanism, algorithm).refusal;
    };
    unit::expect_text(refusal(Collective::bcast, Mechanism::gate, "knomial"),
                      "more than one round");
    unit::expect_text(refusal(Collective::allreduce, Mechanism::wait_on_data, "recursive_doubling"),
                      "between two messages");
    unit::expect_text(refusal(Collective::scan, Mechanism::wait_on_data, {}), "cannot reduce");
    unit::expect_text(compiled(Collective::allreduce, 4, 4100, Mechanism::gate).refusal, "4 KiB");
}

// Applies `edit` to the entries of the first queue that has one of this kind, at `rank`.
template <class Edit>
std::string fault_after(CompiledCall call, Rank rank, WorkKind kind, const Edit& edit) {
    call.check(2, 1);
    for (WorkQueue& queue : call.programs[static_cast<std::size_t>(rank)].queues) {
        const auto entry = std::ranges::find(queue.entries, kind, &WorkEntry::kind);
        if (entry == queue.entries.end()) continue;
        edit(queue.entries, entry);
        break;
    }
    return unit::refusal_of([&] { call.check(2, 1); });
}

TEST_CASE(the_checker_finds_each_fault_in_a_program) {
    using enum WorkKind;
    using unit::expect_text;
    const auto drop = [](auto& entries, auto entry) { entries.erase(entry); };
    const auto unfence = [](auto&, auto entry) { entry->is_fenced = false; };
    const auto put_last = [](auto& entries, auto entry) {
        std::rotate(entry, entry + 1, entries.end());
    };
    const CompiledCall tree = compiled(Collective::bcast, 7, 1 * MiB, Mechanism::wait_on_data);
    const CompiledCall pairs = compiled(Collective::alltoall, 2, 64, Mechanism::wait_on_data);
    const CompiledCall gated = compiled(Collective::alltoall, 3, 64, Mechanism::gate);
    const CompiledCall rounds =
        compiled(Collective::barrier, 8, 0, Mechanism::wait_on_data, "dissemination");
    const auto forwarder = static_cast<Rank>(
        std::ranges::find_if(
            tree.programs, [](const WorkProgram& program) { return program.queues.size() == 3; }) -
        tree.programs.begin());

    expect_text(fault_after(tree, 0, await_ready, drop), "before its target is free");
    expect_text(fault_after(tree, 0, write, unfence), "has no fence");
    expect_text(fault_after(tree, 0, write, [](auto&, auto entry) { entry->offset = 8; }),
                "piece before it");
    expect_text(fault_after(tree, forwarder, write,
                            [](auto&, auto entry) {
                                (entry - 1)->kind = tell_ready;
                                entry->is_fenced = false;
                                (entry - 1)->is_fenced = true;
                            }),
                "too soon");
    expect_text(fault_after(pairs, 0, await_pieces, drop), "may miss a write");
    expect_text(fault_after(pairs, 0, tell_pieces, drop), "nobody raises");
    expect_text(fault_after(pairs, 0, tell_ready, put_last), "deadlock");
    expect_text(fault_after(gated, 0, write_notice, unfence), "has no fence");
    expect_text(fault_after(gated, 0, send, drop), "never uses");
    expect_text(fault_after(gated, 0, write_notice, [](auto&, auto entry) { --entry->bytes; }),
                "does not write all");
    // Round k needs the flags of all earlier rounds, and not only of the last.
    CompiledCall hasty = rounds;
    for (WorkProgram& program : hasty.programs) {
        for (WorkQueue& queue : program.queues) {
            if (queue.entries.size() > 2 && queue.entries[1].kind == await_count)
                queue.entries.erase(queue.entries.begin());
        }
    }
    expect_text(unit::refusal_of([&] { hasty.check(1, 1); }), "may finish before");
    // With more calls posted at once, a peer could add to a counter that is still awaited.
    rounds.check(2 * WorkProgram::counter_sets, WorkProgram::window);
    expect_text(unit::refusal_of(
                    [&] { rounds.check(2 * WorkProgram::counter_sets, WorkProgram::window + 1); }),
                "still awaited");
}

TEST_CASE(the_model_times_one_message_by_its_formula) {
    Machine machine;
    machine.network = {.latency = 1000, .overhead = 0, .bandwidth = 1000, .fragment = 1};
    machine.network_gap = machine.nic_post = 0;
    machine.nic_wake = 300;
    const Scenario scenario{.collective = Collective::bcast, .ranks = 2, .bytes = 5000, .nodes = 2};
    const auto time_by = [&](Mechanism mechanism) {
        const CompiledCall call(calls_in(scenario), Form::persistent, mechanism);
        return std::llround(simulate_programs(call.programs, machine, *topology_of(scenario)));
    };
    // The read there and back, then the data there and its acknowledgement back.
    EXPECT_EQUAL(time_by(Mechanism::gate), 2000 + 5000 + 2000);
    // The ready flag and the wake-up, then the same.
    EXPECT_EQUAL(time_by(Mechanism::wait_on_data), 1000 + 300 + 5000 + 2000);
}

}  // namespace
}  // namespace qpchain::testing

// The checker must refuse broken chains, each for the right reason.
#include "chain/builder/chain_builder.hpp"
#include "collectives/algorithms.hpp"
#include "collectives/inspect/contract.hpp"
#include "collectives/inspect/scenario.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::testing {
namespace {

using unit::expect_text;
using unit::refusal_of;

std::string verdict_of(const std::function<void()>& check) {
    try {
        check();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

constexpr Region sent{Buffer::send, 0, 48};
constexpr Region received{Buffer::receive, 0, 48};

// All ranks' calls and chains, open to tampering.
struct Job {
    template <class Program>
    Job(Call call, Program program) {
        for (call.rank = 0; call.rank < call.size; ++call.rank) {
            ChainBuilder builder(call.rank);
            program(builder, call);
            calls.push_back(call);
            chains.push_back(std::move(builder).finish());
        }
    }
    Job(const Call& call, const char* algorithm)
        : Job(call, find_algorithm(call.collective, algorithm).build) {}

    std::string verdict() const {
        return verdict_of([this] { check_chains(chains, contract_of(calls)); });
    }
    std::string deadlock() const {
        return verdict_of([this] { check::freedom_from_deadlock(chains); });
    }
    void change_edges(Edge from, Edge to) {
        for (Chain& chain : chains) {
            for (auto* edges : {&chain.dependencies, &chain.successors}) {
                for (Dependency& edge : *edges) edge.edge = edge.edge == from ? to : edge.edge;
            }
        }
    }

    std::vector<Call> calls;
    std::vector<Chain> chains;
};

Call allreduce_of(Rank size) {
    return {.collective = Collective::allreduce, .size = size, .bytes = 48, .element_bytes = 4};
}

TEST_CASE(broken_structure_is_refused) {
    const auto verdict_after = [](auto tamper) {
        Job job(allreduce_of(4), "recursive_doubling");
        tamper(job.chains[1]);
        return job.verdict();
    };
    expect_text(verdict_after([](Chain&) {}), "no error");
    expect_text(verdict_after([](Chain& c) { c = {}; }), "rank 1 has no wait for it");
    expect_text(verdict_after([](Chain& c) { c.tasks[0].bytes = 44; }),
                "has 48 bytes, but rank 1 has 44");
    expect_text(verdict_after([](Chain& c) { c.tasks[0].bytes = 0; }), "are not");
    expect_text(verdict_after([](Chain& c) { c.tasks[0].step = 1; }), "wrong step");
    expect_text(verdict_after([](Chain& c) { c.tasks[0].peer = 9; }), "no such peer");
    expect_text(verdict_after([](Chain& c) { c.peers[0].rank = 1; }), "other ranks");
    expect_text(verdict_after([](Chain& c) { c.dependencies[0].task = 3; }), "points forwards");
    expect_text(verdict_after([](Chain& c) { c.successors[0].edge = Edge::whole; }), "disagree");
    expect_text(verdict_after([](Chain& c) { c.tasks[1].bytes = 46; }), "part of an element");
    expect_text(verdict_after([](Chain& c) { c.tasks[2].bytes = 44; }), "different lengths");
    expect_text(verdict_after([](Chain& c) { c.tasks[3].source.offset = 4; }),
                "overlaps its source");
    expect_text(verdict_after([](Chain& c) { c.tasks[1].target.buffer = Buffer::send; }),
                "writes the send buffer");
    expect_text(verdict_after([](Chain& c) { c.tasks[1].target.buffer = Buffer::scratch; }),
                "end of scratch");
    expect_text(verdict_after([](Chain& c) { c.tasks[0].share = c.tasks[2].share = 1; }),
                "other bytes");
}

TEST_CASE(a_swap_in_place_needs_its_exchange_edge) {
    Call call = allreduce_of(2);
    call.in_place = true;
    expect_text(Job(call, "recursive_doubling").verdict(), "no error");
    for (const Edge edge : {Edge::fragment, Edge::whole}) {
        Job job(call, "recursive_doubling");
        job.change_edges(Edge::exchange, edge);
        expect_text(job.verdict(), "deadlock");
    }
}

// Past an exchange edge, rank 1's send gets one fragment ahead of rank 0's and no more. If rank 0
// holds its send back until rank 1's is done, only a message of one fragment gets through.
TEST_CASE(a_deadlock_that_needs_several_fragments_is_found) {
    const auto swap = [](bool hold_back) {
        return Job({.size = 3}, [hold_back](ChainBuilder& chain, const Call& call) {
            if (call.rank == 0) {
                const TaskId relayed = chain.await_signal(2);
                chain.send(1, received, hold_back ? relayed : no_task);
                chain.wait_swapping(1, received);
            } else if (call.rank == 1) {
                Throttle in_turn(1);
                chain.send(0, sent, in_turn);
                chain.signal(2, in_turn);
                chain.wait(0, received);
            } else {
                chain.signal(0, chain.await_signal(1));
            }
        });
    };
    expect_text(swap(false).deadlock(), "no error");
    expect_text(swap(true).deadlock(), "deadlock");
}

TEST_CASE(shared_sends_keep_in_step) {
    const auto broadcast = [](bool shared) {
        return Job({.size = 3}, [shared](ChainBuilder& chain, const Call& call) {
            if (call.rank == 0) {
                if (shared) return chain.multicast(std::vector<Rank>{1, 2}, sent);
                chain.send(1, sent);
                chain.send(2, sent);
            } else if (call.rank == 1) {
                Throttle in_turn(1);
                chain.wait(0, received, in_turn);
                chain.signal(2, in_turn);
            } else {
                chain.wait(0, received, chain.await_signal(1));
            }
        });
    };
    expect_text(broadcast(false).deadlock(), "no error");
    expect_text(broadcast(true).deadlock(), "deadlock");
}

TEST_CASE(a_post_that_overtakes_another_is_found) {
    const auto read_in_order = [](std::uint32_t first, std::uint32_t second) {
        return Job({.size = 3}, [=](ChainBuilder& chain, const Call& call) {
            if (call.rank == 0) {
                chain.send(static_cast<Rank>(first), sent, Route{first});
                chain.send(static_cast<Rank>(second), sent, Route{second});
            } else if (call.rank == 1) {
                chain.wait(0, received, Route{1});
                chain.send(2, received);
            } else {
                chain.wait(1, received);
                chain.wait(0, received, Route{2});
            }
        });
    };
    expect_text(read_in_order(1, 2).deadlock(), "no error");
    expect_text(read_in_order(2, 1).deadlock(), "deadlock");
}

TEST_CASE(wrong_labels_and_parcels_are_refused) {
    Job tree(allreduce_of(4), "node_tree");
    expect_text(tree.verdict(), "no error");
    tree.chains[1].tasks[0].label += 7;
    expect_text(tree.verdict(), "by another route");

    const Scenario scenario{
        .collective = Collective::alltoallv, .ranks = 4, .bytes = 8, .nodes = 2};
    Job relay({.size = 4}, [](ChainBuilder&, const Call&) {});
    for (std::size_t rank = 0; rank < 4; ++rank) {
        relay.calls[rank] = call_of(scenario, topology_of(scenario), static_cast<Rank>(rank));
        relay.chains[rank] =
            build_chain(relay.calls[rank], find_algorithm(scenario.collective, "node_relay"));
    }
    expect_text(relay.verdict(), "no error");
    relay.chains[0].parcels.front().bytes = 4;
    expect_text(relay.verdict(), "the parcel from rank 0");
}

TEST_CASE(list_order_must_complete_too) {
    const Job job(allreduce_of(2), [](ChainBuilder& chain, const Call& call) {
        chain.wait(1 - call.rank, {received, sent, call.rank == 1});
        chain.send(1 - call.rank, sent);
    });
    expect_text(job.verdict(), "never completes in list order");
}

TEST_CASE(races_are_found) {
    Job job(allreduce_of(4), "recursive_doubling");
    job.chains[2].tasks[2].dependency_count = 0;
    expect_text(refusal_of([&] { check::freedom_from_races(job.chains[2], 2); }),
                "rank 2 task 2: races with task 1");

    // Staying behind a writer byte for byte is not enough when reading further on.
    Job shifted({.size = 1}, [](ChainBuilder& chain, const Call&) {
        chain.wait(1, received);
        chain.send(1, {Buffer::receive, 4, 48});
    });
    shifted.change_edges(Edge::whole, Edge::fragment);
    expect_text(refusal_of([&] { check::freedom_from_races(shifted.chains[0], 0); }), "races");
}

TEST_CASE(wrong_values_are_found) {
    const auto verdict_with = [](const Incoming& incoming, Region outgoing = sent) {
        return Job(allreduce_of(2),
                   [&](ChainBuilder& chain, const Call& call) {
                       chain.send(1 - call.rank, outgoing);
                       chain.wait(1 - call.rank, incoming);
                   })
            .verdict();
    };
    expect_text(verdict_with(received), "holds 1, not each of the ranks 0 to 1 once");
    expect_text(verdict_with({received, sent, false}), "bits may differ");
    expect_text(verdict_with({received, received, false}),
                "task 1: nothing has been put at offset 0");
    expect_text(verdict_with({{Buffer::receive, 4, 48}, sent, false}),
                "writes outside the outputs");
    const Region front = sent.part(0, 44);
    expect_text(verdict_with({received.part(0, 44), front, false}, front),
                "nothing has been put at offset 44");
    expect_text(verdict_with({received.part(0, 44), sent.part(4, 44), false}, front),
                "different elements");

    Job gather({.collective = Collective::gather, .size = 3, .bytes = 8}, "linear");
    std::swap(gather.chains[0].tasks[1].target, gather.chains[0].tasks[2].target);
    expect_text(gather.verdict(), "output at offset 8: holds 2");
    Job scatter({.collective = Collective::scatter, .size = 3, .bytes = 8}, "linear");
    scatter.chains[0].tasks[0].source.offset = 0;
    expect_text(scatter.verdict(), "wrong part of the input");
}

TEST_CASE(an_operand_counted_twice_is_found) {
    // Four operands between 0 and 3, as there should be, but 1 stands in for 2.
    const Job job({.collective = Collective::reduce, .size = 4, .bytes = 48},
                  [](ChainBuilder& chain, const Call& call) {
                      Region partial = sent;
                      for (const Rank sender : {1, 1, 3}) {
                          if (call.rank == sender) chain.send(0, sent);
                          if (call.rank == 0) chain.wait(sender, {received, partial, false});
                          partial = received;
                      }
                  });
    expect_text(job.verdict(), "holds (((0 1) 1) 3), not each");
}

TEST_CASE(order_and_tree_are_judged) {
    Call call = allreduce_of(6);
    call.commutative = false;
    expect_text(Job(call, "ring").verdict(), "not in rank order");
    expect_text(Job(call, "hierarchical").verdict(), "no error");
    call.reproducible = true;
    expect_text(Job(call, "hierarchical").verdict(), "not the required tree");

    // The example in docs/algorithms.md: (((0 1) (2 3)) (4 5)).
    const Contract contract = contract_of(Job(call, "recursive_doubling").calls);
    EXPECT_EQUAL(contract.split(0, 5), 4);
    EXPECT_EQUAL(contract.split(0, 3), 2);
    EXPECT_EQUAL(contract.split(2, 3), 3);
    EXPECT_EQUAL(contract.split(4, 5), 5);
}

TEST_CASE(a_barrier_that_leaks_is_found) {
    const Job job({.size = 4}, [](ChainBuilder& chain, const Call& call) {
        for (const Rank distance : {1, 2}) {
            chain.signal(call.rank ^ distance);  // without waiting for the round before
            chain.await_signal(call.rank ^ distance);
        }
    });
    expect_text(job.verdict(), "rank 0 may finish before rank 3 has started");
}

}  // namespace

}  // namespace qpchain::testing

#include "chain/builder/chain_builder.hpp"
#include "chain/check/checker.hpp"
#include "collectives/topology.hpp"
#include "support/bytes.hpp"
#include "support/text.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::testing {
namespace {

using unit::expect_text;
using unit::refusal_of;

// Each task's edges, as "w0 f1 x2", with "|" between tasks.
std::string edges_of(const Chain& chain) {
    std::vector<std::string> tasks;
    for (const Task& task : chain.tasks) {
        std::vector<std::string> edges;
        for (const Dependency& dependency : chain.dependencies_of(task)) {
            edges.push_back(cat("wfx"[static_cast<int>(dependency.edge)], dependency.task));
        }
        tasks.push_back(join(edges, " "));
    }
    return join(tasks, "|");
}

TEST_CASE(equal_ranges_stream_and_others_wait) {
    const Region data{Buffer::receive, 0, 100};
    ChainBuilder builder(0);
    builder.wait(1, data);
    builder.send(2, data);
    builder.send(3, data.part(0, 50));
    builder.wait(4, Region{Buffer::receive, 100, 8});
    builder.wait(2, data);
    builder.exchange(5, data, {data, data, false});
    EXPECT_EQUAL(edges_of(std::move(builder).finish()), "|f0|w0||f1 w2|f4|f4 x5");
}

TEST_CASE(empty_transfers_vanish_and_self_sends_become_copies) {
    ChainBuilder builder(1);
    builder.send(0, {Buffer::send, 7, 0});
    builder.wait(0, Region{Buffer::receive, 7, 0});
    builder.send(1, {Buffer::send, 4, 8});
    builder.wait(1, Region{Buffer::receive, 16, 8});
    const Chain chain = std::move(builder).finish();
    EXPECT(chain.peers.empty());
    EXPECT_EQUAL(chain.tasks.size(), 1);
    EXPECT(chain.tasks[0].kind == TaskKind::copy);
    EXPECT_EQUAL(chain.tasks[0].source.offset, 4);
    EXPECT_EQUAL(chain.tasks[0].target.offset, 16);

    ChainBuilder lonely(1);
    expect_text(refusal_of([&] { lonely.wait(1, Region{}); }), "expects more blocks from itself");
    lonely.send(1, {});
    expect_text(refusal_of([&] { std::move(lonely).finish(); }), "sends itself more blocks");
}

TEST_CASE(a_throttle_skips_dropped_tasks) {
    ChainBuilder builder(0);
    Throttle throttle(2);
    for (const std::uint64_t bytes : {1, 1, 0, 1, 1})
        builder.send(1, {Buffer::send, 0, bytes}, throttle);
    EXPECT_EQUAL(edges_of(std::move(builder).finish()), "||w0|w1");
}

TEST_CASE(only_different_readers_share) {
    ChainBuilder builder(0);
    builder.multicast(std::vector<Rank>{1}, {Buffer::send, 0, 8});
    builder.multicast(std::vector<Rank>{1, 2, 1}, {Buffer::send, 0, 8});
    std::string shares;
    for (const Task& task : std::move(builder).finish().tasks) shares += cat(task.share);
    EXPECT_EQUAL(shares, "0110");
}

TEST_CASE(random_programs_have_no_races) {
    std::uint64_t state = 1;
    const auto below = [&state](std::uint64_t bound) { return (state = mix(state, 0)) % bound; };
    for (int program = 0; program < 300; ++program) {
        ChainBuilder builder(0);
        const Region scratch = builder.scratch(16);
        for (int i = 0; i < 30; ++i) {
            const std::uint64_t bytes = 2 << below(3);
            const Region a{Buffer::receive, 2 * below(4), bytes};
            const Region b = scratch.part(2 * below(4), bytes);
            switch (below(6)) {
                case 0: builder.send(1, a); break;
                case 1: builder.wait(1, b); break;
                case 2: builder.wait(2, {a, b, true}); break;
                case 3: builder.copy(b, a); break;
                case 4: builder.reduce(a, a, b); break;
                default: builder.exchange(2, b, b);
            }
        }
        const Chain chain = std::move(builder).finish();
        check::freedom_from_races(chain, 0);
    }
}

TEST_CASE(a_topology_numbers_arbitrary_labels) {
    const Topology dealt({9, 4, 9, 4, 9}, {7, 7, 3, 7, 7});
    EXPECT_EQUAL(dealt.node_count(), 2);
    EXPECT_EQUAL(dealt.smallest_node(), 2);
    EXPECT_EQUAL(dealt.ranks_before(1), 3);
    EXPECT(!dealt.nodes_in_rank_order());
    EXPECT((dealt.node(0).domains == std::vector<std::vector<Rank>>{{0, 4}, {2}}));
    EXPECT(!dealt.node(0).domains_in_rank_order);
    EXPECT(dealt.node(1).domains_in_rank_order);
    EXPECT_EQUAL(dealt.seat(4).index_in_node, 2);
    EXPECT(Topology({5, 5, 1}, {0, 0, 0}).nodes_in_rank_order());
    expect_text(refusal_of([] { return Topology({1, 2}, {0}); }), "2 nodes and 1 domains");
}

}  // namespace

}  // namespace qpchain::testing

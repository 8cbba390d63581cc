// The judgements of `qpchain info` and the cluster test, on made-up facts whose verdict is known,
// and how the command and the component read a parameter's value.
#include <unistd.h>

#include <set>

#include "support/parameter.hpp"
#include "test/unit/harness/cases.hpp"
#include "tools/cluster_verdict.hpp"
#include "tools/diagnosis.hpp"

namespace qpchain::tools {
namespace {

using unit::expect_text;
using unit::refusal_of;

// What is said of a ring of nodes a, b, c and so on, if `spoil` is applied to each pair.
std::string verdict_on(std::size_t nodes, const std::function<void(NodePair&)>& spoil) {
    Words names;
    for (std::size_t node = 0; node < nodes; ++node) names.emplace_back(1, 'a' + node);
    std::vector<NodePair> pairs;
    for (const std::vector<NodePair>& round : ring_rounds(nodes)) {
        std::set<std::size_t> busy;
        for (NodePair pair : round) {
            EXPECT(busy.insert(pair.first).second && busy.insert(pair.second).second);
            pair.short_seconds = 2e-6;
            pair.long_seconds = 20e-6 + 1e-6 * static_cast<double>(pair.first % 3);
            spoil(pair);
            pairs.push_back(pair);
        }
    }
    EXPECT_EQUAL(pairs.size(), nodes > 2 ? nodes : nodes - 1);
    std::string verdict;
    for (const NodeFault& fault : faults_among(names, pairs))
        verdict += fault.text.substr(0, fault.text.find(':')) + ";";
    return verdict;
}

TEST_CASE(one_bad_node_is_named_wherever_it_is) {
    for (std::size_t nodes = 3; nodes <= 9; ++nodes) {
        EXPECT_EQUAL(verdict_on(nodes, [](NodePair&) {}), "");
        for (std::size_t bad = 0; bad < nodes; ++bad) {
            const auto verdict = [&](auto NodePair::*field, auto value) {
                return verdict_on(nodes, [&](NodePair& pair) {
                    if (pair.first == bad || pair.second == bad) pair.*field = value;
                });
            };
            const std::string node = cat("node ", static_cast<char>('a' + bad), " is ");
            EXPECT_EQUAL(verdict(&NodePair::long_seconds, 40e-6), node + "slow;");
            EXPECT_EQUAL(verdict(&NodePair::short_seconds, 9e-6), node + "slow;");
            EXPECT_EQUAL(verdict(&NodePair::failure, "unreachable"), node + "unreachable;");
        }
    }
}

TEST_CASE(no_node_is_blamed_for_its_neighbours) {
    const auto slow_from = [](std::set<std::size_t> firsts) {
        return verdict_on(
            8, [&](NodePair& pair) { pair.long_seconds *= firsts.contains(pair.first) ? 2 : 1; });
    };
    EXPECT_EQUAL(slow_from({2}), "the pair c and d is slow;");
    EXPECT_EQUAL(slow_from({1, 2, 3, 4}), "node e is slow;node c is slow;");
    EXPECT_EQUAL(verdict_on(4, [](NodePair& pair) { pair.failure = "unreachable"; }),
                 "every pair of nodes;");
}

TEST_CASE(only_ports_that_are_down_or_closed_are_problems) {
    const auto port = [](const char* device, int number, const char* state, const char* link) {
        VerbsPort made;
        made.device = device;
        made.number = static_cast<std::uint8_t>(number);
        made.state = state;
        made.link = link;
        return made;
    };
    const Words problems = diagnose_ports(
        {port("mlx5_0", 1, "active", "InfiniBand"), port("mlx5_1", 2, "initializing", "InfiniBand"),
         port("rxe0", 1, "down", "RoCE v2"), port("efa_0", 0, "", "")});
    EXPECT_EQUAL(problems.size(), 3);
    expect_text(problems[0], "mlx5_1:2 is initializing");
    expect_text(problems[0], "subnet manager");
    expect_text(problems[1], "ip link set");
    expect_text(problems[2], "efa_0 cannot be opened");
}

TEST_CASE(a_locked_memory_limit_matters_only_with_a_device) {
    EXPECT(diagnose_locked_memory(64 * KiB, false).empty());
    EXPECT(diagnose_locked_memory(std::nullopt, true).empty());
    expect_text(join(diagnose_locked_memory(64 * KiB, true)), "(ulimit -l) is 64 KiB");
}

TEST_CASE(shared_memory_must_hold_the_whole_node) {
    EXPECT(diagnose_shared_memory("/dev/shm", 64 * MiB, 64 * MiB, 16).empty());
    expect_text(join(diagnose_shared_memory("/dev/shm", 64 * MiB, 128 * MiB, 32)),
                "has 64 MiB free, but 32 ranks on this node may need 128 MiB");
}

TEST_CASE(a_selection_may_leave_qpchain_out_in_two_ways) {
    for (const char* good : {"", "^han,sm", "qpchain,basic"})
        EXPECT(diagnose_selection(good, "--mca").empty());
    for (const char* bad : {"^han,qpchain", "tuned,basic"})
        expect_text(join(diagnose_selection(bad, "--mca")), "leaves qpchain out");
}

TEST_CASE(quotes_and_comments_are_no_part_of_a_value) {
    std::string value;
    const Parameter parameter = text_parameter("any", value, "");
    for (const char* text : {"a,b", " a,b\r", "\"a,b\"", "' a,b '\r", "a,b # it's \"c\"",
                             "a,b\t// c", "a,b /* c */", "\"a,b\" # \"c\"", "'a,b'#c"})
        EXPECT_EQUAL(parameter.parse(text), "a,b");
    for (const char* text : {"/run#1//x", "it's"}) EXPECT_EQUAL(parameter.parse(text), text);
    EXPECT_EQUAL(parameter.parse("\"/run #1\""), "/run #1");
    EXPECT_EQUAL(parameter.parse("# none"), "");

    const auto refusal_of = [&](const char* text) -> std::string {
        try {
            return parameter.parse(text);
        } catch (const Error& error) {
            return error.what();
        }
    };
    expect_text(refusal_of("\"a,b"), "closing quote is missing");
    expect_text(refusal_of("'a','b'"), "may follow the closing quote");
    expect_text(refusal_of("a\rnext = b\r"), "CR alone");
}

TEST_CASE(a_path_that_exists_holds_no_comment) {
    std::string path = "run #XXXXXX";
    EXPECT(mkdtemp(path.data()) != nullptr);
    const bool is_kept = bare_value(path) == path;
    rmdir(path.c_str());
    EXPECT(is_kept);
    EXPECT(bare_value(path) == "run");
}

}  // namespace
}  // namespace qpchain::tools

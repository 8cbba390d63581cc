// The judgements of `qpchain tune` and `qpchain info`, on made-up facts whose verdict is known, and
// how the command and the component read a parameter's value.
#include <unistd.h>

#include "support/parameter.hpp"
#include "test/unit/harness/cases.hpp"
#include "tools/diagnosis.hpp"
#include "tools/tuning.hpp"

namespace qpchain::tools {
namespace {

using unit::expect_text;
using unit::refusal_of;

const Algorithm* allreduce(std::string_view name) {
    return &find_algorithm(Collective::allreduce, name);
}

Scores won_by(std::string_view name) {
    return {{nullptr, {1, 2, 4}},
            {allreduce("hierarchical"), {1.1, 2.2, 4.4}},
            {allreduce(name), {2, 4, 8}}};
}

void expect_rules(const ScoresByRanks& scores, const char* expected) {
    const std::vector<Rule> rules = rules_from(scores);
    const std::string text = format_rules(rules);
    EXPECT_EQUAL(text, expected);
    if (!rules.empty()) EXPECT(parse_rules(Collective::allreduce, text) == rules);
}

TEST_CASE(sizes_meet_at_their_geometric_mean) {
    expect_rules({{4,
                   {{8, won_by("recursive_doubling")},
                    {512, won_by("recursive_doubling")},
                    {2048, won_by("ring")}}}},
                 "recursive_doubling:bytes=0-1023:ranks=4,ring:bytes=1k-:ranks=4");
}

TEST_CASE(rank_counts_reach_no_further_than_those_timed) {
    expect_rules({{4, {{8, won_by("recursive_doubling")}}}, {16, {{8, won_by("ring")}}}},
                 "recursive_doubling:ranks=4-7,ring:ranks=8-16");
    expect_rules({{2, {{8, won_by("recursive_doubling")}}}, {3, {{8, won_by("ring")}}}},
                 "recursive_doubling:ranks=2,ring:ranks=3");
}

TEST_CASE(noise_makes_no_rule) {
    const Scores slight{{nullptr, {1, 1, 1}}, {allreduce("ring"), {1.04, 1.04, 1.04}}};
    const Scores unsteady{{nullptr, {1, 1, 1}}, {allreduce("ring"), {3, 0.9, 3}}};
    expect_rules({{4, {{8, slight}, {32, unsteady}}}}, "auto");
    expect_rules({{4, {{8, won_by("ring")}, {32, slight}, {128, won_by("ring")}}}},
                 "ring:bytes=0-15:ranks=4,ring:bytes=64-:ranks=4");
}

TEST_CASE(the_file_starts_with_its_version) {
    const std::string text =
        parameter_file_from({{Collective::allreduce, {{4, {{8, won_by("ring")}}}}}});
    EXPECT(text.starts_with("# qpchain tune, format version 1\n"));
    EXPECT(text.ends_with("\ncoll_qpchain_allreduce_algorithm = ring:ranks=4\n"));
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

// The judgements of `qpchain tune` and `qpchain info`, on made-up facts whose verdict is known, and
// how the command and the component read a parameter's value.
#include <unistd.h>

#include "support/parameter.hpp"
#include "tools/diagnosis.hpp"
#include "tools/tuning.hpp"

#include "test/cmocka.hpp"

namespace qpchain::tools {
namespace {

const Algorithm* allreduce(std::string_view name) {
    return &find_algorithm(Collective::allreduce, name);
}

Scores won_by(std::string_view name) {
    return {{nullptr, {1, 2, 4}},
            {allreduce("hierarchical"), {1.1, 2.2, 4.4}},
            {allreduce(name), {2, 4, 8}}};
}

void assert_rules(const ScoresByRanks& scores, const char* expected) {
    const std::vector<Rule> rules = rules_from(scores);
    const std::string text = format_rules(rules);
    assert_string_equal(text.c_str(), expected);
    if (!rules.empty()) assert_true(parse_rules(Collective::allreduce, text) == rules);
}

void sizes_meet_at_their_geometric_mean(void**) {
    assert_rules({{4,
                   {{8, won_by("recursive_doubling")},
                    {512, won_by("recursive_doubling")},
                    {2048, won_by("ring")}}}},
                 "recursive_doubling:bytes=0-1023:ranks=4,ring:bytes=1k-:ranks=4");
}

void rank_counts_reach_no_further_than_those_timed(void**) {
    assert_rules({{4, {{8, won_by("recursive_doubling")}}}, {16, {{8, won_by("ring")}}}},
                 "recursive_doubling:ranks=4-7,ring:ranks=8-16");
    assert_rules({{2, {{8, won_by("recursive_doubling")}}}, {3, {{8, won_by("ring")}}}},
                 "recursive_doubling:ranks=2,ring:ranks=3");
}

void noise_makes_no_rule(void**) {
    const Scores slight{{nullptr, {1, 1, 1}}, {allreduce("ring"), {1.04, 1.04, 1.04}}};
    const Scores unsteady{{nullptr, {1, 1, 1}}, {allreduce("ring"), {3, 0.9, 3}}};
    assert_rules({{4, {{8, slight}, {32, unsteady}}}}, "auto");
    assert_rules({{4, {{8, won_by("ring")}, {32, slight}, {128, won_by("ring")}}}},
                 "ring:bytes=0-15:ranks=4,ring:bytes=64-:ranks=4");
}

void the_file_starts_with_its_version(void**) {
    const std::string text =
        parameter_file_from({{Collective::allreduce, {{4, {{8, won_by("ring")}}}}}});
    assert_true(text.starts_with("# qpchain tune, format version 1\n"));
    assert_true(text.ends_with("\ncoll_qpchain_allreduce_algorithm = ring:ranks=4\n"));
}

void only_ports_that_are_down_or_closed_are_problems(void**) {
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
    assert_int_equal(problems.size(), 3);
    ASSERT_CONTAINS(problems[0], "mlx5_1:2 is initializing");
    ASSERT_CONTAINS(problems[0], "subnet manager");
    ASSERT_CONTAINS(problems[1], "ip link set");
    ASSERT_CONTAINS(problems[2], "efa_0 cannot be opened");
}

void a_locked_memory_limit_matters_only_with_a_device(void**) {
    assert_true(diagnose_locked_memory(64 * KiB, false).empty());
    assert_true(diagnose_locked_memory(std::nullopt, true).empty());
    ASSERT_CONTAINS(join(diagnose_locked_memory(64 * KiB, true)), "(ulimit -l) is 64 KiB");
}

void shared_memory_must_hold_the_whole_node(void**) {
    assert_true(diagnose_shared_memory("/dev/shm", 64 * MiB, 64 * MiB, 16).empty());
    ASSERT_CONTAINS(join(diagnose_shared_memory("/dev/shm", 64 * MiB, 128 * MiB, 32)),
                    "has 64 MiB free, but 32 ranks on this node may need 128 MiB");
}

void a_selection_may_leave_qpchain_out_in_two_ways(void**) {
    for (const char* good : {"", "^han,sm", "qpchain,basic"})
        assert_true(diagnose_selection(good, "--mca").empty());
    for (const char* bad : {"^han,qpchain", "tuned,basic"})
        ASSERT_CONTAINS(join(diagnose_selection(bad, "--mca")), "leaves qpchain out");
}

void quotes_and_comments_are_no_part_of_a_value(void**) {
    std::string value;
    const Parameter parameter = text_parameter("any", value, "");
    for (const char* text : {"a,b", " a,b\r", "\"a,b\"", "' a,b '\r", "a,b # it's \"c\"",
                             "a,b\t// c", "a,b /* c */", "\"a,b\" # \"c\"", "'a,b'#c"})
        assert_string_equal(parameter.parse(text).c_str(), "a,b");
    for (const char* text : {"/run#1//x", "it's"})
        assert_string_equal(parameter.parse(text).c_str(), text);
    assert_string_equal(parameter.parse("\"/run #1\"").c_str(), "/run #1");
    assert_string_equal(parameter.parse("# none").c_str(), "");

    const auto refusal_of = [&](const char* text) -> std::string {
        try {
            return parameter.parse(text);
        } catch (const Error& error) {
            return error.what();
        }
    };
    ASSERT_CONTAINS(refusal_of("\"a,b"), "closing quote is missing");
    ASSERT_CONTAINS(refusal_of("'a','b'"), "may follow the closing quote");
    ASSERT_CONTAINS(refusal_of("a\rnext = b\r"), "CR alone");
}

void a_path_that_exists_holds_no_comment(void**) {
    std::string path = "run #XXXXXX";
    assert_non_null(mkdtemp(path.data()));
    const bool is_kept = bare_value(path) == path;
    rmdir(path.c_str());
    assert_true(is_kept);
    assert_true(bare_value(path) == "run");
}

}  // namespace
}  // namespace qpchain::tools

int main() {
    using namespace qpchain::tools;
    const CMUnitTest tests[] = {
        cmocka_unit_test(sizes_meet_at_their_geometric_mean),
        cmocka_unit_test(rank_counts_reach_no_further_than_those_timed),
        cmocka_unit_test(noise_makes_no_rule),
        cmocka_unit_test(the_file_starts_with_its_version),
        cmocka_unit_test(only_ports_that_are_down_or_closed_are_problems),
        cmocka_unit_test(a_locked_memory_limit_matters_only_with_a_device),
        cmocka_unit_test(shared_memory_must_hold_the_whole_node),
        cmocka_unit_test(a_selection_may_leave_qpchain_out_in_two_ways),
        cmocka_unit_test(quotes_and_comments_are_no_part_of_a_value),
        cmocka_unit_test(a_path_that_exists_holds_no_comment),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}

// From timings to rules, on timings made up so that the right rules are known.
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

}  // namespace
}  // namespace qpchain::tools

int main() {
    using namespace qpchain::tools;
    const CMUnitTest tests[] = {
        cmocka_unit_test(sizes_meet_at_their_geometric_mean),
        cmocka_unit_test(rank_counts_reach_no_further_than_those_timed),
        cmocka_unit_test(noise_makes_no_rule),
        cmocka_unit_test(the_file_starts_with_its_version),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}

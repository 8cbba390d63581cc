// `qpchain tune` on a made-up machine, whose true speeds are known and whose timings are noisy.
#include <random>

#include "test/unit/harness/cases.hpp"
#include "tools/tuning.hpp"

namespace qpchain::tools {
namespace {

// Against qpchain's own choice.
using TrueSpeed = std::function<double(std::string_view algorithm, std::uint64_t bytes)>;

// The file, for sizes 16, 256 and 4096 on 4 ranks. Each timing is off by up to `noise`.
// The last rank gains as the mean one does, unless it has a speed of its own.
std::string tuned_file(const TrueSpeed& speed, double noise, std::uint64_t seed,
                       const TrueSpeed& last_rank = {}) {
    std::mt19937_64 dice(seed);
    const Timer timer = [&](const std::vector<Rule>& rules, const std::set<std::uint64_t>& sizes) {
        Scores scores;
        for (const std::uint64_t size : sizes) {
            const auto rule = std::ranges::find_if(rules, [size](const Rule& each) {
                return each.bytes.least <= size && size <= each.bytes.most;
            });
            const double error = std::uniform_real_distribution(1 - noise, 1 + noise)(dice);
            const auto timed = [&](const TrueSpeed& truth) {
                return (rule == rules.end() ? 1 : truth(rule->algorithm->name, size)) * error;
            };
            scores[size] = {timed(speed), timed(last_rank ? last_rank : speed)};
        }
        return scores;
    };
    TunedFile file;
    file.add(Collective::allreduce, 4,
             tune(Collective::allreduce, sizes_with_reach({16, 256, 4096}), {}, timer));
    return file.text({});
}

std::string tuned_rules(const TrueSpeed& speed, double noise, std::uint64_t seed = 0) {
    const std::string file = tuned_file(speed, noise, seed);
    std::string rules(trim(std::string_view(file).substr(file.rfind(" = ") + 3)));
    EXPECT_EQUAL(format_rules(parse_rules(Collective::allreduce, rules)), rules);
    return rules;
}

TEST_CASE(a_real_gain_is_found_every_time) {
    const TrueSpeed speed = [](std::string_view name, std::uint64_t bytes) {
        return name == (bytes < 1024 ? "ring" : "library") ? 2 : 0.9;
    };
    for (std::uint64_t seed = 0; seed < 100; ++seed)
        EXPECT_EQUAL(tuned_rules(speed, 0.2, seed),
                     "ring:bytes=8-1023:ranks=4,library:bytes=1k-8k:ranks=4");
    const std::string file = tuned_file(speed, 0, 0);
    EXPECT(file.starts_with("# qpchain tune, format version 1\n"));
    unit::expect_text(file, "\n# allreduce, 4 ranks, 256 B: ring 2.00 (2.00 to 2.00)\n");
}

TEST_CASE(noise_makes_hardly_a_rule_and_none_that_loses) {
    int with_rules = 0;
    for (std::uint64_t seed = 0; seed < 1000; ++seed) {
        with_rules += tuned_rules([](auto, auto) { return 1; }, 0.3, seed) != "auto" ? 1 : 0;
        EXPECT_EQUAL(tuned_rules([](auto, auto) { return 0.7; }, 0.3, seed), "auto");
    }
    EXPECT(with_rules < 30);
}

TEST_CASE(a_rule_stops_short_of_a_size_at_which_it_loses) {
    const TrueSpeed speed = [](std::string_view name, std::uint64_t bytes) {
        return name == "ring" && bytes > 200 && bytes < 2000 ? 2 : 0.5;
    };
    EXPECT_EQUAL(tuned_rules(speed, 0.1), "ring:bytes=256-1023:ranks=4");
}

TEST_CASE(a_winner_is_faster_for_the_mean_rank_and_for_the_last) {
    const auto speeds = [](double ring, double library) -> TrueSpeed {
        return [=](std::string_view name, std::uint64_t) {
            return name == "ring" ? ring : name == "library" ? library : 0.5;
        };
    };
    for (const std::string& file : {tuned_file(speeds(8, 1.5), 0, 0, speeds(0.4, 1.25)),
                                    tuned_file(speeds(0.4, 1.25), 0, 0, speeds(8, 1.5))}) {
        unit::expect_text(file, " = library:bytes=8-8k:ranks=4\n");
        unit::expect_text(file, "256 B: library 1.25 (1.25 to 1.25)\n");
    }
}

TEST_CASE(long_blocks_are_left_out_of_large_jobs) {
    using Sizes = std::set<std::uint64_t>;
    const Sizes all{8, 4096, 2 << 20};
    for (const Collective collective :
         {Collective::gather, Collective::scatter, Collective::allgatherv, Collective::alltoall,
          Collective::reduce_scatter_block}) {
        EXPECT(affordable_sizes(all, collective, 8) == all);
        EXPECT(affordable_sizes(all, collective, 9) == Sizes({8, 4096}));
        EXPECT(affordable_sizes(all, collective, 4096) == Sizes({8, 4096}));
        EXPECT(affordable_sizes(all, collective, 1 << 24) == Sizes{8});
    }
    for (const Collective collective : {Collective::bcast, Collective::allreduce, Collective::scan})
        EXPECT(affordable_sizes(all, collective, 1 << 24) == all);
}

TEST_CASE(a_profile_gives_the_calls_to_time) {
    Profile profile;
    profile.communicators = {{"a", {"", 6}}, {"b", {"", 1}}};
    const auto add = [&](const char* call, std::uint64_t size_class, const char* on, double bytes) {
        profile.calls[{call, size_class, on, "any", "host"}] = {.calls = 10, .bytes = 10 * bytes};
    };
    add("iallreduce", 1024, "a", 601);
    add("allreduce", 8, "a", 8);
    add("barrier", 0, "a", 0);
    add("allreduce", 64, "b", 64);
    add("alltoallv", 64, "a", 64);
    const TuningPlan expected{{{Collective::barrier, 6}, {{0, {0, 0}}}},
                              {{Collective::allreduce, 6}, {{8, {5, 8}}, {604, {513, 1024}}}}};
    EXPECT(plan_from(profile) == expected);
}

}  // namespace
}  // namespace qpchain::tools

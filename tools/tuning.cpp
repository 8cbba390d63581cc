#include "tools/tuning.hpp"

#include "core/mca_values.hpp"
#include "support/bytes.hpp"
#include "support/parameter.hpp"

namespace qpchain::tools {
namespace {

constexpr double least_screened_gain = 1.05;
constexpr double least_confirmed_gain = 1.03;
// The benchmark times floats.
constexpr std::uint64_t element = 4;
constexpr std::uint64_t largest_buffer = 16 * MiB;

using Gains = std::map<std::uint64_t, std::vector<double>>;

std::set<std::uint64_t> sizes_in(const TunedSizes& sizes) {
    std::set<std::uint64_t> all;
    for (const auto& entry : sizes) all.insert(entry.first);
    return all;
}

void add_gains(Gains& gains, const Scores& scores, const Scores& usual) {
    for (const auto& [size, score] : scores)
        gains[size].push_back(std::min(score.mean_rank / usual.at(size).mean_rank,
                                       score.last_rank / usual.at(size).last_rank));
}

// By size. An algorithm that wins nowhere is not timed again.
std::map<std::uint64_t, const Algorithm*> screen(Collective collective, const TunedSizes& sizes,
                                                 int rounds, const Timer& time) {
    std::vector<std::pair<const Algorithm*, Gains>> entrants{{&library_algorithm(collective), {}}};
    for (const Algorithm& algorithm : algorithms_of(collective))
        entrants.push_back({&algorithm, {}});
    for (int round = 0; round < rounds && !entrants.empty(); ++round) {
        const auto usual = time({}, sizes_in(sizes));
        for (auto& [algorithm, gains] : entrants)
            add_gains(gains, time({{algorithm}}, sizes_in(sizes)), usual);
        std::erase_if(entrants, [](const auto& entrant) {
            return std::ranges::all_of(
                entrant.second, [](const auto& size) { return std::ranges::max(size.second) < 1; });
        });
    }
    std::map<std::uint64_t, const Algorithm*> winners;
    for (const std::uint64_t size : sizes_in(sizes)) {
        double best = least_screened_gain;
        for (const auto& [algorithm, gains] : entrants) {
            if (median_of(gains.at(size)) <= best) continue;
            best = median_of(gains.at(size));
            winners[size] = algorithm;
        }
    }
    return winners;
}

// The sizes nearest to its ends that can be timed.
Interval timed_ends(Interval reach) {
    return {round_up(reach.least, element), reach.most / element * element};
}

// So that a tuned job is never slower, it has to win every time.
bool is_confirmed(const Ratio& gain) {
    return gain.least > 1 && gain.low > least_confirmed_gain;
}

}  // namespace

std::set<std::uint64_t> affordable_sizes(std::set<std::uint64_t> sizes, Collective collective,
                                         std::uint64_t ranks) {
    const std::uint64_t most = largest_buffer / (has_block_for_each_rank(collective) ? ranks : 1);
    while (sizes.size() > 1 && *sizes.rbegin() > most) sizes.erase(*sizes.rbegin());
    return sizes;
}

TunedSizes sizes_with_reach(const std::set<std::uint64_t>& sizes) {
    const auto first_of_upper = [](std::uint64_t lower, std::uint64_t upper) {
        const double middle = std::sqrt(static_cast<double>(lower) * static_cast<double>(upper));
        return std::max(lower + 1, static_cast<std::uint64_t>(std::ceil(middle)));
    };
    TunedSizes reaches;
    for (auto size = sizes.begin(); size != sizes.end(); ++size) {
        const auto next = std::next(size);
        reaches[*size] = {
            size == sizes.begin() ? *size / 2 : first_of_upper(*std::prev(size), *size),
            next == sizes.end() ? *size * 2 : first_of_upper(*size, *next) - 1};
    }
    return reaches;
}

TuningPlan plan_from(const Profile& profile) {
    TuningPlan plan;
    for (const auto& [kind, calls] : profile.calls) {
        const std::uint32_t ranks = profile.communicators.at(kind.communicator).size;
        const std::optional<std::pair<Collective, Form>> call = call_named(kind.collective);
        if (!call || !ranks_agree_on_bytes(call->first) || ranks < 2 || calls.calls < 1 ||
            kind.size_class > GiB)
            continue;
        if (call->first == Collective::barrier) plan[{call->first, ranks}][0] = {0, 0};
        if (kind.size_class == 0) continue;
        const std::uint64_t most = std::max(kind.size_class, element);
        const Interval reach{most == element ? 1 : most / 2 + 1, most};
        TunedSizes& sizes = plan[{call->first, ranks}];
        if (std::ranges::any_of(sizes, [&](const auto& size) { return size.second == reach; }))
            continue;
        const double mean = std::clamp(calls.bytes / calls.calls, static_cast<double>(reach.least),
                                       static_cast<double>(most));
        sizes[round_up(static_cast<std::uint64_t>(mean), element)] = reach;
    }
    return plan;
}

int Rounds::jobs(Collective collective) const {
    return screening * (2 + static_cast<int>(algorithms_of(collective).size())) + 2 * confirming;
}

std::vector<Finding> tune(Collective collective, const TunedSizes& sizes, const Rounds& rounds,
                          const Timer& time) {
    const std::map<std::uint64_t, const Algorithm*> winners =
        screen(collective, sizes, rounds.screening, time);
    std::vector<Rule> rules;
    std::set<std::uint64_t> to_time;
    for (const auto& [size, algorithm] : winners) {
        const Interval reach = sizes.at(size);
        rules.push_back({algorithm, collective == Collective::barrier ? Interval() : reach});
        to_time.insert({size, timed_ends(reach).least, timed_ends(reach).most});
    }
    Gains gains;
    for (int round = 0; round < rounds.confirming && !winners.empty(); ++round) {
        // Neither side always goes first.
        const auto first = time(round % 2 == 0 ? rules : std::vector<Rule>(), to_time);
        const auto second = time(round % 2 == 0 ? std::vector<Rule>() : rules, to_time);
        add_gains(gains, round % 2 == 0 ? first : second, round % 2 == 0 ? second : first);
    }
    std::vector<Finding> findings;
    for (const auto& [size, algorithm] : winners) {
        Finding& finding = findings.emplace_back(Finding{size, algorithm, Ratio(gains.at(size))});
        if (!is_confirmed(finding.gain)) continue;
        // A rule reaches to each side only if it is faster at that end too.
        const Interval reach = sizes.at(size);
        const auto wins_at = [&gains](std::uint64_t end) { return Ratio(gains.at(end)).low > 1; };
        finding.covers = {wins_at(timed_ends(reach).least) ? reach.least : size,
                          wins_at(timed_ends(reach).most) ? reach.most : size};
    }
    return findings;
}

void TunedFile::add(Collective collective, std::uint64_t ranks,
                    const std::vector<Finding>& findings) {
    Section& section = sections_[collective];
    const std::string lead = cat("# ", name_of(collective), ", ", ranks, " ranks");
    std::string evidence = findings.empty() ? lead + ": nothing beat qpchain's own choice\n" : "";
    for (const auto& [bytes, algorithm, gain, covers] : findings) {
        evidence += cat(lead, bytes == 0 ? "" : ", " + format_bytes(bytes), ": ", algorithm->name,
                        " ", gain.text(), covers ? "" : ", not confirmed", "\n");
        if (!covers) continue;
        const Rule rule{
            algorithm, collective == Collective::barrier ? Interval() : *covers, {ranks, ranks}};
        Rule* last = section.rules.empty() ? nullptr : &section.rules.back();
        if (last != nullptr && last->algorithm == algorithm && last->ranks == rule.ranks &&
            last->bytes.most + 1 == rule.bytes.least) {
            last->bytes.most = rule.bytes.most;
        } else {
            section.rules.push_back(rule);
        }
    }
    if (section.rules.size() > max_rules)
        throw Error(cat(name_of(collective), " needs more than ", max_rules,
                        " rules; time fewer sizes or rank counts"));
    section.evidence += evidence;
}

std::string TunedFile::text(const std::set<Collective>& unfinished) const {
    std::string text =
        cat(tuned_file_heading, tuned_file_version, "\n",
            "# Use it with qpchain run --tune FILE, or add it to ~/.openmpi/mca-params.conf.\n"
            "# Calls that no rule matches keep qpchain's own choice. Each comment gives a\n"
            "# speedup over that choice, with its 95% interval, from runs made to confirm it.\n");
    for (const auto& [collective, section] : sections_) {
        text += cat(section.evidence, parameter_prefix, name_of(collective),
                    "_algorithm = ", format_rules(section.rules), "\n");
    }
    std::vector<std::string_view> names;
    names.reserve(unfinished.size());
    for (const Collective collective : unfinished) names.push_back(name_of(collective));
    return names.empty() ? text : cat(text, "# Not yet timed in full: ", join(names), "\n");
}

}  // namespace qpchain::tools

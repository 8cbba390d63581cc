#include "tools/tuning.hpp"

#include <algorithm>
#include <cmath>

#include "core/mca_values.hpp"

namespace qpchain::tools {
namespace {

constexpr double least_gain = 1.05;

const Algorithm* clear_winner(const Scores& scores) {
    const std::vector<double>& built_in = scores.at(nullptr);
    const Algorithm* winner = nullptr;
    double best_gain = least_gain;
    for (const auto& [algorithm, rounds] : scores) {
        std::vector<double> gains;
        for (std::size_t round = 0; round < rounds.size(); ++round)
            gains.push_back(rounds[round] / built_in.at(round));
        std::sort(gains.begin(), gains.end());
        const double gain = gains[(gains.size() - 1) / 2];
        if (gains.front() > 1 && gain > best_gain) {
            winner = algorithm;
            best_gain = gain;
        }
    }
    return winner;
}

// The numbers that are nearer to `entry`'s key than to its neighbours', within `whole`.
template <class Map>
Interval territory(const Map& map, typename Map::const_iterator entry, Interval whole) {
    const auto first_of_upper = [](std::uint64_t lower, std::uint64_t upper) {
        const double middle = std::sqrt(static_cast<double>(lower) * static_cast<double>(upper));
        return std::max(lower + 1, static_cast<std::uint64_t>(std::ceil(middle)));
    };
    if (entry != map.begin()) whole.least = first_of_upper(std::prev(entry)->first, entry->first);
    if (std::next(entry) != map.end())
        whole.most = first_of_upper(entry->first, std::next(entry)->first) - 1;
    return whole;
}

}  // namespace

std::vector<Rule> rules_from(const ScoresByRanks& scores) {
    std::vector<Rule> rules;
    for (auto job = scores.begin(); job != scores.end(); ++job) {
        const Interval ranks =
            territory(scores, job, {scores.begin()->first, scores.rbegin()->first});
        const ScoresBySize& sizes = job->second;
        const Algorithm* previous = nullptr;
        for (auto size = sizes.begin(); size != sizes.end(); ++size) {
            const Algorithm* const winner = clear_winner(size->second);
            const Interval bytes = territory(sizes, size, {});
            if (winner != nullptr && winner == previous)
                rules.back().bytes.most = bytes.most;
            else if (winner != nullptr)
                rules.push_back({winner, bytes, ranks});
            previous = winner;
        }
    }
    return rules;
}

std::string parameter_file_from(const Timings& timings) {
    std::string text = cat(tuned_file_heading, tuned_file_version, "\n",
                           "# Use it with qpchain run --tune FILE, or add it to "
                           "~/.openmpi/mca-params.conf.\n"
                           "# Calls that no rule matches keep qpchain's own choice.\n");
    for (const auto& [collective, scores] : timings) {
        const std::vector<Rule> rules = rules_from(scores);
        if (rules.size() > max_rules)
            throw Error(cat(name_of(collective), " needs more than ", max_rules,
                            " rules; time fewer sizes or rank counts"));
        text +=
            cat(parameter_prefix, name_of(collective), "_algorithm = ", format_rules(rules), "\n");
    }
    return text;
}

}  // namespace qpchain::tools

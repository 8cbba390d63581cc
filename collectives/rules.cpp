// The text form of algorithm rules. Its only punctuation is , : = and -, which neither a shell
// nor Open MPI's parameter files take for their own.
#include "collectives/algorithms.hpp"
#include "support/bytes.hpp"

namespace qpchain {
namespace {

// `A-B`, `A-`, `-B` or just `A`.
Interval parse_interval(std::string_view text) {
    const std::vector<std::string_view> ends = split(text, '-');
    const auto bound = [&](std::string_view end, std::uint64_t open) {
        const auto number = end.empty() ? open : parse_bytes(end);
        if (!number || ends.size() > 2 || (ends.front().empty() && ends.back().empty())) {
            throw Error(cat("'", text, "' is not a range such as 64, 1k-16k, 1M- or -512"));
        }
        return *number;
    };
    const Interval interval{bound(ends.front(), 0), bound(ends.back(), UINT64_MAX)};
    if (interval.least > interval.most) throw Error(cat("the range '", text, "' is empty"));
    return interval;
}

std::string valid_names(Collective collective) {
    std::string names = "auto";
    for (const Algorithm& algorithm : algorithms_of(collective)) names += cat(", ", algorithm.name);
    return names;
}

Rule parse_rule(Collective collective, std::string_view text) {
    const std::vector<std::string_view> fields = split(text, ':');
    Rule rule;
    if (lower_case(fields.front()) != "auto") {
        try {
            rule.algorithm = &find_algorithm(collective, fields.front());
        } catch (const Error&) {
            throw Error(cat("use one of ", valid_names(collective), ", library"));
        }
    }
    std::string seen;
    for (std::size_t i = 1; i < fields.size(); ++i) {
        const std::vector<std::string_view> sides = split(fields[i], '=');
        const std::string key = lower_case(sides.front());
        if (sides.size() != 2 || (key != "bytes" && key != "ranks")) {
            throw Error(cat("'", fields[i], "' is neither bytes=RANGE nor ranks=RANGE"));
        }
        if (seen.find(key) != std::string::npos) throw Error(key + " is given twice");
        seen += key;
        (key == "bytes" ? rule.bytes : rule.ranks) = parse_interval(sides.back());
    }
    if (rule.bytes != Interval{} && !ranks_agree_on_bytes(collective)) {
        throw Error(
            cat(name_of(collective), " cannot choose by bytes, which differ between ranks"));
    }
    return rule;
}

std::string with_unit(std::uint64_t bytes) {
    for (const auto& [unit, letter] : {std::pair{GiB, 'G'}, {MiB, 'M'}, {KiB, 'k'}}) {
        if (bytes != 0 && bytes % unit == 0) return cat(bytes / unit, letter);
    }
    return cat(bytes);
}

std::string format_condition(std::string_view key, Interval interval) {
    if (interval == Interval{}) return "";
    const auto number = [key](std::uint64_t value) {
        return key == "bytes" ? with_unit(value) : cat(value);
    };
    std::string text = cat(":", key, "=", number(interval.least));
    if (interval.most == interval.least) return text;
    return cat(text, "-", interval.most == UINT64_MAX ? "" : number(interval.most));
}

}  // namespace

std::vector<Rule> parse_rules(Collective collective, std::string_view text) {
    const std::vector<std::string_view> entries = split(text, ',');
    if (entries.size() > max_rules) throw Error(cat("use at most ", max_rules, " rules"));
    std::vector<Rule> rules;
    for (const std::string_view entry : entries) {
        try {
            const Rule rule = parse_rule(collective, entry);
            for (const Rule& earlier : rules) {
                if (earlier.bytes.contains(rule.bytes.least) &&
                    earlier.bytes.contains(rule.bytes.most) &&
                    earlier.ranks.contains(rule.ranks.least) &&
                    earlier.ranks.contains(rule.ranks.most)) {
                    throw Error(
                        cat("it can never apply after '", format_rules({&earlier, 1}), "'"));
                }
            }
            rules.push_back(rule);
        } catch (const Error& error) {
            throw Error(cat("rule '", entry, "': ", error.what()));
        }
    }
    return rules;
}

std::string format_rules(std::span<const Rule> rules) {
    std::vector<std::string> entries;
    for (const Rule& rule : rules) {
        entries.push_back(cat(rule.algorithm ? rule.algorithm->name : "auto",
                              format_condition("bytes", rule.bytes),
                              format_condition("ranks", rule.ranks)));
    }
    return entries.empty() ? "auto" : join(entries, ",");
}

void declare_parameters(NetworkCosts& costs, Parameters& parameters) {
    const auto add = [&](const char* name, std::uint32_t& value, std::uint64_t least,
                         const char* what) {
        parameters.push_back(same_on_all_ranks(number_parameter(
            name, value, least, 10'000'000, cat("For the choice of algorithms: ", what))));
    };
    add("network_latency", costs.latency, 0, "the network's latency, in ns");
    add("network_overhead", costs.overhead, 0, "a rank's time for each message, in ns");
    add("network_gap", costs.gap, 0, "a port's time for each message, in ns");
    add("network_bandwidth", costs.bandwidth, 1, "a node's bandwidth, in MB/s");
}

void declare_parameters(AlgorithmRules& rules, Parameters& parameters) {
    for (std::size_t index = 0; index < collective_count; ++index) {
        const auto collective = static_cast<Collective>(index);
        parameters.push_back(same_on_all_ranks(
            {cat(name_of(collective), "_algorithm"), format_rules(rules[collective]),
             cat("Algorithm for ", name_of(collective), " in all its forms (",
                 valid_names(collective), "), library for the component below, or up to ",
                 max_rules, " rules NAME", ranks_agree_on_bytes(collective) ? "[:bytes=A-B]" : "",
                 "[:ranks=A-B] separated by commas, of which the first that matches decides"),
             [&rules, collective](std::string_view text) {
                 rules[collective] = parse_rules(collective, text);
                 return format_rules(rules[collective]);
             }}));
    }
}

}  // namespace qpchain

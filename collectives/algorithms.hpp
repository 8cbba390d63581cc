// The algorithms of each collective, the choice among them, and the chain that one gives.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/call.hpp"
#include "support/parameter.hpp"

namespace qpchain {

class ChainBuilder;
class CostModel;
struct Layout;

// What an algorithm promises about the order in which it combines the ranks' operands.
enum class OperandOrder : std::uint8_t {
    any,           // none: for commutative operations only
    by_node,       // rank order, if each node holds consecutive ranks
    by_rank,       // rank order
    reproducible,  // the one documented tree; also said of algorithms that reduce nothing
};

struct Algorithm {
    Collective collective;
    std::string_view name;
    // Null in `library`, which leaves the call to the MPI library.
    void (*build)(ChainBuilder&, const Call&) = nullptr;
    // Null if it is never the default for more than two ranks.
    Layout (*estimate)(const CostModel&) = nullptr;
    OperandOrder order = OperandOrder::reproducible;
};

// Those that build chains. The first is the default for two ranks.
std::span<const Algorithm> algorithms_of(Collective collective);
const Algorithm& library_algorithm(Collective collective);

// In any letter case. Throws an Error that lists the collective's algorithms.
const Algorithm& find_algorithm(Collective collective, std::string_view name);

// Whether the algorithm keeps the operand order that the call needs.
bool can_serve(const Algorithm& algorithm, const Call& call);

// Throws an Error if the call contradicts itself or the algorithm cannot serve it.
Chain build_chain(const Call& call, const Algorithm& algorithm);

// Whether the two calls of a vector collective differ only in the lengths and places of their
// blocks, none of which is empty in just one of them.
bool differ_only_in_counts(const Call& first, const Call& second);
// For two such calls: the algorithm's chain for one, made out of its chain for the other, which is
// much quicker than building it. Nothing if their tasks differ.
std::optional<Chain> refit_chain(Chain earlier, const Call& call, const Algorithm& algorithm);

// The size that choices go by: the vector of a reduction, the message of a bcast, else one rank's
// block (the mean one in allgatherv and reduce_scatter). It is 0 where ranks may see different
// sizes.
std::uint64_t message_bytes(const Call& call);
bool ranks_agree_on_bytes(Collective collective);

// Both ends belong to it.
struct Interval {
    std::uint64_t least = 0;
    std::uint64_t most = UINT64_MAX;

    bool contains(std::uint64_t value) const { return value >= least && value <= most; }
    bool operator==(const Interval&) const = default;
};

struct Rule {
    const Algorithm* algorithm = nullptr;  // null for `auto`
    Interval bytes{};
    Interval ranks{};

    bool operator==(const Rule&) const = default;
};

inline constexpr std::size_t max_rules = 256;

// `name[:bytes=A-B][:ranks=A-B]`, separated by commas. Throws an Error that quotes the bad rule.
std::vector<Rule> parse_rules(Collective collective, std::string_view text);
// The one spelling that parse_rules reads back; it needs no quotes in a shell.
std::string format_rules(std::span<const Rule> rules);

// For each collective; the first rule that matches a call decides.
struct AlgorithmRules {
    std::array<std::vector<Rule>, collective_count> by_collective{};

    std::vector<Rule>& operator[](Collective collective) {
        return by_collective[static_cast<std::size_t>(collective)];
    }
    const std::vector<Rule>& operator[](Collective collective) const {
        return by_collective[static_cast<std::size_t>(collective)];
    }
};

// The `network_*` parameters.
void declare_parameters(NetworkCosts& costs, Parameters& parameters);
// The `<collective>_algorithm` parameters.
void declare_parameters(AlgorithmRules& rules, Parameters& parameters);

struct Choice {
    const Algorithm* algorithm = nullptr;
    std::string_view reason;  // static text
};

// Null unless a rule names an algorithm that can serve the call.
const Algorithm* set_by_parameter(const Call& call, const AlgorithmRules& rules);
// Depends only on what is equal on all ranks, and always finds an algorithm that can serve.
Choice choose(const Call& call, const AlgorithmRules& rules);

}  // namespace qpchain

// A setting that users give as `coll_qpchain_<name>`. Each layer declares its own, beside the
// options they fill in; the component registers them all with Open MPI.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {

inline constexpr std::string_view parameter_prefix = "coll_qpchain_";

// Open MPI takes all that follows the = in a parameter file as the value. This drops blanks, a
// trailing comment and enclosing quotes, unless the whole text names an existing file. Throws an
// Error for a quote that does not enclose the value, or for lines that end in CR alone.
std::string_view bare_value(std::string_view text);

// A parameter's parser, which is only ever given a bare_value.
class ValueParser {
public:
    ValueParser() = default;
    template <class Parse>
    ValueParser(Parse parse) : parse_(std::move(parse)) {}

    std::string operator()(std::string_view text) const { return parse_(bare_value(text)); }

private:
    std::function<std::string(std::string_view)> parse_;
};

struct Parameter {
    std::string name;
    std::string default_value;
    std::string help;
    // Stores the value and returns it in one canonical spelling, or throws an Error that says
    // what is valid. The caller adds the parameter's full name and the value.
    ValueParser parse;
    // Ranks that differ in this parameter could not work together.
    bool must_match = false;
};

using Parameters = std::vector<Parameter>;

inline Parameter same_on_all_ranks(Parameter parameter) {
    parameter.must_match = true;
    return parameter;
}

// Each of these takes its default from what `value` holds now, and keeps a reference to it.

Parameter flag_parameter(std::string name, bool& value, std::string help);
Parameter text_parameter(std::string name, std::string& value, std::string help);

// Accepts units (16k, 1M). The limits are added to the help text.
template <class Number>
Parameter number_parameter(std::string name, Number& value, std::uint64_t least, std::uint64_t most,
                           const std::string& help) {
    const std::string valid = cat("a whole number from ", least, " to ", most);
    return {std::move(name), cat(value), cat(help, " (", least, " to ", most, ")"),
            [&value, least, most, valid](std::string_view text) {
                const auto number = parse_bytes(text);
                if (!number || *number < least || *number > most) throw Error("use " + valid);
                value = static_cast<Number>(*number);
                return cat(value);
            }};
}

// The position of `text` among `names`, in any letter case. Throws an Error that lists them.
std::size_t parse_choice(std::string_view text, const std::vector<std::string_view>& names);

// `names` is in the order of the enumerators.
template <class Enum>
Parameter choice_parameter(std::string name, Enum& value, std::vector<std::string_view> names,
                           const std::string& help) {
    return {std::move(name), std::string(names[static_cast<std::size_t>(value)]),
            cat(help, " (", join(names), ")"), [&value, names](std::string_view text) {
                const std::size_t index = parse_choice(text, names);
                value = static_cast<Enum>(index);
                return std::string(names[index]);
            }};
}

}  // namespace qpchain

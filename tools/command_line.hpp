// Options for qpchain and qpchain-bench. One declaration parses an option and documents it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/parameter.hpp"

namespace qpchain {

using Words = std::vector<std::string>;

// A mistake in how a command was called, as opposed to a failure while it ran.
class UsageError : public Error {
public:
    using Error::Error;
};

// A `spelling` reads as in the help: "-i --iterations N". The short name is optional.
class CommandLine {
public:
    // Throws an Error that says what is valid.
    using Setter = std::function<void(std::string_view)>;

    explicit CommandLine(std::string_view synopsis) : synopsis_(synopsis) {}

    void flag(std::string_view spelling, std::string help, bool& target);
    void value(std::string_view spelling, std::string help, Setter set);
    void text(std::string_view spelling, std::string help, std::string& target);

    // The help shows the present value as the default, if it is in range.
    template <class Number>
    void number(std::string_view spelling, std::string help, Number& target, std::uint64_t least,
                std::uint64_t most) {
        const auto present = static_cast<std::uint64_t>(target);
        if (present >= least && present <= most) help += cat(" (default ", present, ")");
        value(spelling, std::move(help), number_parameter("", target, least, most, "").parse);
    }

    // `names` is in the order of the enumerators.
    template <class Enum>
    void choice(std::string_view spelling, const std::string& help, Enum& target,
                const std::vector<std::string_view>& names) {
        const Parameter parameter = choice_parameter("", target, names, help);
        value(spelling, cat(help, ":\n", join(names), " (default ", parameter.default_value, ")"),
              parameter.parse);
    }

    // Returns the words that are not options, and all that follow "--". Throws UsageError.
    Words parse(const Words& words);

    bool wants_help() const { return wants_help_; }
    std::string help() const;

private:
    struct Option {
        char letter = 0;
        std::string name;
        std::string placeholder;  // empty for a flag
        std::string help;
        Setter set;
    };

    std::string_view synopsis_;
    std::vector<Option> options_;
    bool wants_help_ = false;
};

}  // namespace qpchain

#include "tools/command_line.hpp"

#include <getopt.h>

namespace qpchain {

void CommandLine::flag(std::string_view spelling, std::string help, bool& target) {
    value(spelling, std::move(help), [&target](std::string_view) { target = true; });
}

void CommandLine::text(std::string_view spelling, std::string help, std::string& target) {
    value(spelling, std::move(help), [&target](std::string_view text) { target = text; });
}

void CommandLine::value(std::string_view spelling, std::string help, Setter set) {
    Option option{0, "", "", std::move(help), std::move(set)};
    for (const std::string_view word : split(spelling, ' ')) {
        if (word.starts_with("--"))
            option.name = word.substr(2);
        else if (word.starts_with('-'))
            option.letter = word[1];
        else
            option.placeholder += cat(" ", word);
    }
    options_.push_back(std::move(option));
}

Words CommandLine::parse(const Words& words) {
    // getopt_long returns an option's letter or, if it has none, a code above every letter.
    const auto code_of = [this](const Option& known) {
        return known.letter != 0 ? known.letter : 256 + static_cast<int>(&known - options_.data());
    };
    // "-" returns other words in their order, and ":" tells a missing value from an unknown name.
    std::string letters = "-:h";
    std::vector<option> names{{"help", no_argument, nullptr, 'h'}};
    for (const Option& known : options_) {
        const bool takes_value = !known.placeholder.empty();
        if (known.letter != 0) letters += cat(known.letter, takes_value ? ":" : "");
        names.push_back({known.name.c_str(), takes_value ? required_argument : no_argument, nullptr,
                         code_of(known)});
    }
    names.emplace_back();

    Words copy{""};
    copy.insert(copy.end(), words.begin(), words.end());
    std::vector<char*> argv;
    for (std::string& word : copy) argv.push_back(word.data());

    Words others;
    optind = 0;
    for (;;) {
        const std::size_t at = optind == 0 ? 1 : static_cast<std::size_t>(optind);
        // NOLINTNEXTLINE(concurrency-mt-unsafe): only the main thread parses.
        const int code = getopt_long(static_cast<int>(argv.size()), argv.data(), letters.c_str(),
                                     names.data(), nullptr);
        if (code == -1) break;
        if (code == '?') throw UsageError(cat("unknown option ", argv[at]));
        if (code == ':') throw UsageError(cat(argv[at], " needs a value"));
        if (code == 'h') wants_help_ = true;
        if (code == 1) others.emplace_back(optarg);
        for (const Option& known : options_) {
            if (code != code_of(known)) continue;
            const std::string_view given = optarg != nullptr ? optarg : "";
            try {
                known.set(given);
            } catch (const Error& error) {
                throw UsageError(cat("--", known.name, " \"", given, "\": ", error.what()));
            }
        }
    }
    others.insert(others.end(), argv.begin() + optind, argv.end());
    return others;
}

std::string CommandLine::help() const {
    static constexpr std::size_t column = 32;
    std::string text = cat(synopsis_, "\n");
    const auto describe = [&text](std::string left, std::string_view help) {
        for (const std::string_view line : split(help, '\n')) {
            left.resize(std::max(column, left.size() + 1), ' ');
            text += cat(left, line, "\n");
            left.clear();
        }
    };
    for (const Option& known : options_)
        describe(cat(known.letter != 0 ? cat("  -", known.letter, ", --") : "      --", known.name,
                     known.placeholder),
                 known.help);
    describe("  -h, --help", "print this help");
    return text;
}

}  // namespace qpchain

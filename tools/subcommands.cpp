#include "tools/subcommands.hpp"

#include <cstdio>

namespace qpchain::tools {

void print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
        throw system_failure("cannot write the output");
}

std::string format_columns(const std::vector<Words>& rows) {
    std::vector<std::size_t> widths;
    for (const Words& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        // A row's last cell may run on under the columns to its right.
        for (std::size_t i = 0; i + 1 < row.size(); ++i)
            widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const Words& row : rows) {
        std::string line;
        for (std::size_t i = 0; i < row.size(); ++i)
            line +=
                cat("  ", row[i], std::string(widths[i] - std::min(widths[i], row[i].size()), ' '));
        text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
    }
    return text;
}

std::optional<Words> parse_or_help(CommandLine& line, const Words& words,
                                   std::size_t most_operands) {
    Words operands = line.parse(words);
    if (line.wants_help()) {
        print(line.help());
        return std::nullopt;
    }
    if (operands.size() > most_operands)
        throw UsageError(cat("unexpected argument \"", operands[most_operands], "\""));
    return operands;
}

std::size_t parse_operand(const std::string& word, const std::vector<std::string_view>& names) {
    try {
        return parse_choice(word, names);
    } catch (const Error& error) {
        throw UsageError(cat("\"", word, "\": ", error.what()));
    }
}

}  // namespace qpchain::tools

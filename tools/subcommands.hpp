// The subcommands of qpchain. Each takes the words after its name and returns the exit status, or
// throws: UsageError ends the command with 2, and any other exception with 1.
#pragma once

#include "tools/command_line.hpp"

namespace qpchain::tools {

int run_command(const Words& words);
int info_command(const Words& words);
int explain_command(const Words& words);
int simulate_command(const Words& words);
int selftest_command(const Words& words);
int tune_command(const Words& words);
int profile_command(const Words& words);
int compare_command(const Words& words);

// At once, so that it keeps its place among the messages on standard error.
void print(std::string_view text);

// Rows of cells, in columns as wide as their widest cell.
std::string format_columns(const std::vector<Words>& rows);

// Parses `words`, of which at most `most_operands` may be other than options. Nothing if the help
// was asked for, and has been printed.
std::optional<Words> parse_or_help(CommandLine& line, const Words& words,
                                   std::size_t most_operands);

// As parse_choice, but throws UsageError.
std::size_t parse_operand(const std::string& word, const std::vector<std::string_view>& names);

}  // namespace qpchain::tools

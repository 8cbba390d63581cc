// Other programs.
#pragma once

#include <optional>

#include "core/environment.hpp"
#include "tools/command_line.hpp"

namespace qpchain::tools {

// As the shell would find it: a name with no slash is looked up in PATH.
std::optional<std::string> find_program(const std::string& name);

// Returns only by throwing.
[[noreturn]] void replace_process(Words command);

struct Finished {
    int status = 0;      // as the shell reports it
    std::string output;  // standard output and standard error together
};

// Runs a program to its end, showing `on_line` each line as it comes.
Finished capture(Words command, const std::function<void(std::string_view)>& on_line = {});

}  // namespace qpchain::tools

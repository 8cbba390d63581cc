// The values that Open MPI would give its parameters in a job started from here.
#pragma once

#include <map>
#include <optional>

#include "tools/command_line.hpp"

namespace qpchain::tools {

// The first line of a file from `qpchain tune` is this and then the version.
inline constexpr std::string_view tuned_file_heading = "# qpchain tune, format version ";
inline constexpr std::uint64_t tuned_file_version = 1;

struct McaValue {
    std::string text;
    std::string source;  // for people: "--mca", "the environment" or a file and line
};

class McaValues {
public:
    // Looks in mpirun's `arguments` for --mca, -x, --tune and -am. From the weakest source to the
    // strongest: the site's file, the user's, -am, --tune, the environment, the arguments, and the
    // site's override file.
    explicit McaValues(const Words& arguments);

    std::optional<std::string> find(const std::string& name) const;
    const std::map<std::string, McaValue>& all() const { return values_; }
    // Files that were named but cannot be read, and lines that Open MPI would not understand.
    const Words& faults() const { return faults_; }

private:
    void read_arguments(const Words& arguments);
    void read_environment();
    // Of two files in the list, the first counts.
    void read_files(std::string_view list, bool must_exist);
    void read_line(std::string_view line, const std::string& place);
    void set_from_variable(std::string_view assignment, const std::string& source);

    std::map<std::string, McaValue> values_;
    Words faults_;
};

bool is_mca_option(std::string_view word);

// Moves each `--mca NAME VALUE` and `--tune FILE` from `words` to the result.
Words take_mca_arguments(Words& words);

}  // namespace qpchain::tools

// The text that each parameter has in a job, and where it comes from: Open MPI's files, variables
// and options, and qpchain's own variables. Names are always Open MPI's, as in coll_qpchain_report.
#pragma once

#include <map>
#include <optional>

#include "support/text.hpp"

namespace qpchain {

// The first line of a file from `qpchain tune` is this and then the version.
inline constexpr std::string_view tuned_file_heading = "# qpchain tune, format version ";
inline constexpr std::uint64_t tuned_file_version = 1;

// Names parameter files, with commas between.
inline constexpr const char* tune_variable = "QPCHAIN_TUNE";

struct McaValue {
    std::string text;
    std::string source;  // for people: "--mca", "the environment", a variable, or a file and line
    // From a QPCHAIN_ variable or a file that one names, of which Open MPI knows nothing.
    bool is_own = false;
};

struct McaSources {
    // If not, the environment and the usual files are not searched for Open MPI's parameters.
    bool has_open_mpi = true;
    // The folder of openmpi-mca-params.conf.
    std::optional<std::string> site{};
    // The launcher's, of which --mca, -x, --tune and -am count.
    std::vector<std::string> arguments{};
};

class McaValues {
public:
    // From the weakest source to the strongest: the site's file, the user's, QPCHAIN_TUNE, -am,
    // --tune, QPCHAIN_ variables, OMPI_MCA_ variables, the arguments, and the site's override file.
    explicit McaValues(const McaSources& sources);

    std::optional<std::string> find(const std::string& name) const;
    const std::map<std::string, McaValue>& all() const { return values_; }
    // Files that were named but cannot be read, and lines that Open MPI would not understand.
    const std::vector<std::string>& faults() const { return faults_; }
    // The first of them that is in QPCHAIN_TUNE, or empty.
    const std::string& own_fault() const { return own_fault_; }

private:
    void read_arguments(const std::vector<std::string>& arguments);
    void read_own_variables();
    void read_own_files();
    // Of two files in the list, the first counts.
    void read_files(std::string_view list, bool must_exist);
    void read_line(std::string_view line, const std::string& place);
    void set_from_variable(std::string_view assignment, const std::string& source);

    std::map<std::string, McaValue> values_;
    std::vector<std::string> faults_;
    std::string own_fault_;
};

// mpirun takes its long options with one dash or two.
bool is_option(std::string_view word, std::string_view name);
bool is_mca_option(std::string_view word);

// OMPI_MCA_coll_qpchain_report and QPCHAIN_REPORT, for coll_qpchain_report.
std::string mca_variable_for(std::string_view name);
std::string own_variable_for(std::string_view name);

}  // namespace qpchain

#include "tools/launch.hpp"

#include <algorithm>

#include "tools/installation.hpp"
#include "tools/mca_values.hpp"
#include "tools/process.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {
namespace {

constexpr const char* path_parameter = "mca_base_component_path";
constexpr const char* path_variable = "OMPI_MCA_mca_base_component_path";
constexpr const char* pmix_path_variable = "PMIX_MCA_mca_base_component_path";

// Open MPI stops at the first folder that is missing, so qpchain's goes first.
std::string component_path(const McaValues& values) {
    const std::string ours = component_directory();
    if (ours.find(':') != std::string::npos)
        throw Error(cat("Open MPI cannot load from ", ours, ", which has a colon in its name"));
    std::string theirs = values.find(path_parameter).value_or("");
    if (theirs.empty()) theirs = "SYSTEM_DEFAULT:USER_DEFAULT";
    std::vector<std::string_view> folders = split(theirs, ':');
    std::erase(folders, ours);
    if (folders.empty()) folders.emplace_back("SYSTEM_DEFAULT");
    return cat(ours, ":", join(folders, ":"));
}

std::string quoted_for_shell(const std::string& word) {
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view("_-+=/.,:@%").find(static_cast<char>(letter)) != std::string::npos;
    };
    if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return word;
    std::string quoted = "'";
    for (const char letter : word) quoted += letter == '\'' ? "'\\''" : cat(letter);
    return quoted + "'";
}

}  // namespace

// The path goes by the environment, which reaches every program of the job on every node. An
// application file ignores -x, and on Open MPI 5 a line in PMIx's parameter file overrides it.
Words mpirun_command(Words arguments) {
    set_environment_variable(path_variable, component_path(McaValues(arguments)));
    // Open MPI 5 would otherwise give PMIx the same path, and PMIx refuses foreign components.
    if (built_for_release().starts_with("5.") && !environment_variable(pmix_path_variable))
        set_environment_variable(pmix_path_variable, QPCHAIN_PMIX_COMPONENT_DIR);

    Words command{mpirun_program()};
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const std::size_t left = arguments.size() - i;
        if (left > 2 && is_mca_option(arguments[i]) && arguments[i + 1] == path_parameter) {
            i += 2;
        } else if (left > 1 && arguments[i] == "-x" &&
                   arguments[i + 1].starts_with(cat(path_variable, "="))) {
            ++i;
        } else {
            command.push_back(std::move(arguments[i]));
        }
    }
    return command;
}

int run_command(const Words& words) {
    if (!words.empty() && (words[0] == "--help" || words[0] == "-h")) {
        print(R"(Usage: qpchain run [--dry-run] [MPIRUN OPTION...] PROGRAM [ARGUMENT...]
Runs mpirun with qpchain's folder put first in Open MPI's component path, and
ends with mpirun's status. Every node needs qpchain under the same path.

      --dry-run   print the mpirun command instead of running it

  qpchain run -n 4 ./app
  qpchain run -n 64 --hostfile hosts --mca coll_qpchain_report 1 ./app

QPCHAIN_MPIRUN names another mpirun than the one qpchain was configured with.
)");
        return 0;
    }
    const bool dry = !words.empty() && words[0] == "--dry-run";
    if (words.size() == (dry ? 1 : 0)) throw UsageError("no program given");
    Words command = mpirun_command({words.begin() + (dry ? 1 : 0), words.end()});
    if (!dry) replace_process(std::move(command));

    for (std::string& word : command) word = quoted_for_shell(word);
    for (const char* const variable : {path_variable, pmix_path_variable}) {
        if (const auto path = environment_variable(variable))
            print(cat(variable, "=", quoted_for_shell(*path), " "));
    }
    print(join(command, " ") + "\n");
    return 0;
}

}  // namespace qpchain::tools

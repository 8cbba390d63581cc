#include "tools/launch.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "tools/installation.hpp"
#include "tools/job_settings.hpp"
#include "tools/process.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {
namespace {

constexpr const char* path_parameter = "mca_base_component_path";
constexpr const char* path_variable = "OMPI_MCA_mca_base_component_path";
constexpr const char* pmix_path_variable = "PMIX_MCA_mca_base_component_path";
constexpr const char* list_parameter = "mca_base_env_list";

// Open MPI stops at the first folder that is missing, so qpchain's goes first.
std::string component_path(const std::string& component, const McaValues& values) {
    const std::string ours = std::filesystem::path(component).parent_path();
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

// Removes each `--mca PARAMETER VALUE`, which would overrule the environment.
void drop_mca_option(Words& arguments, std::string_view parameter) {
    for (auto word = arguments.begin(); arguments.end() - word > 2;)
        word = is_mca_option(*word) && word[1] == parameter ? arguments.erase(word, word + 3)
                                                            : word + 1;
}

// Removes each `-x VARIABLE=VALUE`, and returns the last value.
std::optional<std::string> take_exported(Words& arguments, std::string_view variable) {
    std::optional<std::string> value;
    for (auto word = arguments.begin(); arguments.end() - word > 1;) {
        const bool matches = *word == "-x" && word[1].starts_with(cat(variable, "="));
        if (matches) value = word[1].substr(variable.size() + 1);
        word = matches ? arguments.erase(word, word + 2) : word + 1;
    }
    return value;
}

// The path goes by the environment, which reaches every program of the job on every node. An
// application file ignores -x, and on Open MPI 5 a line in PMIx's parameter file overrides it.
void load_component(const std::string& component, const McaValues& values, Words& arguments) {
    set_environment_variable(path_variable, component_path(component, values));
    // From 5.0 on, Open MPI would give PMIx the same path, and PMIx refuses foreign components.
    if (!built_for().starts_with("Open MPI 4.") && !environment_variable(pmix_path_variable))
        set_environment_variable(pmix_path_variable, QPCHAIN_PMIX_COMPONENT_DIR);
    drop_mca_option(arguments, path_parameter);
    take_exported(arguments, path_variable);
}

// It goes last, since a sanitizer's runtime must be first.
std::string preload_list(const std::string& library, std::optional<std::string> others) {
    if (library.find_first_of(": ") != std::string::npos)
        throw Error(
            cat("LD_PRELOAD cannot name ", library, ", which has a colon or a space in it"));
    if (!others) others = environment_variable("LD_PRELOAD");
    return others ? cat(*others, ":", library) : library;
}

// Open MPI 4 refuses a job that has both -x and the list, and an application file ignores -x.
void preload_under_open_mpi(const std::string& library, const McaValues& values, Words& arguments) {
    const std::string assignment =
        "LD_PRELOAD=" + preload_list(library, take_exported(arguments, "LD_PRELOAD"));
    const std::string list = values.find(list_parameter).value_or("");
    if (!list.empty() || std::ranges::any_of(arguments, [](const std::string& word) {
            return is_option(word, "app");
        })) {
        drop_mca_option(arguments, list_parameter);
        set_environment_variable(mca_variable_for(list_parameter),
                                 list.empty() ? assignment : cat(list, ";", assignment));
        return;
    }
    Words all{"-x", assignment};
    for (std::string& word : arguments) {
        all.push_back(std::move(word));
        if (all.back() == ":") all.insert(all.end(), {"-x", assignment});
    }
    arguments = std::move(all);
}

// Another launcher knows neither --mca nor --tune, so those become qpchain's variables. The words
// from the program's name on are its own.
void move_parameters_to_environment(Words& arguments) {
    auto program = arguments.begin();
    while (program != arguments.end() && (program->starts_with('-') || !find_program(*program))) {
        // The values of these options can be the names of programs.
        const std::ptrdiff_t length =
            is_mca_option(*program) || is_option(*program, "genv") || is_option(*program, "env") ? 3
            : program->starts_with("-launcher") || program->starts_with("-bootstrap")            ? 2
                                                                                      : 1;
        program += std::min(length, arguments.end() - program);
    }
    Words options(arguments.begin(), program);
    const Words taken = take_mca_arguments(options);
    arguments.insert(arguments.erase(arguments.begin(), program), options.begin(), options.end());

    const McaValues values = values_in_job(taken);
    if (!values.faults().empty()) throw Error(values.faults().front());
    for (const auto& [name, value] : values.all()) {
        if (lower_case(name).starts_with(parameter_prefix)) {
            set_environment_variable(own_variable_for(name), value.text);
        } else if (value.source == "--mca") {
            throw UsageError(cat("--mca ", name,
                                 " is for Open MPI, and this qpchain was built for ", built_for()));
        }
    }
}

void preload_under_other_mpi(const std::string& library, Words& arguments) {
    move_parameters_to_environment(arguments);
    if (!is_hydra(mpirun_program()))
        return set_environment_variable("LD_PRELOAD", preload_list(library, std::nullopt));
    for (auto word = arguments.begin(); arguments.end() - word > 2; ++word) {
        if ((is_option(*word, "genv") || is_option(*word, "env")) && word[1] == "LD_PRELOAD")
            word[2] = preload_list(library, word[2]);
    }
    const Words given{"-genv", "LD_PRELOAD"};
    if (std::search(arguments.begin(), arguments.end(), given.begin(), given.end()) ==
        arguments.end())
        arguments.insert(arguments.begin(), {"-genv", "LD_PRELOAD", preload_list(library, {})});
}

std::set<std::string> whole_environment() {
    std::set<std::string> assignments;
    for (char** variable = environ; *variable != nullptr; ++variable)
        assignments.emplace(*variable);
    return assignments;
}

}  // namespace

Words mpirun_command(Words arguments) {
    const FrontEnd front_end = installed_front_end();
    if (built_for_open_mpi()) {
        const McaValues values = values_in_job(arguments);
        if (!values.own_fault().empty()) throw Error(values.own_fault());
        export_to_open_mpi(values, front_end.is_component);
        (front_end.is_component ? load_component : preload_under_open_mpi)(front_end.file, values,
                                                                           arguments);
    } else {
        preload_under_other_mpi(front_end.file, arguments);
    }
    arguments.insert(arguments.begin(), mpirun_program());
    return arguments;
}

int run_command(const Words& words) {
    if (!words.empty() && (words[0] == "--help" || words[0] == "-h")) {
        print(R"(Usage: qpchain run [--dry-run] [MPIRUN OPTION...] PROGRAM [ARGUMENT...]
Runs mpirun with qpchain loaded, and ends with mpirun's status. It uses the
Open MPI component if that is installed, and otherwise the preload library.
Every node needs qpchain under the same path.

      --dry-run   print the mpirun command instead of running it

  qpchain run -n 4 ./app
  qpchain run -n 64 --hostfile hosts --mca coll_qpchain_report 1 ./app

Under any MPI, --mca coll_qpchain_NAME VALUE or the variable QPCHAIN_NAME sets a
parameter, and --tune FILE or QPCHAIN_TUNE names a file of them.
QPCHAIN_FRONT_END, component or preload, chooses where both are installed.
QPCHAIN_MPIRUN names another mpirun than the one qpchain was configured with.
)");
        return 0;
    }
    const bool dry = !words.empty() && words[0] == "--dry-run";
    if (words.size() == (dry ? 1 : 0)) throw UsageError("no program given");
    const std::set<std::string> before = whole_environment();
    Words command = mpirun_command({words.begin() + (dry ? 1 : 0), words.end()});
    if (!dry) replace_process(std::move(command));

    for (std::string& word : command) word = quoted_for_shell(word);
    for (const std::string& assignment : whole_environment()) {
        const std::size_t value = assignment.find('=') + 1;
        if (!before.contains(assignment))
            print(
                cat(assignment.substr(0, value), quoted_for_shell(assignment.substr(value)), " "));
    }
    print(join(command, " ") + "\n");
    return 0;
}

}  // namespace qpchain::tools

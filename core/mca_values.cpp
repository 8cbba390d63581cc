#include "core/mca_values.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "core/environment.hpp"
#include "support/bytes.hpp"
#include "support/file_descriptor.hpp"
#include "support/parameter.hpp"

namespace qpchain {
namespace {

constexpr std::string_view variable_prefix = "OMPI_MCA_";
constexpr std::string_view own_prefix = "qpchain_";

// Variables that begin like parameters, but belong to the qpchain command, to the build and its
// tests, or to the module systems that name a package's folder.
constexpr std::array<std::string_view, 12> other_variables{
    "tune",        "mpirun", "front_end", "work", "seed",   "check_depth",
    "test_events", "root",   "dir",       "home", "prefix", "version"};

// For a name in either spelling and any letter case. Nothing if it is not qpchain's.
std::optional<std::string> parameter_named(std::string_view written) {
    const std::string name = lower_case(written);
    if (name.starts_with(own_prefix)) return cat(parameter_prefix, name.substr(own_prefix.size()));
    return name.starts_with(parameter_prefix) ? std::optional(name) : std::nullopt;
}

std::string read_parameter_file(const std::string& path) {
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) throw system_failure("cannot read " + path);
    std::string text;
    for (;;) {
        char bytes[4096];
        const ssize_t count = read(file.get(), bytes, sizeof bytes);
        if (count < 0) throw system_failure("cannot read " + path);
        if (count == 0) break;
        text.append(bytes, static_cast<std::size_t>(count));
        if (text.size() > 16 * MiB) throw Error(path + " is too long for a parameter file");
    }
    if (text.find('\0') != std::string::npos)
        throw Error(path + " is not plain text; save it as ASCII or UTF-8");
    if (text.find('\n') == std::string::npos && text.find('\r') != std::string::npos)
        throw Error(path + " ends its lines with CR alone; save it with Unix line ends");
    return text;
}

// Takes the first word, or quoted phrase, off `text`.
std::string_view take_word(std::string_view& text) {
    text = trim(text);
    const bool quoted = text.starts_with('"') || text.starts_with('\'');
    const std::size_t end =
        std::min(text.size(), quoted ? text.find(text[0], 1) : text.find_first_of(" \t"));
    const std::string_view word = text.substr(0, end).substr(quoted ? 1 : 0);
    text.remove_prefix(std::min(text.size(), end + 1));
    return word;
}

bool is_parameter_name(std::string_view name) {
    return !name.empty() && std::all_of(name.begin(), name.end(), [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
    });
}

}  // namespace

bool is_option(std::string_view word, std::string_view name) {
    return word == cat("-", name) || word == cat("--", name);
}

bool is_mca_option(std::string_view word) {
    return is_option(word, "mca") || is_option(word, "gmca") || is_option(word, "omca");
}

std::string mca_variable_for(std::string_view name) {
    return cat(variable_prefix, name);
}

std::string own_variable_for(std::string_view name) {
    std::string variable = cat(own_prefix, name.substr(parameter_prefix.size()));
    for (char& letter : variable)
        letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    return variable;
}

McaValues::McaValues(const McaSources& sources) {
    // These say which files to read, and then overrule them.
    read_own_variables();
    for (char** variable = environ; sources.has_open_mpi && *variable != nullptr; ++variable)
        set_from_variable(*variable, "the environment");
    read_arguments(sources.arguments);
    const std::map<std::string, McaValue> given = values_;
    const std::optional<std::string> named = find("mca_base_param_files");
    const std::string aggregates = find("mca_base_param_file_prefix").value_or("");
    const std::string tuned = find("mca_base_envar_file_prefix").value_or("");

    if (named) {
        if (*named != "none") read_files(*named, true);
    } else if (sources.has_open_mpi) {
        if (sources.site) read_files(*sources.site + "/openmpi-mca-params.conf", false);
        if (const auto home = environment_variable("HOME"))
            read_files(*home + "/.openmpi/mca-params.conf", false);
    }
    read_own_files();
    read_files(aggregates, true);
    read_files(tuned, true);
    for (const auto& [name, value] : given) values_[name] = value;
    if (sources.site) read_files(*sources.site + "/openmpi-mca-params-override.conf", false);
}

std::optional<std::string> McaValues::find(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) return std::nullopt;
    return found->second.text;
}

void McaValues::set_from_variable(std::string_view assignment, const std::string& source) {
    const std::size_t equals = assignment.find('=');
    if (!assignment.starts_with(variable_prefix) || equals == std::string_view::npos) return;
    const std::string name(assignment.substr(0, equals).substr(variable_prefix.size()));
    McaValue& value = values_[name];
    // If export_to_open_mpi has copied a variable of qpchain's, that is the one to name.
    if (!value.is_own || value.text != assignment.substr(equals + 1))
        value = {std::string(assignment.substr(equals + 1)), source};
}

void McaValues::read_own_variables() {
    for (char** variable = environ; *variable != nullptr; ++variable) {
        const std::string_view text = *variable;
        const std::string written(text.substr(0, text.find('=')));
        const std::optional<std::string> name = parameter_named(written);
        // An empty variable counts as unset, as it does for most programs.
        if (!name || text.size() <= written.size() + 1 ||
            std::ranges::count(other_variables, name->substr(parameter_prefix.size())) > 0)
            continue;
        values_[*name] = {std::string(text.substr(written.size() + 1)), written, true};
    }
}

void McaValues::read_own_files() {
    const std::map<std::string, McaValue> weaker = std::exchange(values_, {});
    const std::size_t earlier_faults = faults_.size();
    read_files(environment_variable(tune_variable).value_or(""), true);
    if (faults_.size() > earlier_faults)
        own_fault_ = cat(tune_variable, ": ", faults_[earlier_faults]);
    for (const auto& [written, value] : std::exchange(values_, weaker)) {
        if (const std::optional<std::string> name = parameter_named(written))
            values_[*name] = {value.text, value.source, true};
    }
}

void McaValues::read_arguments(const std::vector<std::string>& arguments) {
    for (std::size_t i = 0; i + 1 < arguments.size(); ++i) {
        const std::string& option = arguments[i];
        const std::string& next = arguments[i + 1];
        if (is_mca_option(option) && i + 2 < arguments.size())
            values_[next] = {arguments[i + 2], "--mca"};
        if (is_option(option, "x")) set_from_variable(next, "-x");
        if (is_option(option, "tune")) values_["mca_base_envar_file_prefix"] = {next, "--tune"};
        if (is_option(option, "am")) values_["mca_base_param_file_prefix"] = {next, "-am"};
    }
}

void McaValues::read_files(std::string_view list, bool must_exist) {
    const std::vector<std::string_view> paths = split(list, ',');
    for (auto next = paths.rbegin(); next != paths.rend(); ++next) {
        const std::string path(*next);
        if (path.empty() || (!must_exist && access(path.c_str(), F_OK) != 0)) continue;
        std::string text;
        try {
            text = read_parameter_file(path);
        } catch (const Error& error) {
            faults_.emplace_back(error.what());
        }
        int number = 0;
        bool in_comment = false;
        for (std::string_view line : split(text, '\n')) {
            ++number;
            in_comment = in_comment || line.starts_with("/*");
            if (in_comment) {
                const std::size_t end = line.find("*/");
                in_comment = end == std::string_view::npos;
                line = in_comment ? "" : trim(line.substr(end + 2));
            }
            read_line(line, cat(path, ":", number));
        }
    }
}

void McaValues::read_line(std::string_view line, const std::string& place) {
    if (line.starts_with(tuned_file_heading) &&
        parse_number(line.substr(tuned_file_heading.size())) != tuned_file_version)
        faults_.push_back(cat(place, ": this release knows format version ", tuned_file_version,
                              " only; run `qpchain tune` again"));
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) return;

    if (line.starts_with('-')) {
        for (std::string_view option = take_word(line); !option.empty(); option = take_word(line)) {
            const std::string name(take_word(line));
            if (is_mca_option(option)) values_[name] = {std::string(take_word(line)), place};
            if (is_option(option, "x")) set_from_variable(name, place);
        }
        return;
    }
    const std::size_t equals = line.find('=');
    const std::string name(trim(line.substr(0, equals)));
    if (equals != std::string_view::npos && is_parameter_name(name))
        values_[name] = {std::string(trim(line.substr(equals + 1))), place};
    else if (line.starts_with("\xef\xbb\xbf"))
        faults_.push_back(place + ": Open MPI cannot read a byte order mark; save without one");
    else
        faults_.push_back(place + ": write NAME = VALUE, or start the line with #");
}

}  // namespace qpchain

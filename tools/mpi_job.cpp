#include "tools/mpi_job.hpp"

#include <algorithm>
#include <filesystem>
#include <future>
#include <set>

#include "support/bytes.hpp"
#include "support/output_file.hpp"
#include "tools/job_settings.hpp"
#include "tools/launch.hpp"

namespace qpchain::tools {
namespace {

class SavedEnvironment {
public:
    SavedEnvironment() {
        for (char** variable = environ; *variable != nullptr; ++variable)
            saved_.emplace_back(*variable);
    }
    SavedEnvironment(const SavedEnvironment&) = delete;
    SavedEnvironment& operator=(const SavedEnvironment&) = delete;
    ~SavedEnvironment() {
        clearenv();
        for (const std::string& each : saved_) {
            if (const std::size_t equals = each.find('='); equals != std::string::npos)
                setenv(each.substr(0, equals).c_str(), &each[equals + 1], 0);
        }
    }

private:
    Words saved_;
};

// Open MPI refuses a parameter that is given twice, and the user may have given one of the job's
// own.
Words without_repeats(Words arguments) {
    std::set<std::string> names;
    for (auto word = arguments.begin(); arguments.end() - word > 2;) {
        const bool repeats = is_mca_option(*word) && word[1].starts_with(parameter_prefix) &&
                             !names.insert(word[1]).second;
        word = repeats ? arguments.erase(word, word + 3) : word + 1;
    }
    return arguments;
}

JobResult run_command_within(const Words& command, unsigned limit_seconds) {
    const auto began = std::chrono::steady_clock::now();
    const Words limit = limit_seconds == 0
                            ? Words()
                            : Words{find_program("timeout").value_or("timeout"), "--foreground",
                                    "--kill-after=5", cat(limit_seconds)};
    JobResult result{capture(limit + command), command};
    result.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    result.has_timed_out =
        result.status != 0 && limit_seconds != 0 && result.seconds >= limit_seconds;
    return result;
}

}  // namespace

std::string JobResult::transcript() const {
    return cat("$ ", join(command, " "), "\n", trim(output));
}

std::vector<Words> JobResult::csv_rows(std::size_t fields) const {
    std::vector<Words> rows;
    for (const std::string_view line : split(output, '\n')) {
        const std::vector<std::string_view> row = split(line, ',');
        if (row.size() == fields && parse_number(row[1])) rows.emplace_back(row.begin(), row.end());
    }
    return rows;
}

Words parameter_option(std::string_view name, const std::string& value) {
    return {"--mca", cat(parameter_prefix, name), value};
}

Words operator+(Words first, const Words& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

std::vector<JobResult> run_jobs(const std::vector<Words>& jobs, unsigned limit_seconds) {
    constexpr std::size_t most_at_once = 32;
    const SavedEnvironment saved;
    std::vector<Words> commands;
    for (const Words& job : jobs) {
        const SavedEnvironment untouched;
        commands.push_back(mpirun_command(without_repeats(job)));
    }
    // For the environment that they all need.
    if (!jobs.empty()) mpirun_command(without_repeats(jobs.front()));
    std::vector<JobResult> results;
    while (results.size() < commands.size()) {
        std::vector<std::future<JobResult>> running;
        for (std::size_t next = results.size();
             next < commands.size() && running.size() < most_at_once; ++next)
            running.push_back(
                std::async(std::launch::async, run_command_within, commands[next], limit_seconds));
        for (std::future<JobResult>& job : running) results.push_back(job.get());
    }
    return results;
}

Words take_mpirun_options(Words& words) {
    const auto dashes = std::ranges::find(words, "--");
    const Words after(dashes == words.end() ? dashes : dashes + 1, words.end());
    words.erase(dashes, words.end());
    return take_mca_arguments(words) + after;
}

std::string read_whole_file(const std::string& path) {
    constexpr std::size_t most_bytes = 256 * MiB;
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string text;
    for (std::string piece(64 * KiB, '\0'); text.size() <= most_bytes;) {
        const ssize_t count = file ? read(file.get(), piece.data(), piece.size()) : -1;
        if (count < 0) throw system_failure("cannot read " + path);
        if (count == 0) return text;
        text.append(piece, 0, static_cast<std::size_t>(count));
    }
    throw Error(cat(path, " is longer than ", format_bytes(most_bytes)));
}

void require_writable(const std::string& path) {
    std::error_code ignored;
    const bool is_new = !std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
    OutputFile(path).close();
    if (is_new) unlink(path.c_str());
}

void write_whole_file(const std::string& path, std::string_view text) {
    OutputFile file(path);
    file.write(text);
    if (const std::string fault = file.close(); !fault.empty()) throw Error(fault);
}

}  // namespace qpchain::tools

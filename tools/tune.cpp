// Times the algorithms with qpchain-bench. An algorithm is forced for a whole job, so job k forces
// the k-th of every collective. A machine's speed drifts from job to job; each job therefore
// scores its algorithms against the component below, with which they alternate.
#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "support/bytes.hpp"
#include "support/file_descriptor.hpp"
#include "tools/installation.hpp"
#include "tools/job_settings.hpp"
#include "tools/launch.hpp"
#include "tools/process.hpp"
#include "tools/subcommands.hpp"
#include "tools/tuning.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view tune_synopsis = R"(Usage: qpchain tune [OPTION...] [-- MPIRUN OPTION...]
Times every algorithm on this allocation and writes a parameter file.

  qpchain tune -n 16,64 -o site.conf -- --hostfile hosts
  qpchain run --tune site.conf -n 64 --hostfile hosts ./app
)";

struct TuneOptions {
    std::set<std::uint64_t> ranks{0};  // 0 leaves it to mpirun
    std::set<std::uint64_t> sizes;
    std::set<Collective> collectives;
    std::string output = "qpchain-tuned.conf";
    int rounds = 3;
    int trial_ms = 2;
    Words mpirun_options;
};

struct TuneJob {
    std::uint64_t ranks;
    std::map<Collective, const Algorithm*> forced;
    std::size_t rows;  // that the benchmark will print
};

std::set<std::uint64_t> parse_multiples(std::string_view list, std::uint64_t unit,
                                        std::uint64_t most) {
    std::set<std::uint64_t> numbers;
    for (const std::string_view text : split(list, ',')) {
        const auto number = parse_bytes(text);
        if (!number || *number == 0 || *number > most || *number % unit != 0)
            throw Error(cat("use a list of ", unit == 1 ? "numbers" : cat("multiples of ", unit),
                            " from ", unit, " to ", most));
        numbers.insert(*number);
    }
    return numbers;
}

std::set<Collective> parse_tunable(std::string_view list) {
    std::vector<Collective> tunable;
    std::vector<std::string_view> names;
    for (std::size_t i = 0; i < collective_count; ++i) {
        // The others cannot choose by size.
        const auto collective = static_cast<Collective>(i);
        if (!ranks_agree_on_bytes(collective)) continue;
        tunable.push_back(collective);
        names.push_back(collective_names[i]);
    }
    if (lower_case(list) == "all") return {tunable.begin(), tunable.end()};
    std::set<Collective> chosen;
    for (const std::string_view name : split(list, ','))
        chosen.insert(tunable[parse_choice(name, names)]);
    return chosen;
}

// Job 0 forces nothing. Barriers have jobs of their own, since one precedes every timed call.
void plan_round(const TuneOptions& options, std::uint64_t ranks, std::vector<TuneJob>& jobs) {
    for (const bool barriers : {true, false}) {
        for (std::size_t k = 0;; ++k) {
            TuneJob job{ranks, {}, 0};
            for (const Collective collective : options.collectives) {
                const std::span<const Algorithm> algorithms = algorithms_of(collective);
                if ((collective == Collective::barrier) != barriers || k > algorithms.size())
                    continue;
                job.forced[collective] = k == 0 ? nullptr : &algorithms[k - 1];
                job.rows += barriers ? 1 : options.sizes.size();
            }
            if (job.forced.empty()) break;
            jobs.push_back(std::move(job));
        }
    }
}

// On a terminal it redraws one line; in a log it adds a line for each tenth.
class ProgressBar {
public:
    explicit ProgressBar(std::size_t total) : total_(total) { draw(); }
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar() {
        if (terminal_) std::fputc('\n', stderr);
    }

    void advance() {
        done_ = std::min(total_, done_ + 1);
        if (terminal_ || done_ * 10 / total_ != (done_ - 1) * 10 / total_) draw();
    }

private:
    void draw() const {
        constexpr int width = 40;
        const std::string bar(done_ * width / total_, '#');
        std::fprintf(stderr, "[%-*s] %3zu%%  %zu of %zu timings%c", width, bar.c_str(),
                     done_ * 100 / total_, done_, total_, terminal_ ? '\r' : '\n');
    }

    std::size_t total_;
    std::size_t done_ = 0;
    bool terminal_ = isatty(STDERR_FILENO) != 0;
};

Words job_command(const TuneOptions& options, const TuneJob& job) {
    Words words = options.mpirun_options;
    if (job.ranks != 0) words.insert(words.end(), {"-n", cat(job.ranks)});
    words.insert(words.end(), {"--mca", cat(parameter_prefix, "report"), "1"});
    Words names;
    for (const auto& [collective, algorithm] : job.forced) {
        names.emplace_back(name_of(collective));
        words.insert(words.end(), {"--mca", cat(parameter_prefix, names.back(), "_algorithm"),
                                   algorithm != nullptr ? cat(algorithm->name) : "auto"});
    }
    Words sizes;
    for (const std::uint64_t size : options.sizes) sizes.push_back(cat(size));
    words.insert(words.end(),
                 {bench_program(), "--compare", "--csv", "--trials", "5", "--trial-ms",
                  cat(options.trial_ms), "--sizes", join(sizes, ","), join(names, ",")});
    return mpirun_command(words);
}

// Reads `name,bytes,us,stock_us,speedup,ranks`. False for any other line.
bool record_row(std::string_view line, const TuneJob& job, Timings& timings) {
    const std::vector<std::string_view> fields = split(line, ',');
    if (fields.size() != 6) return false;
    const auto bytes = parse_number(fields[1]);
    const auto ranks = parse_number(fields[5]);
    const double speedup = std::strtod(std::string(fields[4]).c_str(), nullptr);
    for (const auto& [collective, algorithm] : job.forced) {
        if (fields[0] != name_of(collective) || !bytes || !ranks) continue;
        // A speedup too small to print is still a timing.
        timings[collective][*ranks][*bytes][algorithm].push_back(std::max(speedup, 1e-4));
        return true;
    }
    return false;
}

void run_job(const TuneOptions& options, const TuneJob& job, Timings& timings, ProgressBar& bar) {
    std::size_t rows = 0;
    const Words command = job_command(options, job);
    const Finished finished = capture(command, [&](std::string_view line) {
        if (!record_row(line, job, timings)) return;
        ++rows;
        bar.advance();
    });
    const auto failure = [&](const std::string& what) {
        return Error(cat(what, "\n$ ", join(command, " "), "\n", trim(finished.output)));
    };
    if (finished.status != 0) throw failure(cat("a job ended with status ", finished.status));
    if (rows != job.rows) throw failure(cat("a job printed ", rows, " of ", job.rows, " timings"));
    for (const auto& [collective, algorithm] : job.forced) {
        const std::string proof =
            cat("qpchain: collective=", name_of(collective),
                " algorithm=", algorithm != nullptr ? cat(algorithm->name, " ") : "");
        if (finished.output.find(proof) == std::string::npos)
            throw failure(cat("the algorithm did not run: the report lacks \"", proof, "\""));
    }
}

// Fails before the timings rather than after them, and leaves the file as it was.
void require_writable(const std::string& path) {
    if (FileDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)))
        unlink(path.c_str());
    else if (errno != EEXIST || !FileDescriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC)))
        throw system_failure("cannot write " + path);
}

void write_file(const std::string& path, std::string_view text) {
    const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    while (!text.empty()) {
        const ssize_t count = file ? write(file.get(), text.data(), text.size()) : -1;
        if (count < 0) throw system_failure("cannot write " + path);
        text.remove_prefix(static_cast<std::size_t>(count));
    }
}

}  // namespace

int tune_command(const Words& words) {
    TuneOptions options;
    options.collectives = parse_tunable("all");
    for (std::uint64_t size = 8; size <= 2 * MiB; size *= 4) options.sizes.insert(size);

    CommandLine line(tune_synopsis);
    line.value("-n --ranks LIST", "job sizes, such as 16,64 (default: every slot)",
               [&](std::string_view text) { options.ranks = parse_multiples(text, 1, 1 << 24); });
    line.value("-s --sizes LIST", "message sizes (default 8,32,128 and so on to 2M)",
               [&](std::string_view text) { options.sizes = parse_multiples(text, 4, GiB); });
    line.value("-c --collectives LIST", "(default: all that choose by size)",
               [&](std::string_view text) { options.collectives = parse_tunable(text); });
    line.text("-o --output FILE", "(default qpchain-tuned.conf)", options.output);
    line.number("--rounds N", "times to run each job", options.rounds, 1, 100);
    line.number("--trial-ms N", "the length of a trial", options.trial_ms, 1, 10'000);

    const auto dashes = std::find(words.begin(), words.end(), "--");
    Words own(words.begin(), dashes);
    options.mpirun_options = take_mca_arguments(own);
    if (dashes != words.end())
        options.mpirun_options.insert(options.mpirun_options.end(), dashes + 1, words.end());
    if (!parse_or_help(line, own, 0)) return 0;
    require_writable(options.output);

    std::vector<TuneJob> jobs;
    for (const std::uint64_t ranks : options.ranks)
        for (int round = 0; round < options.rounds; ++round) plan_round(options, ranks, jobs);
    std::size_t rows = 0;
    for (const TuneJob& job : jobs) rows += job.rows;

    Timings timings;
    {
        ProgressBar bar(rows);
        for (const TuneJob& job : jobs) run_job(options, job, timings, bar);
    }
    const std::string text = parameter_file_from(timings);
    print(text);
    write_file(options.output, text);
    std::fprintf(stderr, "Wrote %s\n", options.output.c_str());
    return 0;
}

}  // namespace qpchain::tools

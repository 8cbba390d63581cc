// `qpchain tune`. A machine's speed drifts from job to job, so each job scores its rules against
// the MPI library, with which qpchain-bench lets them alternate.
#include <unistd.h>

#include "support/bytes.hpp"
#include "tools/installation.hpp"
#include "tools/mpi_job.hpp"
#include "tools/profile_view.hpp"
#include "tools/subcommands.hpp"
#include "tools/tuning.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view tune_synopsis = R"(Usage: qpchain tune [OPTION...] [-- MPIRUN OPTION...]
Times every algorithm on this allocation, confirms each winner in fresh runs, and
writes a parameter file with the evidence. If it is interrupted, the file has the
collectives that were finished.

  qpchain tune -n 16,64 -o site.conf -- --hostfile hosts
  qpchain tune --profile app.json -o app.conf -- --hostfile hosts
  qpchain run --tune site.conf -n 64 --hostfile hosts ./app
)";

struct TuneOptions {
    std::set<std::uint64_t> ranks;
    std::set<std::uint64_t> sizes;
    std::set<Collective> collectives;
    std::string profile;
    std::string output = "qpchain-tuned.conf";
    Rounds rounds;
    int trial_ms = 2;
    Words mpirun_options;

    bool uses_every_slot() const { return ranks.empty() && profile.empty(); }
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

std::uint64_t count_slots(const TuneOptions& options) {
    const JobResult job = run_job(options.mpirun_options + Words{bench_program(), "--csv", "-i",
                                                                 "1", "--trials", "1", "barrier"});
    // name,bytes,us,ranks
    for (const Words& row : job.csv_rows(4)) {
        const std::optional<std::uint64_t> ranks = parse_number(row[3]);
        if (job.status == 0 && row[0] == "barrier" && ranks > 0U) return *ranks;
    }
    throw job.failure(cat("a job to count the slots ended with status ", job.status));
}

TunedSizes sizes_to_time(const TuneOptions& options, Collective collective, std::uint64_t ranks) {
    if (collective == Collective::barrier) return {{0, {0, 0}}};
    if (!options.sizes.empty()) return sizes_with_reach(options.sizes);
    std::set<std::uint64_t> sizes;
    for (std::uint64_t size = 8; size <= 2 * MiB; size *= 4) sizes.insert(size);
    return sizes_with_reach(affordable_sizes(sizes, collective, ranks));
}

TuningPlan plan_of(const TuneOptions& options) {
    if (!options.profile.empty()) {
        if (!options.ranks.empty() || !options.sizes.empty())
            throw UsageError(
                "--profile gives the ranks and the sizes; leave out --ranks and --sizes");
        TuningPlan plan = plan_from(read_profile(options.profile));
        std::erase_if(plan, [&](const auto& part) {
            return !options.collectives.contains(part.first.first);
        });
        if (plan.empty()) throw Error(options.profile + " has no call that can be tuned");
        return plan;
    }
    TuningPlan plan;
    for (const std::uint64_t ranks :
         options.uses_every_slot() ? std::set{count_slots(options)} : options.ranks) {
        for (const Collective collective : options.collectives)
            plan[{collective, ranks}] = sizes_to_time(options, collective, ranks);
    }
    return plan;
}

// On a terminal it redraws one line; in a log it adds a line for each tenth.
class ProgressBar {
public:
    explicit ProgressBar(int jobs) : total_(jobs) {}
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar() {
        if (terminal_ && done_ > 0) std::fputc('\n', stderr);
    }

    void add_job(double seconds) {
        seconds_ += seconds;
        ++done_;
        draw();
    }
    // Algorithms that lose everywhere drop out, which saves jobs.
    void set_jobs_left(int jobs) {
        total_ = done_ + jobs;
        draw();
    }

private:
    void draw() {
        constexpr int width = 30;
        const int percent = 100 * done_ / std::max(total_, done_);
        if (!terminal_ && percent / 10 <= shown_tenth_) return;
        shown_tenth_ = percent / 10;
        const auto left = static_cast<long>(seconds_ / done_ * std::max(0, total_ - done_));
        std::fprintf(stderr, "[%-*s] %3d%%  about %ld:%02ld left  %c", width,
                     std::string(static_cast<std::size_t>(percent * width / 100), '#').c_str(),
                     percent, left / 60, left % 60, terminal_ ? '\r' : '\n');
    }

    int total_;
    int done_ = 0;
    int shown_tenth_ = -1;
    double seconds_ = 0;
    bool terminal_ = isatty(STDERR_FILENO) != 0;
};

// A Timer for one collective and one number of ranks.
struct BenchTimer {
    Scores operator()(const std::vector<Rule>& rules, const std::set<std::uint64_t>& sizes) const {
        const std::string name(name_of(collective));
        Words listed;
        for (const std::uint64_t size : sizes)
            listed.push_back(cat(std::max<std::uint64_t>(size, 4)));
        const JobResult job = run_job(
            parameter_option("report", "1") +
            parameter_option(name + "_algorithm", format_rules(rules)) + options.mpirun_options +
            (options.uses_every_slot() ? Words() : Words{"-n", cat(ranks)}) +
            Words{bench_program(), "--compare", "--to-last-rank", "--csv", "--trials", "5",
                  "--trial-ms", cat(options.trial_ms), "--sizes", join(listed, ","), name});
        if (job.status != 0) throw job.failure(cat("a job ended with status ", job.status));

        // name,bytes,us,stock_us,speedup,last_us,last_speedup,ranks
        Scores scores;
        // A speedup too small to print is still a timing.
        const auto speedup = [](const std::string& text) {
            return std::max(std::strtod(text.c_str(), nullptr), 1e-4);
        };
        for (const Words& row : job.csv_rows(8)) {
            if (row[0] != name || !sizes.contains(*parse_number(row[1]))) continue;
            scores[*parse_number(row[1])] = {speedup(row[4]), speedup(row[6])};
        }
        if (scores.size() != sizes.size())
            throw job.failure(
                cat("a job printed ", scores.size(), " of ", sizes.size(), " timings"));
        for (const Rule& rule : rules.empty() ? std::vector<Rule>(1) : rules) {
            const std::string proof =
                cat("qpchain: collective=", name,
                    " algorithm=", rule.algorithm != nullptr ? cat(rule.algorithm->name, " ") : "");
            if (job.output.find(proof) == std::string::npos)
                throw job.failure(
                    cat("the algorithm did not run: the report lacks \"", proof, "\""));
        }
        bar.add_job(job.seconds);
        return scores;
    }

    const TuneOptions& options;
    ProgressBar& bar;
    Collective collective;
    std::uint64_t ranks;
};

// Returns the file's text.
std::string carry_out(TuningPlan plan, const TuneOptions& options) {
    const auto jobs_left = [&] {
        int jobs = 0;
        for (const auto& part : plan) jobs += options.rounds.jobs(part.first.first);
        return jobs;
    };
    ProgressBar bar(jobs_left());
    TunedFile file;
    std::string text;
    while (!plan.empty()) {
        const auto part = plan.extract(plan.begin());
        const BenchTimer timer{options, bar, part.key().first, part.key().second};
        const std::vector<Finding> findings =
            tune(timer.collective, part.mapped(), options.rounds, timer);
        file.add(timer.collective, timer.ranks, findings);
        std::set<Collective> unfinished;
        for (const auto& other : plan) unfinished.insert(other.first.first);
        text = file.text(unfinished);
        write_whole_file(options.output, text);
        bar.set_jobs_left(jobs_left());
    }
    return text;
}

}  // namespace

int tune_command(const Words& words) {
    TuneOptions options;
    options.collectives = parse_tunable("all");

    CommandLine line(tune_synopsis);
    line.value("-n --ranks LIST", "job sizes, such as 16,64 (default: every slot)",
               [&](std::string_view text) { options.ranks = parse_multiples(text, 1, 1 << 24); });
    line.value("-s --sizes LIST",
               "message sizes (default 8,32,128 and so on to 2M,\n"
               "but no more than 16M in a rank's buffer); a winner\n"
               "at the largest is also timed at twice that size",
               [&](std::string_view text) { options.sizes = parse_multiples(text, 4, GiB); });
    line.value("-c --collectives LIST", "(default: all that choose by size)",
               [&](std::string_view text) { options.collectives = parse_tunable(text); });
    line.text("-p --profile FILE", "only the calls, sizes and rank counts in this profile",
              options.profile);
    line.text("-o --output FILE", "(default qpchain-tuned.conf)", options.output);
    line.number("--rounds N", "times to screen each algorithm", options.rounds.screening, 1, 100);
    line.number("--confirm N", "fresh pairs of runs for the winners", options.rounds.confirming, 3,
                100);
    line.number("--trial-ms N", "the length of a trial", options.trial_ms, 1, 10'000);

    Words own = words;
    options.mpirun_options = take_mpirun_options(own);
    if (!parse_or_help(line, own, 0)) return 0;
    require_writable(options.output);
    print(carry_out(plan_of(options), options));
    std::fprintf(stderr, "Wrote %s\n", options.output.c_str());
    return 0;
}

}  // namespace qpchain::tools

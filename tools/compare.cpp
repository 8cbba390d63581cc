// `qpchain compare`. Only qpchain can time the collectives of any program, in any language. So the
// program runs in three ways: without qpchain, for the whole time; with qpchain timing the calls
// but leaving them all to the MPI library; and with qpchain.
#include <unistd.h>

#include <filesystem>

#include "chain/collective.hpp"
#include "tools/mpi_job.hpp"
#include "tools/profile_view.hpp"
#include "tools/statistics.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view compare_synopsis =
    R"(Usage: qpchain compare [--rounds N] [MPIRUN OPTION...] PROGRAM [ARGUMENT...]
Runs a program with and without qpchain, in turn, and compares the time in blocking
collectives and the whole time. A round is three runs. The program gets no input,
and its output is shown only if it fails.

  qpchain compare -n 16 ./app
)";

enum Side : std::uint8_t { stock, timed_stock, with_qpchain, side_count };

// In the working folder, which rank 0 can see even if it runs on another node.
class TemporaryProfile {
public:
    TemporaryProfile() { require_writable(path); }
    TemporaryProfile(const TemporaryProfile&) = delete;
    TemporaryProfile& operator=(const TemporaryProfile&) = delete;
    ~TemporaryProfile() { unlink(path.c_str()); }

    const std::string path = std::filesystem::absolute(cat(".qpchain-compare-", getpid(), ".json"));
};

Words parameters_of(Side side, const std::string& profile) {
    if (side == stock) return parameter_option("priority", "-1");
    Words options = parameter_option("profile", profile);
    if (side == with_qpchain) return options;
    for (const std::string_view collective : collective_names)
        options = std::move(options) + parameter_option(cat(collective, "_algorithm"), "library");
    return options + parameter_option("reproducible", "0");
}

struct Times {
    std::vector<double> whole;
    std::vector<double> in_collectives;
};

void run_side(Side side, const Words& arguments, Times& times) {
    const TemporaryProfile file;
    const JobResult job = run_job(parameters_of(side, file.path) + arguments);
    if (job.status != 0) {
        throw job.failure(cat("the program ended with status ", job.status,
                              side == stock ? ", without qpchain" : ", with qpchain"));
    }
    times.whole.push_back(job.seconds);
    if (side == stock) return;
    std::error_code ignored;
    if (std::filesystem::file_size(file.path, ignored) + 1 <= 1) {
        throw job.failure(
            "the program has left no profile: it does not use this MPI library or call "
            "MPI_Finalize, qpchain was not loaded, or rank 0 cannot see this folder");
    }
    times.in_collectives.push_back(
        read_profile(file.path).mean_of(&Profile::Process::collective_seconds));
}

Words comparison_row(const std::string& name, const std::vector<double>& before,
                     const std::vector<double>& after) {
    const auto spread = [](const std::vector<double>& times) {
        return cat(seconds_text(median_of(times)), " (", seconds_text(std::ranges::min(times)),
                   " to ", seconds_text(std::ranges::max(times)), ")");
    };
    if (std::ranges::min(before) <= 0 || std::ranges::min(after) <= 0)
        return {name, spread(before), spread(after),
                "the program makes no blocking collective call"};
    std::vector<double> ratios;
    for (std::size_t round = 0; round < before.size(); ++round)
        ratios.push_back(before[round] / after[round]);
    const Ratio speedup(ratios);
    return {name, spread(before), spread(after), speedup.text(),
            speedup.is_noise() ? "within the noise"
            : speedup.mean > 1 ? "faster"
                               : "slower"};
}

}  // namespace

int compare_command(const Words& words) {
    // Its own options come first, and all the rest is mpirun's.
    std::size_t own_count = 0;
    while (own_count < words.size()) {
        const std::string& word = words[own_count];
        if (word != "-h" && word != "--help" && !word.starts_with("--rounds")) break;
        own_count = std::min(words.size(), own_count + (word == "--rounds" ? 2 : 1));
    }
    const auto rest = words.begin() + static_cast<std::ptrdiff_t>(own_count);
    int rounds = 5;
    CommandLine line(compare_synopsis);
    line.number("--rounds N", "more of them resolve smaller differences", rounds, 2, 1000);
    if (!parse_or_help(line, {words.begin(), rest}, 0)) return 0;
    if (rest == words.end()) throw UsageError("no program given");
    const Words arguments(rest + (*rest == "--" ? 1 : 0), words.end());

    std::array<Times, side_count> times;
    for (int round = 0; round < rounds; ++round) {
        // No side always runs first, or after the same other.
        for (int turn = 0; turn < side_count; ++turn) {
            const auto side = static_cast<Side>(
                (round + (round % 2 == 0 ? turn : side_count - turn)) % side_count);
            run_side(side, arguments, times[side]);
        }
        std::fprintf(stderr, "round %d of %d: %s without qpchain, %s with it\n", round + 1, rounds,
                     seconds_text(times[stock].whole.back()).c_str(),
                     seconds_text(times[with_qpchain].whole.back()).c_str());
    }
    print("\n" + format_columns(
                     {{"", "without qpchain", "with qpchain", "speedup"},
                      comparison_row("in collectives", times[timed_stock].in_collectives,
                                     times[with_qpchain].in_collectives),
                      comparison_row("whole run", times[stock].whole, times[with_qpchain].whole)}));
    print(
        cat("\nTimes are the median and the range of ", rounds,
            " runs; a speedup has its 95% interval.\n"
            "The time in collectives is the mean rank's, and includes waiting for late ranks.\n"));
    return 0;
}

}  // namespace qpchain::tools

// qpchain-bench: a plain MPI program that times collectives under whatever component runs them.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "bench/costs.hpp"
#include "bench/timing.hpp"
#include "bench/workload.hpp"
#include "qpchain_config.h"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::bench {
namespace {

std::vector<std::size_t> sizes_for(const Options& options, Collective collective) {
    return collective == Collective::barrier ? std::vector<std::size_t>{0} : options.sizes;
}

void print_method(const Options& options, bool loaded) {
    static constexpr std::string_view buffers[] = {"the same buffers", "new contents",
                                                   "new addresses"};
    print(cat("# qpchain-bench " PACKAGE_VERSION ": ", world_size(), " ranks, qpchain ",
              loaded ? "loaded" : "not loaded", "\n"));
    if (options.benchmarks.empty()) return;
    print(cat("# Datatype ", name_of(options.type), options.in_place ? " in place, " : ", ",
              buffers[static_cast<std::size_t>(options.buffers)], " for each call, ",
              options.back_to_back ? "back to back" : "a barrier between calls", "\n# Medians of ",
              options.trials, " trials; results checked ",
              options.check_every_call ? "after every call\n" : "before and after them\n"));
    if (options.overlap != Pause::none)
        print(cat("# The application ", options.overlap == Pause::sleep ? "sleeps" : "spins",
                  ". Hidden = (Call + Pause - Together) / Call\n"));
}

std::vector<Cell> latency_cells(const Options& options, const Latency& latency) {
    std::vector<Cell> cells{{"Avg Latency(us)", "us", latency.average * 1e6, 3}};
    if (options.full) {
        cells.push_back({"Min Latency(us)", "min_us", latency.fastest * 1e6, 3});
        cells.push_back({"Max Latency(us)", "max_us", latency.slowest * 1e6, 3});
        cells.push_back({"Iterations", "calls", latency.calls, 0});
    }
    if (options.compare) {
        cells.push_back({"Stock(us)", "stock_us", latency.stock * 1e6, 3});
        cells.push_back({"Speedup", "speedup", latency.speedup, options.csv ? 3 : 2});
    }
    if (options.to_last_rank) {
        cells.push_back({"To last rank(us)", "last_us", latency.to_last_rank * 1e6, 3});
        if (options.compare)
            cells.push_back(
                {"Its speedup", "last_speedup", latency.speedup_to_last_rank, options.csv ? 3 : 2});
    }
    return cells;
}

std::vector<Cell> overlap_cells(const std::vector<Overlap>& sides) {
    const Overlap& overlap = sides.front();
    std::vector<Cell> cells{{"Call(us)", "call_us", overlap.call * 1e6, 2},
                            {"Pause(us)", "pause_us", overlap.pause * 1e6, 2},
                            {"Together(us)", "together_us", overlap.together * 1e6, 2},
                            {"Start(us)", "start_us", overlap.in_start * 1e6, 2},
                            {"Wait(us)", "wait_us", overlap.in_wait * 1e6, 2},
                            {"Hidden(%)", "hidden_percent", overlap.hidden() * 100, 1}};
    if (sides.size() > 1) {
        cells.push_back({"Stock call(us)", "stock_call_us", sides[1].call * 1e6, 2});
        cells.push_back({"Stock hidden(%)", "stock_hidden_percent", sides[1].hidden() * 100, 1});
    }
    return cells;
}

class Speedups {
public:
    void add(double speedup, const std::string& where) {
        log_sum_ += std::log(speedup);
        if (count_++ == 0 || speedup < least_) {
            least_ = speedup;
            least_where_ = where;
        }
    }

    void print_summary() const {
        if (count_ < 2) return;
        char line[160];
        std::snprintf(line, sizeof line, "\n# Speedup: geometric mean %.2f, least %.2f (%s)\n",
                      std::exp(log_sum_ / count_), least_, least_where_.c_str());
        print(line);
    }

private:
    int count_ = 0;
    double log_sum_ = 0;
    double least_ = 0;
    std::string least_where_;
};

void run_benchmarks(const Options& options) {
    ResultTable table(options.csv);
    Speedups speedups;
    for (const Benchmark benchmark : options.benchmarks) {
        const std::string name = name_of(benchmark.collective, benchmark.form);
        const auto sides = make_sides(options.compare, Workload::needs_ring(benchmark.collective));
        for (const std::size_t bytes : sizes_for(options, benchmark.collective)) {
            std::vector<Cell> cells;
            if (options.overlap == Pause::none) {
                const Latency latency = measure_latency(options, benchmark, bytes, sides);
                speedups.add(latency.speedup, cat(name, ", ", format_bytes(bytes)));
                cells = latency_cells(options, latency);
            } else {
                cells = overlap_cells(measure_overlap(options, benchmark, bytes, sides));
            }
            cells.insert(cells.begin(), {"Size", "bytes", static_cast<double>(bytes), 0});
            if (options.csv) cells.push_back({"", "ranks", static_cast<double>(world_size()), 0});
            table.add_row(name, cells);
        }
    }
    if (options.compare && !options.csv) speedups.print_summary();
}

// Otherwise the kernel would end the job, or another one, with no word of the cause.
void require_memory(const Options& options) {
    if (options.benchmarks.empty()) return;
    std::vector<double> bytes;
    bytes.reserve(options.benchmarks.size());
    const auto longest = [&](Benchmark benchmark) {
        return std::ranges::max(sizes_for(options, benchmark.collective));
    };
    for (const Benchmark benchmark : options.benchmarks)
        bytes.push_back(
            static_cast<double>(Workload::memory_needed(options, benchmark, longest(benchmark))));
    const std::vector<double> shares = share_of_node_memory(bytes);
    const auto largest = std::ranges::max_element(shares);
    if (*largest <= 1) return;
    const Benchmark benchmark =
        options.benchmarks[static_cast<std::size_t>(largest - shares.begin())];
    throw Error(cat("the buffers for ", name_of(benchmark.collective, benchmark.form), " of ",
                    format_bytes(longest(benchmark)), " on ", world_size(), " ranks would take ",
                    std::llround(std::ceil(*largest * 100)),
                    "% of a node's memory; use smaller sizes"));
}

int run(int argc, char** argv, double init_seconds) {
    const bool loaded = qpchain_is_loaded();
    Options options;
    // Every rank finds the same fault here, so all can leave quietly.
    try {
        options = parse_options(argc, argv, world_size());
        for (const Benchmark benchmark : options.benchmarks)
            for (const std::size_t bytes : options.sizes)
                Workload::require_fit(options, benchmark.collective, bytes);
        require_memory(options);
        if (options.answer.empty() && options.compare && !loaded)
            throw Error("--compare needs qpchain, which is not loaded; start with `qpchain run`");
    } catch (const Error& error) {
        if (world_rank() == 0) std::fprintf(stderr, "qpchain-bench: %s\n", error.what());
        return 2;
    }
    if (!options.answer.empty()) {
        print(options.answer);
        return 0;
    }
    if (!options.csv) print_method(options, loaded);
    // First, while the heap has no free memory in which communicators could hide.
    if (options.costs) report_costs(options, init_seconds);
    run_benchmarks(options);
    return 0;
}

}  // namespace
}  // namespace qpchain::bench

int main(int argc, char** argv) {
    using namespace qpchain::bench;
    const double start = seconds_now();
    MPI_Init(&argc, &argv);
    int status = 1;
    try {
        status = run(argc, argv, seconds_now() - start);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "qpchain-bench: %s\n", error.what());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    return status;
}

// Times one collective at one size. The sides of a comparison take turns, so that a change in the
// machine's speed reaches both.
#pragma once

#include <vector>

#include "bench/bench_options.hpp"
#include "bench/job.hpp"

namespace qpchain::bench {

// Seconds for one call, or one start and wait: medians over the trials.
struct Latency {
    double average = 0;  // over the ranks
    double fastest = 0;
    double slowest = 0;
    double calls = 0;  // in all trials
    double stock = 0;
    double speedup = 0;  // the median of the trials' ratios
    // With --to-last-rank: a call and the barrier after it, which ends only when all ranks are
    // done.
    double to_last_rank = 0;
    double speedup_to_last_rank = 0;
};

Latency measure_latency(const Options& options, Benchmark benchmark, std::size_t bytes,
                        const std::vector<OwnedComm>& sides);

// Three things are timed in turn: start and wait alone, the application's pause alone, and start,
// pause and wait together. Each figure is the slowest rank's median, in seconds.
//
// A sleep always overruns and a thread that shares the core stretches a spin, so the clock is not
// stopped for the pause: whatever it takes beyond its time alone counts as not hidden.
struct Overlap {
    double call = 0;
    double pause = 0;
    double together = 0;
    double in_start = 0;
    double in_wait = 0;

    // Negative if overlapping takes longer than doing one thing after the other.
    double hidden() const { return (call + pause - together) / call; }
};

// One for each side.
std::vector<Overlap> measure_overlap(const Options& options, Benchmark benchmark, std::size_t bytes,
                                     const std::vector<OwnedComm>& sides);

}  // namespace qpchain::bench

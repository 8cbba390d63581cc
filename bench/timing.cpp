#include "bench/timing.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <functional>
#include <memory>

#include "bench/workload.hpp"

namespace qpchain::bench {
namespace {

void checked_call(Workload& workload) {
    workload.change_buffers();
    workload.fill();
    workload.start();
    workload.wait();
    workload.check();
}

// Seconds in `step`, which makes one call. As in OSU, a barrier outside the clock comes first, so
// that a root cannot run ahead and turn latency into throughput.
template <class Step>
double time_one(const Options& options, Workload& workload, Step step) {
    workload.change_buffers();
    if (options.check_every_call) workload.fill();
    workload.line_up();
    const double start = seconds_now();
    step();
    const double seconds = seconds_now() - start;
    if (options.check_every_call) workload.check();
    return seconds;
}

double time_one_call(const Options& options, Workload& workload) {
    return time_one(options, workload, [&] {
        workload.start();
        workload.wait();
    });
}

// This rank's mean seconds a call.
struct TrialTimes {
    double in_call = 0;
    double to_last_rank = 0;
};

TrialTimes run_trial(const Options& options, Workload& workload, int calls) {
    if (options.back_to_back) {
        workload.line_up();
        const double start = seconds_now();
        for (int call = 0; call < calls; ++call) {
            workload.change_buffers();
            workload.start();
            workload.wait();
        }
        return {.in_call = (seconds_now() - start) / calls};
    }
    double seconds = time_one_call(options, workload);
    // Not from before the first barrier, which waits for the end of another trial.
    const double start = seconds_now() - seconds;
    for (int call = 1; call < calls; ++call) seconds += time_one_call(options, workload);
    if (!options.to_last_rank) return {.in_call = seconds / calls};
    workload.line_up();
    return {seconds / calls, (seconds_now() - start) / calls};
}

double median_speedup(const std::vector<double>& ours, const std::vector<double>& stock) {
    std::vector<double> ratios(ours.size());
    std::ranges::transform(stock, ours, ratios.begin(), std::divides());
    return median(ratios);
}

// Warms up, and returns the number of calls in a trial, which is the same on all ranks.
int warm_up(const Options& options, Workload& workload) {
    // Twice, since a second call could get away with the first one's results.
    checked_call(workload);
    checked_call(workload);
    if (options.warmup > 0) run_trial(options, workload, options.warmup);
    if (options.calls > 0 && options.warmup >= 0) return options.calls;

    const double budget = options.trial_ms * 1e-3;
    for (int calls = 1;; calls *= 4) {
        const double start = seconds_now();
        run_trial(options, workload, calls);
        const double seconds = slowest_rank(seconds_now() - start);
        if (seconds < budget / 4 && calls < (1 << 26)) continue;
        return options.calls > 0 ? options.calls
                                 : static_cast<int>(std::clamp(calls * budget / seconds, 2., 1e9));
    }
}

struct Contender {
    std::unique_ptr<Workload> workload;
    int calls;
};

std::vector<Contender> prepare(const Options& options, Benchmark benchmark, std::size_t bytes,
                               const std::vector<OwnedComm>& sides) {
    std::vector<Contender> contenders;
    for (const OwnedComm& side : sides) {
        const Workload* rival = contenders.empty() ? nullptr : contenders.front().workload.get();
        auto workload = std::make_unique<Workload>(options, benchmark, bytes, side.get(), rival);
        const int calls = warm_up(options, *workload);
        contenders.push_back({std::move(workload), calls});
    }
    return contenders;
}

// Calls `trial` with each side's index in turn, starting with a different side each time.
template <class Trial>
void take_turns(const Options& options, const std::vector<Contender>& contenders, Trial trial) {
    for (std::size_t round = 0; round < static_cast<std::size_t>(options.trials); ++round)
        for (std::size_t turn = 0; turn < contenders.size(); ++turn)
            trial((round + turn) % contenders.size());
    for (const Contender& contender : contenders) checked_call(*contender.workload);
}

// The application's side of an overlap. A spin is a fixed amount of work, not of time.
class Application {
public:
    // Learns how much longer than requested a pause of about `seconds` lasts.
    Application(Pause pause, double seconds) : pause_(pause), request_(seconds) {
        // The default lets the kernel stretch every sleep by 50 microseconds.
        prctl(PR_SET_TIMERSLACK, 1UL);
        std::vector<double> took(9);
        for (double& each : took) each = time_alone();
        excess_ = pause == Pause::sleep ? median(took) - seconds : median(took) / seconds;
    }

    // The pauses then really last `seconds`, or are as short as they can be.
    void aim_at(double seconds) {
        request_ = std::max(pause_ == Pause::sleep ? seconds - excess_ : seconds / excess_, 1e-9);
    }

    void pause() const {
        if (pause_ == Pause::sleep) return sleep_for(request_);
        std::uint64_t state = 1;
        for (auto steps = static_cast<std::uint64_t>(request_ * 1e9); steps > 0; --steps) {
            state *= state;
            asm volatile("" : "+r"(state));
        }
    }

    double time_alone() const {
        const double start = seconds_now();
        pause();
        return seconds_now() - start;
    }

private:
    Pause pause_;
    double request_;
    double excess_ = 0;
};

struct OverlapSamples {
    std::vector<double> call, pause, together, in_start, in_wait;
};

void sample_overlap(const Options& options, Workload& workload, Application& application,
                    OverlapSamples& samples) {
    // Untimed: the first call after a pause finds cold caches, which would flatter the overlap.
    time_one_call(options, workload);
    samples.call.push_back(time_one_call(options, workload));
    application.aim_at(slowest_rank(median(samples.call)) * options.pause_percent / 100);
    samples.pause.push_back(application.time_alone());

    time_one_call(options, workload);
    double moments[4] = {};
    samples.together.push_back(time_one(options, workload, [&] {
        moments[0] = seconds_now();
        workload.start();
        moments[1] = seconds_now();
        application.pause();
        moments[2] = seconds_now();
        workload.wait();
        moments[3] = seconds_now();
    }));
    samples.in_start.push_back(moments[1] - moments[0]);
    samples.in_wait.push_back(moments[3] - moments[2]);
}

}  // namespace

Latency measure_latency(const Options& options, Benchmark benchmark, std::size_t bytes,
                        const std::vector<OwnedComm>& sides) {
    const std::vector<Contender> contenders = prepare(options, benchmark, bytes, sides);
    std::vector<std::vector<double>> seconds(sides.size());
    std::vector<std::vector<double>> to_last_rank(sides.size());
    take_turns(options, contenders, [&](std::size_t side) {
        const Contender& contender = contenders[side];
        const TrialTimes times = run_trial(options, *contender.workload, contender.calls);
        seconds[side].push_back(times.in_call);
        to_last_rank[side].push_back(times.to_last_rank);
    });

    const std::vector<double> ours = over_ranks(seconds.front(), MPI_SUM);
    const std::vector<double> stock = over_ranks(seconds.back(), MPI_SUM);
    Latency latency{.average = median(ours) / world_size(),
                    .fastest = median(over_ranks(seconds.front(), MPI_MIN)),
                    .slowest = median(over_ranks(seconds.front(), MPI_MAX)),
                    .calls = static_cast<double>(contenders.front().calls) * options.trials,
                    .stock = median(stock) / world_size(),
                    .speedup = median_speedup(ours, stock)};
    if (options.to_last_rank) {
        for (std::vector<double>& side : to_last_rank) side = over_ranks(std::move(side), MPI_SUM);
        latency.to_last_rank = median(to_last_rank.front()) / world_size();
        latency.speedup_to_last_rank = median_speedup(to_last_rank.front(), to_last_rank.back());
    }
    return latency;
}

std::vector<Overlap> measure_overlap(const Options& options, Benchmark benchmark, std::size_t bytes,
                                     const std::vector<OwnedComm>& sides) {
    const std::vector<Contender> contenders = prepare(options, benchmark, bytes, sides);
    std::vector<Application> applications;
    for (const Contender& contender : contenders) {
        std::vector<double> alone(std::clamp(contender.calls, 5, 101));
        for (double& seconds : alone) seconds = time_one_call(options, *contender.workload);
        applications.emplace_back(options.overlap,
                                  slowest_rank(median(alone)) * options.pause_percent / 100);
    }

    std::vector<OverlapSamples> samples(sides.size());
    take_turns(options, contenders, [&](std::size_t side) {
        const Contender& contender = contenders[side];
        // A sample takes as long as six calls, or two of the shortest sleeps.
        const int count =
            options.calls > 0 ? options.calls : std::clamp(contender.calls / 2, 2, 50);
        for (int sample = 0; sample < count; ++sample)
            sample_overlap(options, *contender.workload, applications[side], samples[side]);
    });

    std::vector<Overlap> overlaps;
    for (const OverlapSamples& side : samples) {
        const std::vector<double> slowest =
            over_ranks({median(side.call), median(side.pause), median(side.together),
                        median(side.in_start), median(side.in_wait)},
                       MPI_MAX);
        overlaps.push_back({slowest[0], slowest[1], slowest[2], slowest[3], slowest[4]});
    }
    return overlaps;
}

}  // namespace qpchain::bench

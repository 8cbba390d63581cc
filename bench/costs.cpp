#include "bench/costs.hpp"

#include <unistd.h>

#include <cstdio>
#include <ctime>
#include <memory>

#include "bench/job.hpp"
#include "support/error.hpp"

namespace qpchain::bench {
namespace {

double seconds_to_dup_barrier_free(MPI_Comm parent, bool stock, int rounds) {
    MPI_Barrier(parent);
    const double start = seconds_now();
    for (int round = 0; round < rounds; ++round) MPI_Barrier(OwnedComm(parent, stock).get());
    return slowest_rank(seconds_now() - start) / rounds;
}

double resident_bytes() {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen("/proc/self/statm", "r"),
                                                     std::fclose);
    double pages = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel writes this file.
    if (!file || std::fscanf(file.get(), "%*s %lf", &pages) != 1)
        throw system_failure("cannot read /proc/self/statm");
    return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// The communicators stay in `kept`, so that the next measurement cannot reuse their memory.
double bytes_per_idle_communicator(MPI_Comm parent, bool stock, std::vector<OwnedComm>& kept) {
    constexpr int uncounted = 200;  // these use up memory that is resident but free
    constexpr int counted = 1000;
    double before = 0;
    for (int made = 0; made < uncounted + counted; ++made) {
        if (made == uncounted) before = resident_bytes();
        MPI_Barrier(kept.emplace_back(parent, stock).get());
    }
    return over_ranks({(resident_bytes() - before) / counted}, MPI_MAX)[0];
}

double other_threads_cpu_seconds() {
    timespec process{};
    timespec thread{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &thread);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &process);
    return static_cast<double>(process.tv_sec - thread.tv_sec) +
           1e-9 * static_cast<double>(process.tv_nsec - thread.tv_nsec);
}

// The share of a core, from the moment that a nonblocking call has woken any progress thread.
double idle_threads_load() {
    std::vector<float> data(1 << 18);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM,
                   MPI_COMM_WORLD, &request);
    sleep_for(0.01);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    const double cpu = other_threads_cpu_seconds();
    const double start = seconds_now();
    sleep_for(1);
    const double load = (other_threads_cpu_seconds() - cpu) / (seconds_now() - start);
    return over_ranks({load}, MPI_MAX)[0];
}

}  // namespace

void report_costs(const Options& options, double init_seconds) {
    const std::vector<OwnedComm> sides = make_sides(options.compare, false);
    std::vector<std::vector<double>> seconds(sides.size());
    std::vector<double> ratios;
    for (int trial = 0; trial < options.trials; ++trial) {
        for (std::size_t side = 0; side < sides.size(); ++side)
            seconds[side].push_back(seconds_to_dup_barrier_free(
                sides[side].get(), side == 1, options.calls > 0 ? options.calls : 200));
        ratios.push_back(seconds.front().back() / seconds.back().back());
    }
    std::vector<OwnedComm> kept;
    std::vector<double> bytes;
    for (std::size_t side = 0; side < sides.size(); ++side)
        bytes.push_back(bytes_per_idle_communicator(sides[side].get(), side == 1, kept));
    kept.clear();

    print(options.csv ? "name,value\n" : "\n# Costs, on the rank that pays most\n");
    const auto show = [&](const char* label, const char* csv_label, double value) {
        char line[128];
        std::snprintf(line, sizeof line, options.csv ? "%s,%.3f\n" : "%-48s%12.3f\n",
                      options.csv ? csv_label : label, value);
        print(line);
    };
    show("MPI_Init (ms)", "init_ms", slowest_rank(init_seconds) * 1e3);
    show("Dup, barrier and free (us)", "dup_us", median(seconds.front()) * 1e6);
    if (options.compare) {
        show("  stock (us)", "stock_dup_us", median(seconds.back()) * 1e6);
        show("  times stock", "dup_ratio", median(ratios));
    }
    show("Resident memory per idle communicator (KiB)", "communicator_kib", bytes.front() / 1024);
    if (options.compare) show("  stock (KiB)", "stock_communicator_kib", bytes.back() / 1024);
    show("Idle threads (% of a core)", "idle_percent", std::max(0., idle_threads_load() * 100));
}

}  // namespace qpchain::bench

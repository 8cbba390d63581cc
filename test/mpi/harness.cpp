// mpi_cases [--threads=LEVEL] [--blocking] [--deny-attach] [--seed=N] CASE[=AMOUNT]...
//
// Runs the named cases in order. Rank 0 prints `ok CASE` or `not ok CASE` after each, and at the
// end the calls it made, for the runner to hold against qpchain's report.
#include "test/mpi/harness.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <vector>

#include "support/file_descriptor.hpp"
#include "test/mpi/calls.hpp"
#include "test/mpi/process.hpp"

namespace qpchain::mpi_test {
namespace {

constexpr int failures_shown = 5;
constexpr double patience_seconds = 30;
constexpr int harness_tag = 30000;

struct Registered {
    int default_amount;
    std::function<void(int)> body;
};

std::map<std::string, Registered>& registry() {
    static std::map<std::string, Registered> cases;
    return cases;
}

std::uint64_t job_seed = 1;
int own_rank = 0;
int job_size = 0;
std::string running_case;
std::atomic<int> failures{0};

// Sleeps between tests, to leave the cores to the ranks that are still working.
int receive_patiently(int source) {
    int value = 0;
    for (int arrived = 0; !arrived;) {
        MPI_Iprobe(source, harness_tag, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        if (!arrived) pause_for(100);
    }
    MPI_Recv(&value, 1, MPI_INT, source, harness_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return value;
}

int sum_over_ranks(int value) {
    if (own_rank != 0) {
        MPI_Ssend(&value, 1, MPI_INT, 0, harness_tag, MPI_COMM_WORLD);
        return receive_patiently(0);
    }
    for (int rank = 1; rank < job_size; ++rank) value += receive_patiently(rank);
    for (int rank = 1; rank < job_size; ++rank) {
        MPI_Send(&value, 1, MPI_INT, rank, harness_tag, MPI_COMM_WORLD);
    }
    return value;
}

std::string event_path(const std::string& name) {
    const char* folder = std::getenv("QPCHAIN_TEST_EVENTS");
    require(folder != nullptr, "QPCHAIN_TEST_EVENTS to name an empty folder");
    return cat(folder, '/', split(running_case, '=')[0], '.', name);
}

bool run_case(const std::string& argument) {
    running_case = argument;
    const auto parts = split(argument, '=');
    const auto found = registry().find(std::string(parts[0]));
    require(found != registry().end(), "a case of that name");
    const auto amount = parts.size() == 1 ? found->second.default_amount : parse_number(parts[1]);
    require(amount.has_value(), "a number for its amount");

    const double began = now();
    found->second.body(static_cast<int>(amount.value_or(0)));
    const bool passed = sum_over_ranks(failures.exchange(0)) == 0;
    if (own_rank == 0) {
        std::printf("%s %s (%.2f s)\n", passed ? "ok" : "not ok", argument.c_str(), now() - began);
    }
    return passed;
}

int run_job(const std::vector<std::string>& arguments) {
    const std::map<std::string, int> thread_levels{{"--threads=single", MPI_THREAD_SINGLE},
                                                   {"--threads=funneled", MPI_THREAD_FUNNELED},
                                                   {"--threads=serialized", MPI_THREAD_SERIALIZED},
                                                   {"--threads=multiple", MPI_THREAD_MULTIPLE}};
    int wanted = MPI_THREAD_SINGLE;
    std::vector<std::string> cases;
    for (const std::string& argument : arguments) {
        if (thread_levels.contains(argument)) {
            wanted = thread_levels.at(argument);
        } else if (argument == "--blocking") {
            all_forms.fill(Form::blocking);
        } else if (argument == "--deny-attach") {
            deny_cross_memory_attach();
        } else if (argument.starts_with("--seed=")) {
            const auto number = parse_number(split(argument, '=')[1]);
            require(number.has_value(), "a number for the seed");
            job_seed = number.value_or(0);
        } else {
            cases.push_back(argument);
        }
    }

    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, wanted, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job_size);
    require(provided == wanted, "the thread level it asked for");
    bool passed = true;
    for (const std::string& argument : cases) passed &= run_case(argument);
    if (own_rank == 0) std::printf("made%s\n", calls_made().c_str());
    MPI_Finalize();

    running_case = "after MPI_Finalize";
    for (const std::string& leftover : leftovers()) fail(leftover + " remains");
    return passed && failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

Case::Case(const char* name, void (*body)()) {
    registry()[name] = {0, [body](int) { body(); }};
}

Case::Case(const char* name, int default_amount, void (*body)(int)) {
    registry()[name] = {default_amount, body};
}

void fail(const std::string& what) {
    if (failures++ >= failures_shown) return;
    std::printf("rank %d, %s: %s\n", own_rank, running_case.c_str(), what.c_str());
}

void expect(bool condition, const std::string& what) {
    if (!condition) fail(what);
}

void require(bool condition, const std::string& what) {
    if (condition) return;
    std::printf("rank %d, %s: needs %s\n", own_rank, running_case.c_str(), what.c_str());
    std::exit(EXIT_FAILURE);
}

void note(const std::string& what) {
    if (own_rank == 0) std::printf("note: %s\n", what.c_str());
}

std::uint64_t seed() {
    return job_seed;
}

int world_rank() {
    return own_rank;
}

int world_size() {
    return job_size;
}

void meet() {
    sum_over_ranks(0);
}

void raise_event(const std::string& name) {
    const FileDescriptor file(creat(event_path(name).c_str(), 0600));
    require(static_cast<bool>(file), "to create " + event_path(name));
}

bool has_happened(const std::string& name) {
    return access(event_path(name).c_str(), F_OK) == 0;
}

void await_event(const std::string& name) {
    expect(eventually([&] { return has_happened(name); }), "gave up on " + name);
}

bool eventually(const std::function<bool()>& condition) {
    // Once the case has failed, waiting in full again would only run the job into its timeout.
    const double deadline = now() + (failures == 0 ? patience_seconds : 0.1);
    while (!condition()) {
        if (now() > deadline) return false;
        pause_for(200);
    }
    return true;
}

void pause_for(int microseconds) {
    timespec left{microseconds / 1'000'000, microseconds % 1'000'000 * 1000L};
    while (nanosleep(&left, &left) != 0) continue;
}

void pause_sometimes(int one_in) {
    thread_local std::uint64_t state = 0;
    state = mix(state, own_rank);
    if (state % one_in == 0) pause_for(static_cast<int>((state >> 32) % 200));
}

double now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

MemoryWatch::MemoryWatch() : before_(resident_bytes()) {}

std::string MemoryWatch::describe() const {
    return cat("resident memory went from ", before_ / KiB, " to ", resident_bytes() / KiB, " KiB");
}

void MemoryWatch::expect_growth_under(std::uint64_t bytes, const std::string& what) const {
    const std::uint64_t after = resident_bytes();
    if (after < before_ + bytes) return;
    fail(
        cat(what, " took ", format_bytes(after - before_), "; the limit is ", format_bytes(bytes)));
}

}  // namespace qpchain::mpi_test

int main(int argc, char** argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    return qpchain::mpi_test::run_job({argv + 1, argv + argc});
}

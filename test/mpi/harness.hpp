// What every MPI test case uses: registration, checks, and ways to order ranks that do not go
// through the collectives under test.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <string>

#include "support/bytes.hpp"
#include "support/text.hpp"

namespace qpchain::mpi_test {

// A case runs on every rank when the command line names it, as `name` or `name=amount`. The
// amount is a number of calls unless the case says otherwise.
struct Case {
    Case(const char* name, void (*body)());
    Case(const char* name, int default_amount, void (*body)(int amount));
};

// Both fail the running case and let it go on, so that the ranks stay in step.
void fail(const std::string& what);
void expect(bool condition, const std::string& what);

// Rank 0 prints a remark, which the runner shows with --verbose.
void note(const std::string& what);

// From --seed=N.
std::uint64_t seed();
int world_rank();
int world_size();

// Ends the job if a case was given the wrong one to run in.
void require(bool condition, const std::string& what);

// A barrier made of point-to-point messages.
void meet();

// Events are files, so a rank can raise or await one without entering MPI. Each case has its own.
void raise_event(const std::string& name);
bool has_happened(const std::string& name);
void await_event(const std::string& name);

// Polls without entering MPI. False if the condition is still unmet after far longer than it needs.
bool eventually(const std::function<bool()>& condition);

void pause_for(int microseconds);
// Sleeps for up to 200 microseconds, about once in `one_in` calls.
void pause_sometimes(int one_in);
// Seconds on a clock that all ranks share, since they run on one machine.
double now();

// Fails the case if this process's resident memory has grown by more than a limit.
class MemoryWatch {
public:
    MemoryWatch();
    std::string describe() const;
    void expect_growth_under(std::uint64_t bytes, const std::string& what) const;

private:
    std::uint64_t before_;
};

}  // namespace qpchain::mpi_test

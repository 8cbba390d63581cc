// What one rank has timed on one communicator.
#pragma once

#include "collectives/call.hpp"
#include "core/profile/call_kind.hpp"
#include "core/profile/lateness.hpp"
#include "engine/fixed_members.hpp"

namespace qpchain {

struct CallTotals {
    CallKind kind;
    CallSample::Kind sample_kind = CallSample::Kind::loose;
    std::uint64_t calls = 0;
    std::uint64_t bytes = 0;
    Ticks ticks = 0;
    double waiting_seconds = 0;
};

// Where the calls of one plan are added up.
struct CallSite {
    CallTotals* totals = nullptr;
    std::uint64_t bytes = 0;
};

// Blocking calls touch it with no lock, since a communicator has one at a time. Started calls have
// totals of their own, which the engine's guard protects.
struct TeamProfile {
    // The ranks examine their blocking calls after so many. That costs a few nanoseconds a call,
    // and bounds the samples.
    static constexpr std::size_t batch = 2048;

    // The caller holds the guard.
    CallSite site_for(const Call& call, Form form, std::string_view algorithm, bool is_on_nic);

    std::uint64_t key = 0;
    // The team, and after its end `kept_members`.
    const Members* members = nullptr;
    std::optional<FixedMembers> kept_members;
    bool is_on_one_node = false;
    bool is_traced = false;
    // The MPI library is running one of its calls, and may make others to that end.
    bool is_passing = false;
    std::map<CallKind, CallTotals> totals;
    // For calls with bad arguments, which the profile leaves out.
    CallTotals refused;

    std::vector<CallSample> samples;
    std::vector<CallTotals*> totals_of_samples;
    std::uint64_t batches = 0;
    Ticks kept_at_first = 0;
};

}  // namespace qpchain

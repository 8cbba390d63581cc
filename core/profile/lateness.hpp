// Finds, for each of a communicator's blocking calls, which rank the others waited for.
//
// The ranks compare when they entered and left. On one node they share a clock. Between nodes, each
// counts from an *anchor*: its exit from the next short call that no rank can leave before all have
// entered, which all pass within a few microseconds. A long call of that kind is its own anchor.
//
// The late rank is the last to enter before the longest waiter left, or between nodes the nearest
// to that moment. It is charged the mean wait of those that it kept waiting, less the time by which
// it had itself been kept in earlier calls.
#pragma once

#include "core/profile/conference.hpp"
#include "support/ticks.hpp"

namespace qpchain {

struct CallSample {
    enum class Kind : std::uint8_t { loose, synchronising, anchor };

    Ticks entered = 0;
    Ticks left = 0;
    // What the process had spent in long calls, on any communicator, before it entered this one.
    Ticks kept_before = 0;
    Kind kind = Kind::loose;
};

// A call that is shorter on all ranks has no late one: anchors are not more exact than this.
inline constexpr double least_wait_seconds = 10e-6;

struct CallLateness {
    std::size_t sample = 0;
    // Of this rank.
    double waited_seconds = 0;
    double late_seconds = 0;
};

struct SampleClock {
    double seconds_per_tick = 0;
    bool is_shared = false;
    std::function<Ticks()> now = ticks_now;
    // As in a sample, when all ranks were last together.
    Ticks kept_at_first = 0;
};

// Collective. All ranks give as many samples, of the same calls. Short calls are left out.
std::vector<CallLateness> find_lateness(Conference& conference, std::span<const CallSample> samples,
                                        const SampleClock& clock);

}  // namespace qpchain

#include "core/profile/lateness.hpp"

#include <cmath>
#include <limits>

namespace qpchain {
namespace {

constexpr double endless = std::numeric_limits<double>::infinity();

struct Bits {
    void merge(const Bits& other) { word |= other.word; }

    std::uint64_t word = 0;
};

struct Exits {
    void merge(const Exits& other) {
        if (std::pair(other.longest, other.of_longest) > std::pair(longest, of_longest)) {
            longest = other.longest;
            of_longest = other.of_longest;
        }
        earliest = std::min(earliest, other.earliest);
        latest_entry = std::max(latest_entry, other.latest_entry);
    }

    double longest = 0;  // duration
    double of_longest = 0;
    double earliest = endless;
    double latest_entry = -endless;
};

struct LastEntry {
    void merge(const LastEntry& other) {
        if (std::pair(other.distance, other.rank) < std::pair(distance, rank)) *this = other;
    }

    double distance = endless;  // from the longest waiter's exit

    double time = -endless;
    std::int64_t rank = -1;
};

// Sums over the ranks that the late one kept waiting.
struct Waiters {
    void merge(const Waiters& other) {
        count += other.count;
        waited += other.waited;
        kept += other.kept;
    }

    double count = 0;
    double waited = 0;
    double kept = 0;
};

// One of the calls that were long on some rank. Times are seconds from its anchor.
struct LongCall {
    std::size_t sample = 0;
    double entered = 0;
    double left = 0;
    double kept = 0;
};

// A bit for each sample, and in the last word rank 0's clock.
std::vector<LongCall> find_long_calls(Conference& conference, std::span<const CallSample> samples,
                                      const SampleClock& clock) {
    const auto least_ticks = static_cast<Ticks>(least_wait_seconds / clock.seconds_per_tick);
    std::vector<Bits> flags((samples.size() + 63) / 64 + 1);
    for (std::size_t i = 0; i < samples.size(); ++i) {
        if (samples[i].left - samples[i].entered >= least_ticks)
            flags[i / 64].word |= std::uint64_t{1} << i % 64;
    }
    if (conference.own_rank() == 0) flags.back().word = static_cast<std::uint64_t>(clock.now());
    conference.combine(std::span(flags));
    Ticks anchor = clock.is_shared ? static_cast<Ticks>(flags.back().word) : clock.now();

    std::vector<LongCall> calls;
    if (std::all_of(flags.begin(), flags.end() - 1, [](Bits bits) { return bits.word == 0; }))
        return calls;
    for (std::size_t i = samples.size(); i-- > 0;) {
        const CallSample& sample = samples[i];
        if (!clock.is_shared && sample.kind == CallSample::Kind::anchor) anchor = sample.left;
        if ((flags[i / 64].word >> i % 64 & 1) == 0) continue;
        const Ticks zero =
            clock.is_shared || sample.kind == CallSample::Kind::loose ? anchor : sample.left;
        calls.push_back({i, static_cast<double>(sample.entered - zero) * clock.seconds_per_tick,
                         static_cast<double>(sample.left - zero) * clock.seconds_per_tick});
    }
    std::ranges::reverse(calls);
    return calls;
}

}  // namespace

std::vector<CallLateness> find_lateness(Conference& conference, std::span<const CallSample> samples,
                                        const SampleClock& clock) {
    std::vector<LongCall> calls = find_long_calls(conference, samples, clock);
    if (calls.empty()) return {};
    std::vector<Exits> exits;
    exits.reserve(calls.size());
    for (const LongCall& call : calls)
        exits.push_back({call.left - call.entered, call.left, call.left, call.entered});
    conference.combine(std::span(exits));

    // A rank that left its anchor late seems to have done everything before that early. So a late
    // rank may seem to enter only after the ranks that waited for it have left.
    const auto slack_of = [&](std::size_t i) { return clock.is_shared ? 0 : exits[i].longest / 4; };
    std::vector<LastEntry> last(calls.size());
    Ticks kept_when_together = clock.kept_at_first;
    for (std::size_t i = 0; i < calls.size(); ++i) {
        const CallSample& sample = samples[calls[i].sample];
        const double after_exit = calls[i].entered - exits[i].of_longest;
        if (after_exit <= slack_of(i))
            last[i] = {std::abs(after_exit), calls[i].entered, conference.own_rank()};
        calls[i].kept =
            static_cast<double>(std::max<Ticks>(0, sample.kept_before - kept_when_together)) *
            clock.seconds_per_tick;
        // If all ranks were in the call at once, none is behind another afterwards.
        if (exits[i].latest_entry <= exits[i].earliest)
            kept_when_together = sample.kept_before + (sample.left - sample.entered);
    }
    conference.combine(std::span(last));

    std::vector<Waiters> waiters(calls.size());
    std::vector<CallLateness> found;
    found.reserve(calls.size());
    for (std::size_t i = 0; i < calls.size(); ++i) {
        const double length = calls[i].left - calls[i].entered;
        if (calls[i].entered < last[i].time &&
            last[i].time <= calls[i].left + std::min(slack_of(i), length))
            waiters[i] = {1, std::min(last[i].time - calls[i].entered, length), calls[i].kept};
        found.push_back({calls[i].sample, waiters[i].waited});
    }
    conference.combine(std::span(waiters));

    for (std::size_t i = 0; i < calls.size(); ++i) {
        const Waiters& all = waiters[i];
        if (last[i].rank != conference.own_rank() || all.count == 0) continue;
        const double passed_on = std::max(0.0, calls[i].kept - all.kept / all.count);
        found[i].late_seconds = std::max(0.0, all.waited / all.count - passed_on);
    }
    return found;
}

}  // namespace qpchain

// The processor's own counter, which takes a third of the time of clock_gettime to read. It runs at
// a fixed rate, and is the same on all cores of a node.
#pragma once

#include <chrono>
#include <cstdint>

namespace qpchain {

using Ticks = std::int64_t;

[[gnu::always_inline]] inline Ticks ticks_now() {
#if defined(__x86_64__)
    return static_cast<Ticks>(__builtin_ia32_rdtsc());
#elif defined(__aarch64__)
    Ticks count = 0;
    asm volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
}

// Finds the counter's rate by comparing it with the system's clock, from its own making on.
class TickRate {
public:
    Ticks began() const { return began_.ticks; }
    // Over the whole time so far, it is off by well under a microsecond.
    double seconds_per_tick() const {
        const Reading now = read();
        return std::chrono::duration<double>(now.time - began_.time).count() /
               static_cast<double>(now.ticks - began_.ticks + 1);
    }

private:
    struct Reading {
        Ticks ticks = 0;
        std::chrono::steady_clock::time_point time;
    };

    // The quickest of a few, since the thread may lose its core between the two clocks.
    static Reading read() {
        Reading best;
        Ticks shortest = INT64_MAX;
        for (int attempt = 0; attempt < 3; ++attempt) {
            const Reading reading{ticks_now(), std::chrono::steady_clock::now()};
            if (const Ticks taken = ticks_now() - reading.ticks; taken < shortest) {
                shortest = taken;
                best = reading;
            }
        }
        return best;
    }

    Reading began_ = read();
};

}  // namespace qpchain

// What differs between processors. One build runs on all of an architecture, so sizes are asked of
// the system: Arm servers have pages of 4 or 64 KiB, and cache lines of 64 to 256 bytes.
#pragma once

#include <unistd.h>

#include <algorithm>

#include "support/bytes.hpp"

namespace qpchain {

inline std::size_t page_size() {
    return static_cast<std::size_t>(getpagesize());
}

// Data with different writers stays this far apart, on a multiple of it. That is a cache line, or
// two of the shortest, which processors fetch in pairs.
inline std::size_t false_sharing_bytes() {
    static const long line = sysconf(_SC_LEVEL1_DCACHE_LINESIZE);  // 0 or -1 if it is not known
    return std::max(static_cast<std::size_t>(std::max(line, 0L)), 2 * cache_line);
}

// For each turn of a loop that polls memory. The cost is its time, in turns of a loop without it.
#ifdef __aarch64__
inline constexpr std::uint32_t spin_hint_cost = 4;
// `yield` does nothing on a core with one thread. `isb` lets the loads in flight drain, so that
// they do not keep taking the line from its writer.
[[gnu::always_inline]] inline void spin_hint() {
    asm volatile("isb");
}
#else
// x86's `pause` would add up to 140 cycles to the time of noticing a message.
inline constexpr std::uint32_t spin_hint_cost = 0;
[[gnu::always_inline]] inline void spin_hint() {}
#endif

}  // namespace qpchain

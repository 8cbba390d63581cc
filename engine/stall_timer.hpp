#pragma once

#include <algorithm>
#include <ctime>
#include <optional>

#include "engine/options.hpp"

namespace qpchain {

// Paces an executor's looks at the calls that may have stalled. It makes no system call.
class StallTimer {
public:
    // The time in milliseconds, if a look is due.
    std::optional<std::int64_t> due(const EngineOptions& options) {
        constexpr std::int64_t interval_ms = 100;
        timespec time{};
        clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
        const std::int64_t now_ms = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
        if (now_ms < next_ms_) return std::nullopt;
        next_ms_ = now_ms + std::min<std::int64_t>(interval_ms, options.probe_ms);
        return now_ms;
    }

private:
    std::int64_t next_ms_ = 0;
};

}  // namespace qpchain

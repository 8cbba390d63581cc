// What a rank has run, for `coll_qpchain_report` and the performance variables.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "engine/host/executor_state.hpp"

namespace qpchain {

// The engine's guard protects it.
class Statistics {
public:
    // The counter stays where it is, so a cached plan can point to it.
    std::uint64_t& calls(Collective collective, Form form, std::string_view algorithm) {
        return calls_[{collective, form, algorithm}];
    }
    void count_fallback(Collective collective, Form form, std::string_view reason) {
        ++fallbacks_[{collective, form, reason}];
    }
    std::uint64_t all_calls() const;

    // Without the `qpchain: ` that begins each.
    std::vector<std::string> report_lines(const Network& network, const NodeBoard* board,
                                          const EngineCounters& engine) const;

    std::uint64_t bytes_sent = 0;
    std::uint64_t cache_hits = 0;

private:
    // The text is static.
    using Counts = std::map<std::tuple<Collective, Form, std::string_view>, std::uint64_t>;

    Counts calls_;
    Counts fallbacks_;
};

}  // namespace qpchain

// What a rank has run, for `coll_qpchain_report` and the performance variables.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "engine/host/executor_state.hpp"

namespace qpchain {

std::uint64_t bytes_sent_by(const Chain& chain);

// The engine's guard protects it.
class Statistics {
public:
    // The counter stays where it is, so a cached plan can point to it.
    std::uint64_t& calls(Collective collective, Form form, std::string_view algorithm,
                         bool on_nic = false) {
        return calls_[{collective, form, algorithm, on_nic}];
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
    // For the calls of the NIC executor, which counts them once it knows who runs them.
    std::uint64_t counted_later = 0;

private:
    // The text is static.
    std::map<std::tuple<Collective, Form, std::string_view, bool>, std::uint64_t> calls_;
    std::map<std::tuple<Collective, Form, std::string_view>, std::uint64_t> fallbacks_;
};

}  // namespace qpchain

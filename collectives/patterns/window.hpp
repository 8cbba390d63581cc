// Paces an exchange between nodes in steps, in each of which a member sends to one peer and hears
// from another. Were all sends to start at once, several nodes would send to one port while other
// ports stood idle. So a send follows the wait of an earlier step, just far enough back to keep the
// link full. Members need not agree on how far.
#pragma once

#include <algorithm>
#include <cstdint>

#include "chain/builder/chain_builder.hpp"
#include "collectives/call.hpp"

namespace qpchain::patterns {

// `step_bytes` leave the node in each step. send(step, after) adds a step's sends, and wait(step)
// its waits.
template <class Send, class Wait>
void in_window(const ChainBuilder& chain, const NetworkCosts& network, std::uint64_t step_bytes,
               Rank steps, const Send& send, const Wait& wait) {
    const auto count = static_cast<std::uint64_t>(steps);
    const std::uint64_t in_flight = network.bytes_in_flight();
    // Long steps go one at a time: the pause after each costs less than a shared port would.
    Rank width = steps;
    if (count * step_bytes > network.burst_bytes()) {
        width = step_bytes > (count + 1) * in_flight
                    ? 1
                    : static_cast<Rank>(std::min(count, 2 + in_flight / step_bytes));
    }
    for (Rank step = 0; step < steps + width; ++step) {
        if (step >= width) wait(step - width);
        if (step < steps) send(step, step >= width ? chain.latest_wait() : no_task);
    }
}

}  // namespace qpchain::patterns

// Tests of the two mechanisms on loopback, between two queues of one device. Each throws an Error
// that says what the device has done wrong.
#pragma once

#include <functional>

#include "transport/offload.hpp"

namespace qpchain::verbs {

// Begins a wait_refusal() that means a fault, and not a lack.
inline constexpr std::string_view failed_loopback_test = "wait-on-data has failed its test";

// What the NIC executor relies on. It takes a few milliseconds, and precedes every first use.
// Returns the fault, if any, and throws only if it cannot have its queues or memory.
std::string fault_in_wait_on_data(OffloadDevice& device);

struct OffloadCheck {
    std::string_view name;
    // May return a figure that it has measured.
    std::function<std::string(OffloadDevice&)> run;
};

// For `qpchain selftest`.
std::vector<OffloadCheck> gate_checks();
std::vector<OffloadCheck> wait_on_data_checks();

}  // namespace qpchain::verbs

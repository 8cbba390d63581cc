// Checks that a transport keeps the promises of transport/transport.hpp. The same checks run over
// every transport and mode, in the tests and in `qpchain selftest`.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "transport/transport.hpp"

namespace qpchain {

struct ContractSubject {
    // Opens the transport of process `self`. Each check opens 0, 1 and perhaps 2 afresh, in that
    // order, and drives them all from the calling thread.
    std::function<std::unique_ptr<Transport>(PeerId self)> open;
    ReceiveMode mode = ReceiveMode::per_peer;
    // Called between polls, if something else must run for messages to move.
    std::function<void()> progress{};
    // A check fails when it has waited this long for one thing.
    double patience_seconds = 10;
    // The longest write. Above the port's largest message, it exercises splitting.
    std::size_t long_write_bytes = 1 * MiB + 13;
};

struct ContractResult {
    // A check does not apply when the transport does not claim the capability. That is no pass.
    enum class Outcome : std::uint8_t { passed, failed, not_applicable };

    std::string_view name;
    Outcome outcome = Outcome::failed;
    std::string detail;  // what went wrong, or which capability is absent
};

// Runs every check, or just the one named. An Error from the transport fails that check.
std::vector<ContractResult> run_contract(const ContractSubject& subject,
                                         std::string_view only = {});

}  // namespace qpchain

#pragma once

#include <cstdint>

#include "support/bytes.hpp"
#include "support/parameter.hpp"

namespace qpchain {

// Until a NIC has been measured running chains, `automatic` means the host.
enum class Offload : std::uint8_t { automatic, nic, host };

struct EngineOptions {
    Offload offload = Offload::automatic;
    std::uint32_t run_ahead = 256 * KiB;
    std::uint32_t unexpected_bytes = 32 * MiB;
    // A call that has not moved for this long checks that its peer makes the same call.
    std::uint32_t probe_ms = 500;
    std::uint32_t stall_seconds = 300;
    std::uint32_t early_calls = 8;
    // Several application threads may call at once.
    bool concurrent_callers = false;
    // Ranks outnumber cores, so spinning only delays the rank that is awaited.
    bool oversubscribed = false;
};

inline void declare_parameters(EngineOptions& options, Parameters& parameters) {
    Parameter offload = choice_parameter("offload", options.offload, {"auto", "nic", "host"},
                                         "Who runs persistent and nonblocking calls. nic is the "
                                         "RDMA device wherever it can, and the "
                                         "host elsewhere; auto is host");
    // Ranks compare `auto` as what it means.
    offload.parse = [parse = offload.parse](std::string_view text) {
        const std::string name = parse(text);
        return name == "auto" ? "host" : name;
    };
    parameters.push_back(same_on_all_ranks(std::move(offload)));
    parameters.push_back(
        same_on_all_ranks(number_parameter("run_ahead", options.run_ahead, 1 * KiB, 256 * MiB,
                                           "Eager bytes that a rank may send to one peer, in one "
                                           "stream of calls, before the peer has consumed them")));
    parameters.push_back(same_on_all_ranks(
        number_parameter("unexpected_bytes", options.unexpected_bytes, 64 * KiB, 1 * GiB,
                         "Eager bytes that a process holds, from all its peers, for calls that it "
                         "has not started")));
    parameters.push_back(number_parameter(
        "early_calls", options.early_calls, 0, 1'000'000,
        "Blocking calls that two ranks on different nodes may make over pml, if that is among the "
        "transports, before they must be connected; they begin to connect after half as many"));
    parameters.push_back(number_parameter(
        "stall_seconds", options.stall_seconds, 0, 1'000'000,
        "Report, once, a collective that has made no progress for this long; 0 turns it off"));
}

}  // namespace qpchain

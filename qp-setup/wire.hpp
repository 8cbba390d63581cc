// The messages that endpoints exchange for themselves. All ranks have the same byte order.
#pragma once

#include <array>
#include <cstdint>

#include "qp-setup/role.hpp"

namespace qpchain {

// The header of every message on the sync and credit roles.
enum class ControlKind : std::uint64_t { credits, handshake, notice };

inline constexpr std::size_t max_control_body = control_message_bytes - sizeof(ControlKind);

// Hashes of what a process has worked out about where the job's ranks run. Algorithms are chosen
// from that, so ranks that differ in it would hang.
struct TopologyDigest {
    std::uint64_t nodes = 0;
    std::uint64_t own_domains = 0;  // the NUMA and cache domains of its own node
};

enum class HandshakeKind : std::uint8_t {
    hello,       // then a TopologyDigest and the settings that must match, as lines of name=value
    identity,    // then the transport's identity
    address,     // then the address of a queue pair that is preposted
    verdict,     // this end has connected
    disconnect,  // then why the endpoint has failed
    path,        // then a list of PathReportEntry, for one step of a PathSearch
};

// With `refused` set, the reason follows in place of the usual body.
struct HandshakeHeader {
    std::uint32_t protocol = current_protocol;
    HandshakeKind kind = HandshakeKind::hello;
    std::uint8_t role = 0;
    std::uint8_t interface = 0;
    std::uint8_t flags = 0;

    static constexpr std::uint32_t current_protocol = 3;
    static constexpr std::uint8_t refused = 1;
    static constexpr std::uint8_t can_share_receives = 2;
    // On a disconnect: the cause is a misconfiguration.
    static constexpr std::uint8_t stops_job = 4;
};

// Its body follows: a port's identity, a probe's address, nothing, or why the step failed.
struct PathReportEntry {
    std::uint16_t bytes = 0;
    std::uint16_t failed = 0;  // 2 if that was for lack of queue pairs
};

static_assert(sizeof(HandshakeHeader) + max_address_bytes <= max_control_body);

}  // namespace qpchain

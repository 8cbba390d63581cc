#pragma once

#include <functional>
#include <string>

#include "transport/verbs/ports.hpp"

namespace qpchain::verbs {

// A process's port, as its peers see it.
struct Identity {
    static constexpr std::uint32_t current_version = 0x76627301;

    std::uint32_t version = current_version;
    Fabric fabric = Fabric::infiniband;
    std::uint8_t needs_global_route = 0;
    std::uint16_t mtu = 0;  // for EFA, the longest packet
    std::uint16_t lid = 0;
    std::uint16_t pkey = 0;
    std::uint32_t qkey = 0;
    std::uint64_t process = 0;  // random
    std::uint64_t node = 0;     // equal among processes that share an XRC domain
    std::uint8_t gid[16]{};

    // Tells the ports of one process apart.
    std::uint32_t tag() const { return static_cast<std::uint32_t>(process); }
    // "LID 5" or "GID ::ffff:10.0.0.5"
    std::string describe() const;
};

// A port, with a protection domain.
class Device : Immovable {
public:
    Device(VerbsOptions options, Port port, std::function<void(const std::string&)> warn);

    const VerbsOptions& options() const { return options_; }
    const Port& port() const { return port_; }
    const ibv_device_attr& limits() const { return port_.limits; }
    ibv_context* context() const { return port_.context.get(); }
    ibv_pd* domain() const { return domain_.get(); }
    // "mlx5_0:1"
    const std::string& name() const { return name_; }
    const Identity& identity() const { return identity_; }

    // Takes an identity off the front. Throws an Error if it is malformed or on another fabric.
    Identity reachable(Bytes& peer_identity) const;
    ibv_ah_attr route_to(const Identity& peer) const;

    // For a libibverbs call that failed with `code`.
    Error failure(std::string_view call, int code) const;
    // Likewise for one that pins memory. If the locked-memory limit is the likely cause, says so,
    // and warns.
    Error pinning_failure(std::string_view call, int code);
    UnsupportedRequest lacks(std::string_view capability) const;

    void modify(ibv_qp* pair, ibv_qp_attr attributes, int mask) const;

private:
    VerbsOptions options_;
    std::function<void(const std::string&)> warn_;
    Port port_;
    std::string name_;
    Handle<ibv_pd> domain_;
    Identity identity_;
};

// Stops all transfers through a queue pair, and flushes its requests.
void halt(ibv_qp* pair);

// Coarse and monotonic; no system call.
std::uint64_t now_milliseconds();

}  // namespace qpchain::verbs

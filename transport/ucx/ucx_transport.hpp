// Queue pairs over UCP, for any network that UCX reaches.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "support/parameter.hpp"
#include "transport/memory_watcher.hpp"
#include "transport/transport.hpp"

namespace qpchain {

// How post_write moves data. Neither way copies it at the sender.
enum class UcxWrites : std::uint8_t {
    automatic,  // put where a device has RDMA, otherwise message
    message,    // active messages that the receiver copies into place; no acknowledgement
    // Remote memory access, then a notice once the peer has acknowledged it. Only tests force it:
    // without RDMA, UCP imitates a put in a way that checks no key and cannot be called off.
    put,
};

struct UcxOptions {
    std::string devices;  // as in UCX_NET_DEVICES; empty leaves the choice to UCX
    UcxWrites writes = UcxWrites::automatic;
    // The rest are facts about the job, not parameters.
    std::uint32_t job_size = 1;
    // How long quiesce waits for peers to quiesce too.
    unsigned linger_ms = 100;
    // Peers that the next transport serves better, in ascending order.
    std::vector<PeerId> local_peers{};
    // The user did not list this transport.
    bool by_default = false;
};

void declare_parameters(UcxOptions& options, Parameters& parameters);

// Loads UCX. Throws an Error that says why if it is missing, has no usable device, or has no room
// under the process's limits.
//
// UCX learns of released pages from `watcher`. Without one it caches no registrations, unless
// someone else has loaded it with its own memory hooks.
std::unique_ptr<Transport> open_ucx_transport(const UcxOptions& options,
                                              MemoryWatcher* watcher = nullptr);

}  // namespace qpchain

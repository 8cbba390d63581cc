// Queue pairs over UCP, for any network that UCX reaches.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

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
};

void declare_parameters(UcxOptions& options, Parameters& parameters);

// Throws an Error that says why if UCX is not built in or has no usable device.
//
// UCX and Open MPI each watch munmap by patching it, and the later patch hides the earlier one. So
// if the process uses a `watcher`, pass it: UCX's registration cache is then fed from it.
std::unique_ptr<Transport> open_ucx_transport(const UcxOptions& options,
                                              MemoryWatcher* watcher = nullptr);

}  // namespace qpchain

// Queue pairs on shared-memory rings, between the processes of one node.
#pragma once

#include <memory>
#include <string>

#include "support/parameter.hpp"
#include "transport/transport.hpp"

namespace qpchain {

struct ShmOptions {
    std::string directory = "/dev/shm";
    bool attach = true;
    // Not a parameter: how many processes share the directory's budget.
    std::uint32_t local_ranks = 1;
};

void declare_parameters(ShmOptions& options, Parameters& parameters);

// Reserves the process's buffer pool, or throws an Error that says why it cannot.
std::unique_ptr<Transport> open_shm_transport(const ShmOptions& options);

// The most that the transport reserves: once for a process, and for one end of each queue pair.
std::size_t shm_pool_bytes();
std::size_t shm_ring_bytes(const QpAttributes& attributes);

}  // namespace qpchain

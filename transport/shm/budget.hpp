// How much shared memory a process may take.
//
// The MPI library's segments are sparse files, and it dies of SIGBUS if the file system is full
// when it first touches a page. So all that it has mapped counts as spent. qpchain takes half of
// the rest, in equal shares for a node's ranks, and leaves half for windows and for the program.
#pragma once

#include <cstdint>
#include <string>

#include "transport/shm/shm_transport.hpp"

namespace qpchain {

struct ShmBudget {
    std::uint64_t bytes = 0;  // for one process
    std::string reason;
};

// What Open MPI maps for each rank of a node by default, for an estimate outside a job.
inline constexpr std::uint64_t usual_mpi_segment_bytes = 4 * MiB;

// `promised_bytes` have been mapped by others, and take no space yet. Throws an Error if the
// directory cannot be inspected.
ShmBudget shm_budget(const ShmOptions& options, std::uint64_t promised_bytes);

// The bytes that this process has mapped from the directory's file system, and that have no page.
std::uint64_t unbacked_mapped_bytes(const std::string& directory);

}  // namespace qpchain

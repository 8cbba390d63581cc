#include "transport/ucx/budget.hpp"

#include <thread>

#include "support/bytes.hpp"
#include "support/error.hpp"
#include "support/limits.hpp"
#include "support/text.hpp"

namespace qpchain::ucx {
namespace {

// Libraries, buffer pools, and a thread with its stack and its heap.
constexpr std::uint64_t address_space_to_open = 256 * MiB;
constexpr std::uint64_t address_space_to_connect = 64 * MiB;
// A few for the worker and for each device, and some for the program.
constexpr std::uint64_t descriptors_to_open = 64;
// One in each direction, until UCX has settled which to keep.
constexpr std::uint64_t sockets_per_device = 2;

void require_a_thread() {
    try {
        std::thread([] {}).join();
    } catch (const std::system_error& error) {
        throw Error(cat("UCX needs a thread, and none can be started: ", error.what()));
    }
}

}  // namespace

Budget::Budget(std::uint32_t job_size) {
    require_address_space(address_space_to_open, "UCX");
    require_a_thread();
    const std::uint64_t spare = spare_descriptors();
    // The MPI library may need a socket for every peer. If it cannot have that, it gets half.
    const std::uint64_t needed = descriptors_to_open + (job_size < spare ? job_size : spare / 2);
    if (spare < needed)
        throw Error(cat("ulimit -n leaves ", spare, " descriptors, and UCX needs ", needed));
    descriptors_ = spare - needed;
}

void Budget::admit_peer(std::size_t tcp_devices) {
    require_address_space(address_space_to_connect, "UCX");
    const std::uint64_t sockets = sockets_per_device * tcp_devices;
    if (sockets > descriptors_) throw Error("ulimit -n leaves UCX no socket for another peer");
    descriptors_ -= sockets;
}

}  // namespace qpchain::ucx

// UCX aborts, or prints errors, when it runs out of address space, threads or descriptors. So the
// transport asks first, and refuses while there is still enough for the next transport.
#pragma once

#include <cstddef>
#include <cstdint>

namespace qpchain::ucx {

class Budget {
public:
    // Both throw an Error that names the limit.
    explicit Budget(std::uint32_t job_size);
    void admit_peer(std::size_t tcp_devices);

private:
    std::uint64_t descriptors_ = 0;  // left for peers
};

}  // namespace qpchain::ucx

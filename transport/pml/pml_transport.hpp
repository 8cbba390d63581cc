// Queue pairs over the MPI library's point-to-point layer: the transport that always exists.
#pragma once

#include <memory>

#include "transport/pml/oob_queue.hpp"

namespace qpchain {

std::unique_ptr<Transport> open_pml_transport(OobQueue& oob);

// The same, for queue pairs that need no handshake. Both ends make theirs in the same order, and
// connect each to its own address.
class EarlyPeers {
public:
    virtual ~EarlyPeers() = default;
    // Of all that the two ends must agree on. Each message carries it.
    virtual std::uint64_t digest() = 0;
    // Before each message: makes the queue pairs, if need be. False to drop the message.
    virtual bool admit(PeerId peer, std::uint64_t digest) = 0;
};
std::unique_ptr<Transport> open_early_transport(OobQueue& oob, EarlyPeers& peers);

}  // namespace qpchain

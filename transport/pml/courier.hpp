#pragma once

#include <vector>

#include "transport/transport.hpp"

namespace qpchain {

// One message for, or from, the host's own point-to-point layer.
struct Letter {
    PeerId peer = 0;
    Blob bytes;
};

// Open MPI's TCP path sends this much without first asking the receiver.
inline constexpr std::size_t max_letter_bytes = 63 * KiB;

// The host's point-to-point layer. It may call back into progress, so it is used with no lock
// held, by one application thread at a time. It need not keep letters in order.
class Courier {
public:
    virtual ~Courier() = default;

    virtual void send(Letter letter) = 0;
    // Adds the letters that have arrived, and hands back those that have left for good.
    virtual void collect(std::vector<Letter>& arrived, std::vector<Letter>& departed) = 0;
};

}  // namespace qpchain

// Writes that are striped over several rails. A rail is a pair of ports, one at each end.
//
// The first rail is the peer's ordinary bulk queue pair, and each further one is an RC queue pair
// on another port. Every post puts exactly one notice on each rail, behind that rail's stripe if it
// has one, and has arrived once they are all there. A single notice after the sender's completions
// would not do: an acknowledged write may still be on its way from the other card to memory.
#pragma once

#include <span>
#include <unordered_map>

#include "transport/verbs/reliable_queue_pair.hpp"

namespace qpchain::verbs {

struct Rail {
    Resources* local;
    RemotePort remote;
};

// One transport's rails beyond the first.
class Rails {
public:
    // Before any queue pair to that peer is made.
    void add(const Rail& rail);
    std::span<const Rail> to(PeerId peer) const;

    // Both return `first` if there is nothing to add.

    // Leaves out a rail whose queue pair cannot be made at either end.
    std::unique_ptr<QueuePair> stripe(std::unique_ptr<ReliableQueuePair> first, PeerId peer,
                                      const QpAttributes& attributes) const;
    // Registers the memory on the rails' ports too. A port on which that fails, or which becomes a
    // rail only later, carries no stripes of it.
    MemoryHandle extend(std::shared_ptr<Registration> first, Bytes memory, Access access) const;

private:
    std::unordered_map<PeerId, std::vector<Rail>> by_peer_;
    std::vector<Resources*> ports_;
};

}  // namespace qpchain::verbs

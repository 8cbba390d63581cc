// The round trip that proves a path: one packet of the path's MTU, and the device's
// acknowledgement. A shorter packet would pass a switch whose MTU is too small for the data.
#pragma once

#include "transport/verbs/queue_pair.hpp"
#include "transport/verbs/srd_endpoint.hpp"

namespace qpchain::verbs {

// A write on a reliable connection of its own, which gives up sooner than those that carry data.
std::unique_ptr<PathProbe> make_rc_probe(Resources& resources, const RemotePort& peer);
// A packet for no channel, through the process's one queue pair.
std::unique_ptr<PathProbe> make_srd_probe(Resources& resources, SrdEndpoint& endpoint,
                                          const Identity& peer);

}  // namespace qpchain::verbs

#pragma once

#include <memory>

#include "transport/verbs/handles.hpp"

struct hwloc_topology;

namespace qpchain::verbs {

// How near devices are to this process. Making one reads the machine's topology, which is slow.
class Locality {
public:
    Locality();

    // The CPUs that are both next to the device and open to this process; 0 if unknown.
    int shared_cpus(ibv_device* device) const;

private:
    std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

}  // namespace qpchain::verbs

#include "transport/verbs/locality.hpp"

#include <hwloc.h>
#include <hwloc/openfabrics-verbs.h>

namespace qpchain::verbs {

Locality::Locality() : topology_(nullptr, hwloc_topology_destroy) {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) return;
    topology_.reset(topology);
    // CPU sets are all that is needed.
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (hwloc_topology_load(topology) != 0) topology_.reset();
}

int Locality::shared_cpus(ibv_device* device) const {
    using CpuSet = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;
    const CpuSet near(hwloc_bitmap_alloc(), hwloc_bitmap_free);
    const CpuSet bound(hwloc_bitmap_alloc(), hwloc_bitmap_free);
    if (!topology_ || !near || !bound ||
        hwloc_ibv_get_device_cpuset(topology_.get(), device, near.get()) != 0 ||
        hwloc_get_cpubind(topology_.get(), bound.get(), HWLOC_CPUBIND_PROCESS) != 0 ||
        hwloc_bitmap_and(near.get(), near.get(), bound.get()) != 0) {
        return 0;
    }
    return hwloc_bitmap_weight(near.get());
}

}  // namespace qpchain::verbs

#include "core/thread_placement.hpp"

#include <fcntl.h>
#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <memory>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap bitmap_from(const std::string& list) {
    Bitmap bitmap(hwloc_bitmap_alloc(), &hwloc_bitmap_free);
    if (!bitmap) throw std::bad_alloc();
    if (!list.empty() && hwloc_bitmap_list_sscanf(bitmap.get(), list.c_str()) != 0)
        hwloc_bitmap_zero(bitmap.get());
    return bitmap;
}

std::vector<hwloc_obj_t> objects_of(hwloc_topology_t machine, hwloc_obj_type_t type) {
    std::vector<hwloc_obj_t> objects;
    const int depth = hwloc_get_type_or_below_depth(machine, type);
    for (hwloc_obj_t object = nullptr;
         (object = hwloc_get_next_obj_by_depth(machine, depth, object)) != nullptr;) {
        objects.push_back(object);
    }
    return objects;
}

Bitmap processors_of(hwloc_topology_t machine, const std::string& binding) {
    const Bitmap logical = bitmap_from(binding);
    Bitmap processors = bitmap_from("");
    for (hwloc_obj_t thread : objects_of(machine, HWLOC_OBJ_PU)) {
        if (binding.empty() || hwloc_bitmap_isset(logical.get(), thread->logical_index) != 0) {
            hwloc_bitmap_set(processors.get(), thread->os_index);
        }
    }
    return processors;
}

bool overlap(hwloc_const_bitmap_t a, hwloc_const_bitmap_t b) {
    return hwloc_bitmap_intersects(a, b) != 0;
}

std::string read_small_file(const std::string& path) {
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, 4096> text{};
    const ssize_t length = file ? read(file.get(), text.data(), text.size()) : 0;
    return std::string(trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))}));
}

bool caller_has_one_processor() {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) == 1;
}

}  // namespace

std::optional<ThreadPlacement> place_thread(hwloc_topology* machine,
                                            const NodeAssignment& assignment, bool always) {
    const Bitmap own = processors_of(machine, assignment.bindings[assignment.own]);
    const Bitmap assigned = bitmap_from("");
    std::size_t sharers = 0;
    for (const std::string& binding : assignment.bindings) {
        const Bitmap processors = processors_of(machine, binding);
        hwloc_bitmap_or(assigned.get(), assigned.get(), processors.get());
        if (overlap(processors.get(), own.get())) ++sharers;
    }

    // A rank bound to a socket or not at all leaves the choice of core to the system.
    const std::vector<hwloc_obj_t> cores = objects_of(machine, HWLOC_OBJ_CORE);
    const auto own_cores =
        static_cast<std::size_t>(std::count_if(cores.begin(), cores.end(), [&](hwloc_obj_t core) {
            return overlap(core->cpuset, own.get());
        }));
    const bool assigned_several_cores =
        own_cores > 1 && sharers == 1 && !assignment.bindings[assignment.own].empty();
    if (own_cores > sharers && !assigned_several_cores)
        return ThreadPlacement{{}, own_cores >= 2 * sharers};

    const auto is_assigned = [&](hwloc_obj_t object) {
        return overlap(object->cpuset, assigned.get());
    };
    std::vector<hwloc_obj_t> free = cores;
    std::erase_if(free, is_assigned);
    if (free.empty()) {
        if (!always) return std::nullopt;
        free = objects_of(machine, HWLOC_OBJ_PU);
        std::erase_if(free, is_assigned);
        if (free.empty()) return ThreadPlacement{};
    }

    const Bitmap near_card = bitmap_from(assignment.near_card);
    const Bitmap own_memory = bitmap_from("");
    hwloc_cpuset_to_nodeset(machine, own.get(), own_memory.get());
    const auto distance = [&](hwloc_obj_t object) {
        return (overlap(object->cpuset, near_card.get()) ? 0 : 2) +
               (overlap(object->nodeset, own_memory.get()) ? 0 : 1);
    };
    int nearest = distance(free.front());
    for (hwloc_obj_t object : free) nearest = std::min(nearest, distance(object));
    std::erase_if(free, [&](hwloc_obj_t object) { return distance(object) > nearest; });
    const auto processor =
        static_cast<unsigned>(hwloc_bitmap_first(free[assignment.own % free.size()]->cpuset));
    return ThreadPlacement{{processor}, free.size() >= assignment.bindings.size()};
}

std::optional<ThreadPlacement> place_thread_here(NodeAssignment assignment, const std::string& card,
                                                 bool always) {
    const auto without_room = [always] {
        return always ? std::optional(ThreadPlacement{}) : std::nullopt;
    };
    // On a full node the answer is plain, and loading the topology takes milliseconds.
    if (static_cast<long>(assignment.bindings.size()) >= sysconf(_SC_NPROCESSORS_ONLN))
        return without_room();
    if (!card.empty())
        assignment.near_card =
            read_small_file("/sys/class/infiniband/" + card + "/device/local_cpulist");
    hwloc_topology_t machine = nullptr;
    if (hwloc_topology_init(&machine) != 0) throw system_failure("hwloc_topology_init");
    const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
        machine, &hwloc_topology_destroy);
    if (hwloc_topology_load(machine) != 0) throw system_failure("hwloc_topology_load");
    std::optional<ThreadPlacement> placement = place_thread(machine, assignment, always);
    // The launcher does not know what a wrapper such as taskset has left of the rank's binding.
    if (placement && placement->processors.empty() && caller_has_one_processor())
        return without_room();
    return placement;
}

}  // namespace qpchain

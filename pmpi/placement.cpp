#include "pmpi/placement.hpp"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <climits>

namespace qpchain::pmpi {
namespace {

template <class Record>
std::vector<Record> gather_from_all(const Record& own, MPI_Comm comm) {
    static_assert(std::is_trivially_copyable_v<Record>);
    std::vector<Record> all(static_cast<std::size_t>(size_of(comm)));
    require_success(
        PMPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, comm),
        "gather where the ranks run");
    return all;
}

// Labels the caches, NUMA nodes and sockets that this process's CPUs touch.
Locality locality_here(const cpu_set_t& cpus) {
    // Reading the machine takes milliseconds, and all unbound ranks are alike.
    if (CPU_COUNT(&cpus) >= sysconf(_SC_NPROCESSORS_ONLN)) return {};
    hwloc_topology_t machine = nullptr;
    if (hwloc_topology_init(&machine) != 0) return {};
    const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
        machine, &hwloc_topology_destroy);
    // The labels must not depend on which CPUs a control group allows this rank.
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_WHOLE_SYSTEM);
    if (hwloc_topology_load(machine) != 0) return {};
    const auto label = [&](hwloc_obj_type_t type) {
        std::uint64_t hash = 0;
        for (hwloc_obj_t part = nullptr;
             (part = hwloc_get_next_obj_by_type(machine, type, part)) != nullptr;) {
            for (int cpu = hwloc_bitmap_first(part->cpuset); cpu >= 0 && cpu < CPU_SETSIZE;
                 cpu = hwloc_bitmap_next(part->cpuset, cpu)) {
                if (!CPU_ISSET(cpu, &cpus)) continue;
                hash = mix(hash, part->logical_index + 1);
                break;
            }
        }
        return static_cast<std::uint32_t>(hash);
    };
    return {label(HWLOC_OBJ_L3CACHE), label(HWLOC_OBJ_NUMANODE), label(HWLOC_OBJ_PACKAGE)};
}

}  // namespace

Placement::Placement(MPI_Comm comm, const Settings& settings) {
    int thread_level = MPI_THREAD_SINGLE;
    PMPI_Query_thread(&thread_level);
    process_.concurrent_callers = thread_level == MPI_THREAD_MULTIPLE;
    process_.rank = static_cast<std::uint32_t>(rank_in(comm));
    process_.job_size = static_cast<std::uint32_t>(size_of(comm));
    find_nodes(comm);
    meet_node(comm, settings);
}

// Every rank sends a hash of its host's name, and then one rank of each node sends the name.
void Placement::find_nodes(MPI_Comm comm) {
    using HostName = std::array<char, HOST_NAME_MAX + 1>;
    HostName host{};
    gethostname(host.data(), host.size() - 1);
    struct Process {
        std::uint64_t host;
        std::uint64_t pid;
    };
    const Process own{hash_of(std::string_view(host.data())), static_cast<std::uint64_t>(getpid())};

    std::unordered_map<std::uint64_t, PeerId> lowest_on;
    std::vector<int> lengths;
    std::vector<int> offsets;
    for (const Process& each : gather_from_all(own, comm)) {
        offsets.push_back(static_cast<int>(lowest_on.size() * sizeof host));
        const auto [node, is_new] =
            lowest_on.try_emplace(each.host, static_cast<PeerId>(seats_.size()));
        lengths.push_back(is_new ? sizeof host : 0);
        seats_.push_back({node->second, static_cast<std::uint32_t>(each.pid)});
    }
    std::vector<HostName> names(lowest_on.size());
    require_success(PMPI_Allgatherv(host.data(), lengths[process_.rank], MPI_BYTE, names.data(),
                                    lengths.data(), offsets.data(), MPI_BYTE, comm),
                    "gather the names of the hosts");
    for (const auto& [hash, node] : lowest_on)
        hosts_[node] = names[static_cast<std::size_t>(offsets[node]) / sizeof host].data();
}

void Placement::meet_node(MPI_Comm comm, const Settings& settings) {
    const OwnedComm node("make a communicator for the node", PMPI_Comm_split, comm,
                         static_cast<int>(node_of(process_.rank)), 0);
    process_.local_rank = static_cast<std::uint32_t>(rank_in(node));
    process_.local_size = static_cast<std::uint32_t>(size_of(node));

    struct Neighbour {
        PeerId rank = 0;
        cpu_set_t cpus{};
        Locality locality;
        shm::BoardAddress board;
    };
    Neighbour own;
    own.rank = process_.rank;
    sched_getaffinity(0, sizeof own.cpus, &own.cpus);
    if (process_.local_size > 1) own.locality = locality_here(own.cpus);
    if (process_.local_size > 1 && process_.local_rank == 0 && settings.lists(TransportKind::shm)) {
        try {
            own.board = board_file_.emplace(settings.shm.directory).address();
        } catch (const Error&) {
            // The transport reports a bad directory.
        }
    }

    const std::vector<Neighbour> neighbours = gather_from_all(own, node);
    cpu_set_t used{};
    for (const Neighbour& each : neighbours) {
        localities_[each.rank] = each.locality;
        CPU_OR(&used, &used, &each.cpus);
    }
    // A machine with more CPUs than a cpu_set_t holds has left them all empty.
    const auto cpus = static_cast<std::uint32_t>(CPU_COUNT(&used));
    process_.oversubscribed = cpus > 0 && process_.local_size > cpus;
    if (neighbours.front().board.descriptor >= 0) board_ = neighbours.front().board;
}

PeerLocation Placement::locate(PeerId peer) const {
    return {hosts_.at(node_of(peer)), node_of(peer) == node_of(process_.rank), seats_[peer].pid};
}

}  // namespace qpchain::pmpi

#include "core/process_group.hpp"

#include <numeric>

namespace qpchain {

ProcessGroup& GroupTable::acquire(const Communicator& communicator,
                                  const Communicator::Identity& identity) {
    if (!knows(identity.group)) {
        std::vector<PeerId> peers;
        peers.reserve(static_cast<std::size_t>(identity.size));
        for (Rank rank = 0; rank < identity.size; ++rank)
            peers.push_back(communicator.process_of(rank));
        const std::uint64_t hash =
            std::accumulate(peers.begin(), peers.end(), std::uint64_t{0}, mix);
        std::shared_ptr<ProcessGroup> group = by_hash_[hash].lock();
        if (!group || group->peers != peers)
            by_hash_[hash] = group =
                std::make_shared<ProcessGroup>(ProcessGroup{std::move(peers), hash, nullptr});
        by_library_group_[identity.group].group = std::move(group);
    }
    Use& use = by_library_group_.at(identity.group);
    ++use.communicators;
    return *use.group;
}

void GroupTable::release(const void* library_group) {
    Use& use = by_library_group_.at(library_group);
    if (--use.communicators > 0) return;
    if (use.group.use_count() == 1) by_hash_.erase(use.group->hash);
    by_library_group_.erase(library_group);
}

const std::shared_ptr<const Topology>& GroupTable::topology_of(ProcessGroup& group) {
    if (group.topology) return group.topology;
    std::vector<std::uint32_t> nodes;
    std::vector<Locality> domains;
    for (const PeerId peer : group.peers) {
        nodes.push_back(library_.node_of(peer));
        domains.push_back(nodes.back() == library_.node_of(self_) ? library_.locality_of(peer)
                                                                  : Locality());
    }
    return group.topology = std::make_shared<Topology>(nodes, domains);
}

std::uint64_t GroupTable::name_communicator(std::uint64_t context, const ProcessGroup& group) {
    const std::uint64_t name = mix(group.hash, context);
    if ((context & Communicator::Identity::never_reused) != 0) return name;
    return mix(name, context_uses_[name]++);
}

}  // namespace qpchain

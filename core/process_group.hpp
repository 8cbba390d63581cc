// The processes of communicators, and the names under which their ranks know them.
#pragma once

#include <unordered_map>

#include "collectives/topology.hpp"
#include "core/mpi_library.hpp"

namespace qpchain {

// Communicators with the same processes in the same order share one.
struct ProcessGroup {
    std::vector<PeerId> peers;
    std::uint64_t hash = 0;
    std::shared_ptr<const Topology> topology;  // found on first use
};

// The engine's guard protects it.
class GroupTable {
public:
    GroupTable(MpiLibrary& library, PeerId self) : library_(library), self_(self) {}

    // It lasts until release has been called as often. Only the first communicator on one of the
    // library's groups is asked for its ranks, so a duplicate costs the same at any size.
    ProcessGroup& acquire(const Communicator& communicator, const Communicator::Identity& identity);
    void release(const void* library_group);
    bool knows(const void* library_group) const {
        return by_library_group_.contains(library_group);
    }

    const std::shared_ptr<const Topology>& topology_of(ProcessGroup& group);
    // A name for a new communicator that all its ranks find without a message. Context ids are
    // reused, but every member of a group has seen the same earlier uses of an id by that group.
    std::uint64_t name_communicator(std::uint64_t context, const ProcessGroup& group);

private:
    struct Use {
        std::shared_ptr<ProcessGroup> group;
        std::size_t communicators = 0;
    };

    MpiLibrary& library_;
    PeerId self_;
    std::unordered_map<const void*, Use> by_library_group_;
    std::unordered_map<std::uint64_t, std::weak_ptr<ProcessGroup>> by_hash_;
    std::unordered_map<std::uint64_t, std::uint64_t> context_uses_;
};

}  // namespace qpchain

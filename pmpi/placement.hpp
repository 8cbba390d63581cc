// Where the job's processes run. Public MPI has no launcher to ask, so they tell each other.
#pragma once

#include <optional>
#include <unordered_map>

#include "core/mpi_library.hpp"
#include "pmpi/handles.hpp"

namespace qpchain::pmpi {

class Placement {
public:
    // Collective over `comm`, which has the ranks of MPI_COMM_WORLD.
    Placement(MPI_Comm comm, const Settings& settings);

    const qpchain_process& process() const { return process_; }
    // A node's label is its lowest rank.
    PeerId node_of(PeerId peer) const { return seats_[peer].node; }
    PeerLocation locate(PeerId peer) const;
    Locality locality_of(PeerId peer) const { return localities_.at(peer); }
    // The file of the node's lowest rank.
    const std::optional<shm::BoardAddress>& board() const { return board_; }

private:
    struct Seat {
        PeerId node;
        std::uint32_t pid;
    };

    void find_nodes(MPI_Comm comm);
    void meet_node(MPI_Comm comm, const Settings& settings);

    qpchain_process process_{};
    std::vector<Seat> seats_;
    std::unordered_map<PeerId, std::string> hosts_;
    std::unordered_map<PeerId, Locality> localities_;
    std::optional<shm::BoardFile> board_file_;
    std::optional<shm::BoardAddress> board_;
};

}  // namespace qpchain::pmpi

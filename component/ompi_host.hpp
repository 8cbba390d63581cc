// Open MPI as the engine's host.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "component/glue.h"
#include "engine/host/host.hpp"
#include "support/pages.hpp"

namespace qpchain {

void print_line(std::string_view line);

// What the launcher says of the job's processes. The caller holds the engine's guard.
class JobMap {
public:
    explicit JobMap(const qpchain_process& process) : process_(process) {}

    std::uint32_t node_of(PeerId peer);
    bool is_local(PeerId peer) { return node_of(peer) == node_of(process_.rank); }
    // Open MPI's description of where a local process is bound; empty if it is not.
    static std::string locality_of(PeerId peer);
    // The part of it for one kind of hwloc object ("NM", "L3", "HT"): a list of logical indexes.
    static std::string_view locality_field(std::string_view locality, std::string_view kind);
    // A label for the NUMA nodes and last-level caches of a local process.
    std::uint32_t domain_of(PeerId peer);

private:
    const qpchain_process& process_;
    // A node's label is the first of its processes that was asked about.
    std::unordered_map<std::string, PeerId> first_seen_on_;
    std::vector<std::optional<std::uint32_t>> nodes_;
    std::unordered_map<PeerId, std::uint32_t> domains_;
};

class OmpiHost final : public Host {
public:
    explicit OmpiHost(const qpchain_process& process)
        : process_(process), map_(process), is_connected_(process.job_size) {}

    JobMap& map() { return map_; }
    // Sends each connected peer a disconnect, which is an empty OOB message, and waits for theirs.
    // Until then they may still need this process's memory, queue pairs and progress.
    void disconnect();
    // Withdraws from the PML, which is about to close.
    void close_oob();

    PeerLocation locate(PeerId peer) override;
    TopologyDigest digest_topology() override;
    void send(OobMessage message) override;
    void post(const std::shared_ptr<TaggedTransfer>& transfer) override;
    void collect(std::vector<OobMessage>& arrived, std::vector<OobMessage>& completed) override;
    void progress() override { qpchain_ompi_progress(); }
    void print(std::string_view line) override { print_line(line); }
    // Gives the job one message, though many ranks may have found the same fault.
    void stop_job(const std::string& cause) override;

private:
    struct Reception {
        Pages memory;
        ompi_request_t* request = nullptr;
    };
    struct Dispatch {
        OobMessage message;
        ompi_request_t* request = nullptr;
    };

    struct Transfer {
        std::shared_ptr<TaggedTransfer> terms;
        ompi_request_t* request = nullptr;
    };

    void meet(PeerId peer);
    void finish_transfers();

    const qpchain_process& process_;
    JobMap map_;
    // The processes that OOB messages have gone to or come from. Each of them knows this one too.
    std::vector<bool> is_connected_;
    std::vector<PeerId> connected_peers_;
    std::size_t disconnects_received_ = 0;
    std::array<Reception, 4> receptions_;
    std::vector<Dispatch> dispatches_;
    std::vector<Transfer> transfers_;
    bool oob_closed_ = false;
};

}  // namespace qpchain

// Many ranks in one process: an engine each, with the MPI library's part played by the test.
#pragma once

#include <deque>

#include "collectives/call.hpp"
#include "engine/engine.hpp"
#include "test/unit/harness/loose_wires.hpp"
#include "test/unit/harness/oob_network.hpp"
#include "transport/shm/shm_transport.hpp"

namespace qpchain::unit {

enum class Medium : std::uint8_t { wires, shm, pml, device };

std::string_view name_of(Medium medium);

struct ClusterOptions {
    PeerId size = 2;
    std::uint64_t seed = 0;
    std::vector<Medium> media{Medium::wires};
    PeerId ranks_per_node = 1U << 30;
    EngineOptions engine{};
    SetupTable table{};
    WireOptions wires{};
    ShmOptions shm{};
    std::function<std::unique_ptr<Transport>(PeerId)> open_device{};
    // Called between turns, for a device that nothing else moves.
    std::function<void()> move_device{};
    std::function<void(NetworkSetup&)> adjust{};
    bool progress_thread = false;
    std::function<TopologyDigest(PeerId)> topology_of{};
    // With shared memory, the processes for which this is true join their node's board.
    std::function<bool(PeerId)> joins_board{};
};

// Draws the queues, the run-ahead, the fragments and the transports' manners: mostly tiny.
ClusterOptions random_cluster(PeerId size, std::vector<Medium> media, std::uint64_t seed);

// How messages name a rank of a communicator that holds the first node's processes in order.
std::string rank_in_messages(Rank rank);

class Cluster;

class Process final : public Runtime {
public:
    Process(Cluster& cluster, PeerId self);
    ~Process() override;

    Engine& engine() { return engine_; }
    bool take_turn();
    // These live until the process ends.
    std::shared_ptr<Stream> open_stream(std::uint64_t key, const Members& members, Form form);
    Plan& make_plan(Chain chain, const CallTraits& traits, std::uint64_t stream_key);

    void close_stream(std::uint64_t key);
    // As a team does: hands the stream's plan to the NIC executor, which has adopted the stream.
    Plan& offer_to_nic(Plan& plan, NicPrograms programs, const Operands& buffers);
    Stream& stream(std::uint64_t key) { return *streams_.at(key).stream; }

    // One line after another.
    std::string printed() const;
    const std::string& stop_cause() const { return stop_cause_; }
    EngineCounters counters();
    // The name of the transport, or "none".
    std::string_view transport_to(PeerId peer, Role role);
    // What this process has sent to all its peers.
    Traffic traffic(Role role);
    // Those that this process has read on its node's board.
    std::uint64_t posts_read();

    // What a blocking call does while it waits, beside re-entering its own engine.
    std::function<void()> while_waiting;
    // What `verbose` would print.
    std::string traced;

private:
    struct OpenStream {
        std::shared_ptr<Stream> stream;
        std::vector<std::shared_ptr<Plan>> plans;
    };

    PeerLocation locate(PeerId peer) override;
    TopologyDigest digest_topology() override;
    OobChannel& oob_channel() override { return oob_; }
    void progress() override;
    void print(std::string_view line) override;
    void stop_job(const std::string& cause) override { stop_cause_ = cause; }
    NetworkSetup network_setup();

    Cluster& cluster_;
    PeerId self_;
    mutable std::mutex printing_;
    std::string printed_;
    std::string stop_cause_;
    OobNetwork::Port oob_;
    Engine engine_;
    std::map<std::uint64_t, OpenStream> streams_;
};

class Cluster {
public:
    explicit Cluster(ClusterOptions options);

    const ClusterOptions& options() const { return options_; }
    PeerId size() const { return options_.size; }
    Process& operator[](PeerId process) { return processes_[process]; }
    LooseWires& wires() { return wires_; }
    OobNetwork& oob_network() { return oob_network_; }
    // A board joins the processes of one node, so a call must know which those are. Otherwise its
    // topology may be any.
    void place(std::vector<Call>& calls, const std::vector<PeerId>& members) const;

    std::uint64_t next_number() { return ++last_number_; }
    // What moves with no help from any process.
    void move_media();
    // All that the processes have printed.
    std::string printed() const;

    // Keeps what the engines may refer to until they are gone.
    template <class T, class... Arguments>
    T& make(Arguments&&... arguments) {
        auto made = std::make_shared<T>(std::forward<Arguments>(arguments)...);
        kept_.push_back(made);
        return *made;
    }

private:
    ClusterOptions options_;
    OobNetwork oob_network_;
    LooseWires wires_;
    // By node.
    std::deque<shm::BoardFile> board_files_;
    std::vector<std::shared_ptr<void>> kept_;
    std::uint64_t last_number_ = 0;
    std::deque<Process> processes_;
};

}  // namespace qpchain::unit

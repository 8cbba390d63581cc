// What a process has once, from MPI_Init or its first session until the last of them ends.
#pragma once

#include <unordered_map>

#include "chain/engine/engine.hpp"
#include "collectives/topology.hpp"
#include "component/memory_hooks.hpp"
#include "component/ompi_host.hpp"
#include "component/report.hpp"
#include "component/settings.hpp"

namespace qpchain {

// The processes of a group, in rank order. Communicators with the same group share one.
struct Roster {
    std::vector<PeerId> peers;
    std::uint64_t hash = 0;
    std::shared_ptr<const Topology> topology;  // found on first use
};

// All but the constructor and the last four need the engine's guard.
class Job {
public:
    Job(const qpchain_process& process, Settings settings, std::string agreed_settings);

    const Settings& settings() const { return settings_; }
    Engine& engine() { return engine_; }
    Tally& tally() { return tally_; }

    std::shared_ptr<Roster> roster_of(std::vector<PeerId> peers);
    void forget(std::shared_ptr<Roster>& roster);
    const std::shared_ptr<const Topology>& topology_of(Roster& roster);

    // A name for a new communicator that all its ranks find without a message. Context ids are
    // reused, but every member of a group has seen the same earlier uses of an id by that group.
    std::uint64_t name_communicator(std::uint64_t context, const Roster& roster);

    void stop(const std::string& cause) { host_.stop_job(cause); }
    void take_leave() { host_.take_leave(); }
    void shut_down();
    void print_report();

    // What is wrong with a parameter, if anything.
    std::string bad_parameter;

private:
    NetworkSetup network_setup(std::string agreed_settings);
    std::unique_ptr<Transport> open(TransportKind kind, Mailbox& mailbox);
    std::optional<ThreadPlacement> place_progress_thread();

    qpchain_process process_;
    Settings settings_;
    OmpiHost host_;
    OmpiMemoryWatcher watcher_;
    Engine engine_;
    Tally tally_;
    std::unordered_map<std::uint64_t, std::weak_ptr<Roster>> rosters_;
    std::unordered_map<std::uint64_t, std::uint64_t> context_uses_;
    std::string topology_line_;
};

// Valid between qpchain_job_begin and qpchain_job_end.
Job& the_job();

}  // namespace qpchain

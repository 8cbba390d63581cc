// What a process has once, from MPI_Init or its first session until the last of them ends.
#pragma once

#include <unordered_map>

#include "collectives/topology.hpp"
#include "component/memory_hooks.hpp"
#include "component/ompi_host.hpp"
#include "component/report.hpp"
#include "component/settings.hpp"
#include "engine/host/engine.hpp"

namespace qpchain {

// The processes of a group, in rank order. Communicators with the same group share one.
struct ProcessGroup {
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
    Statistics& statistics() { return statistics_; }

    std::shared_ptr<ProcessGroup> group_of(std::vector<PeerId> peers);
    void forget(std::shared_ptr<ProcessGroup>& group);
    const std::shared_ptr<const Topology>& topology_of(ProcessGroup& group);

    // A name for a new communicator that all its ranks find without a message. Context ids are
    // reused, but every member of a group has seen the same earlier uses of an id by that group.
    std::uint64_t name_communicator(std::uint64_t context, const ProcessGroup& group);

    void stop(const std::string& cause) { host_.stop_job(cause); }
    void disconnect() { host_.disconnect(); }
    void shut_down();
    void print_report();

    // What is wrong with a parameter, if anything.
    std::string bad_parameter;

private:
    NetworkSetup network_setup(std::string agreed_settings);
    std::unique_ptr<Transport> open(TransportKind kind, OobQueue& oob);
    std::optional<ThreadPlacement> place_progress_thread();

    qpchain_process process_;
    Settings settings_;
    OmpiHost host_;
    OmpiMemoryWatcher watcher_;
    Engine engine_;
    Statistics statistics_;
    std::unordered_map<std::uint64_t, std::weak_ptr<ProcessGroup>> groups_;
    std::unordered_map<std::uint64_t, std::uint64_t> context_uses_;
    std::string topology_line_;
};

// Valid between qpchain_job_begin and qpchain_job_end.
Job& the_job();

}  // namespace qpchain

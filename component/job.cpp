#include "component/job.hpp"

#include <numeric>

#include "component/thread_placement.hpp"

namespace qpchain {
namespace {

Settings for_process(Settings settings, const qpchain_process& process) {
    settings.engine.concurrent_callers = process.concurrent_callers;
    settings.engine.oversubscribed = process.oversubscribed;
    if (process.node_directory != nullptr) settings.verbs.node_directory = process.node_directory;
    settings.shm.local_ranks = process.local_size;
    settings.ucx.job_size = process.job_size;
    // Peers shut down at about the same time, but a busy node may delay one.
    settings.ucx.linger_ms = 2000;
    return settings;
}

std::string chosen_card(const VerbsOptions& options) {
    try {
        for (const VerbsPort& port : survey_verbs_ports(options)) {
            if (port.chosen) return port.device;
        }
    } catch (const Error&) {
        // With no card, nearness to the rank decides.
    }
    return {};
}

}  // namespace

Job::Job(const qpchain_process& process, Settings settings, std::string agreed_settings)
    : process_(process),
      settings_(for_process(std::move(settings), process)),
      host_(process_),
      engine_(settings_.engine, network_setup(std::move(agreed_settings)), host_) {
    if (settings_.progress != ProgressMode::in_calls) {
        engine_.enable_progress_thread([this] { return place_progress_thread(); });
    }
}

NetworkSetup Job::network_setup(std::string agreed_settings) {
    NetworkSetup setup{.self = process_.rank,
                       .job_size = process_.job_size,
                       .table = settings_.table,
                       .agreed_settings = std::move(agreed_settings)};
    if (settings_.verbose) setup.trace = print_line;
    for (const TransportKind kind : settings_.transports) {
        setup.transports.push_back({.name = name_of(kind),
                                    .open = [this, kind](OobQueue& oob) { return open(kind, oob); },
                                    .same_node_only = kind == TransportKind::shm,
                                    .has_receive_modes = kind == TransportKind::verbs});
    }
    return setup;
}

std::unique_ptr<Transport> Job::open(TransportKind kind, OobQueue& oob) {
    if (kind != TransportKind::ucx)
        return open_transport(kind, settings_, {&oob, &watcher_, print_line});
    // A list that the user gives is obeyed.
    if (settings_.automatic_transports) {
        for (PeerId peer = 0; peer < process_.job_size; ++peer) {
            if (host_.map().is_local(peer)) settings_.ucx.local_peers.push_back(peer);
        }
    }
    return open_transport(kind, settings_,
                          {&oob, watcher_.serves_ucx() ? &watcher_ : nullptr, print_line});
}

std::optional<ThreadPlacement> Job::place_progress_thread() {
    NodeAssignment assignment;
    for (PeerId peer = 0; peer < process_.job_size; ++peer) {
        if (!host_.map().is_local(peer)) continue;
        if (peer == process_.rank) assignment.own = assignment.bindings.size();
        assignment.bindings.emplace_back(JobMap::locality_field(JobMap::locality_of(peer), "HT"));
    }
    const bool leaves_node = process_.local_size < process_.job_size;
    return place_thread_here(std::move(assignment), leaves_node ? chosen_card(settings_.verbs) : "",
                             settings_.progress == ProgressMode::thread);
}

std::shared_ptr<ProcessGroup> Job::group_of(std::vector<PeerId> peers) {
    const std::uint64_t hash = std::accumulate(peers.begin(), peers.end(), std::uint64_t{0}, mix);
    std::weak_ptr<ProcessGroup>& known = groups_[hash];
    std::shared_ptr<ProcessGroup> group = known.lock();
    if (!group || group->peers != peers)
        known = group =
            std::make_shared<ProcessGroup>(ProcessGroup{std::move(peers), hash, nullptr});
    return group;
}

void Job::forget(std::shared_ptr<ProcessGroup>& group) {
    if (group.use_count() == 1) groups_.erase(group->hash);
    group.reset();
}

const std::shared_ptr<const Topology>& Job::topology_of(ProcessGroup& group) {
    if (group.topology) return group.topology;
    std::vector<std::uint32_t> nodes;
    std::vector<std::uint32_t> domains;
    for (const PeerId peer : group.peers) {
        nodes.push_back(host_.map().node_of(peer));
        domains.push_back(host_.map().is_local(peer) ? host_.map().domain_of(peer) : 0);
    }
    return group.topology = std::make_shared<Topology>(std::move(nodes), std::move(domains));
}

std::uint64_t Job::name_communicator(std::uint64_t context, const ProcessGroup& group) {
    const std::uint64_t name = mix(group.hash, context);
    return mix(name, context_uses_[name]++);
}

void Job::shut_down() {
    engine_.shut_down();
    host_.close_oob();
    if (!settings_.report || process_.rank != 0) return;
    // Now, while the launcher still answers.
    ProcessGroup world;
    world.peers.resize(process_.job_size);
    std::iota(world.peers.begin(), world.peers.end(), 0);
    const Topology& topology = *topology_of(world);
    topology_line_ =
        cat("topology nodes=", topology.node_count(), " domains=", topology.node(0).domains.size());
}

void Job::print_report() {
    if (topology_line_.empty()) return;
    const Engine::Guard guard(engine_);
    for (const std::string& line : statistics_.report_lines(guard.workspace())) print_line(line);
    print_line(topology_line_);
}

}  // namespace qpchain

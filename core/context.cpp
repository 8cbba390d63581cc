#include "core/context.hpp"

#include <numeric>

#include "core/thread_placement.hpp"

namespace qpchain {
namespace {

Settings for_process(Settings settings, const qpchain_process& process) {
    settings.engine.concurrent_callers = process.concurrent_callers;
    settings.engine.oversubscribed = process.oversubscribed;
    if (process.node_directory != nullptr) settings.verbs.node_directory = process.node_directory;
    settings.shm.local_ranks = process.local_size;
    settings.verbs.local_ranks = process.local_size;
    settings.verbs.local_rank = process.local_rank;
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

Context::Context(MpiLibrary& library, const qpchain_process& process, Settings settings,
                 std::string agreed_settings)
    : library_(library),
      process_(process),
      settings_(for_process(std::move(settings), process)),
      engine_(settings_.engine, network_setup(std::move(agreed_settings)), library),
      groups_(library, process.rank),
      may_join_board_(process.local_size > 1 && settings_.lists(TransportKind::shm)) {
    if (settings_.progress != ProgressMode::in_calls) {
        engine_.enable_progress_thread([this] { return place_progress_thread(); });
    }
    // The sooner the better: until then, the others reach this process by queue pairs.
    join_board(Engine::Guard(engine_));
    const ProfileOptions& profiling = settings_.profiling;
    if (profiling.profile.empty() && profiling.trace.empty()) return;
    try {
        profiler_ =
            std::make_unique<Profiler>(engine_, library, profiling, process.rank, process.job_size);
    } catch (const Error& error) {
        output_fault_ = error.what();
    }
}

NetworkSetup Context::network_setup(std::string agreed_settings) {
    NetworkSetup setup{.self = process_.rank,
                       .job_size = process_.job_size,
                       .table = settings_.table,
                       .agreed_settings = std::move(agreed_settings),
                       .allows_early = settings_.lists(TransportKind::pml)};
    if (settings_.verbose) setup.trace = [this](const std::string& line) { library_.print(line); };
    for (const TransportKind kind : settings_.transports) {
        setup.transports.push_back({.name = name_of(kind),
                                    .open = [this, kind](OobQueue& oob) { return open(kind, oob); },
                                    .same_node_only = kind == TransportKind::shm,
                                    .has_receive_modes = kind == TransportKind::verbs,
                                    .may_offload = kind == TransportKind::verbs});
    }
    return setup;
}

std::vector<PeerId> Context::local_peers() const {
    std::vector<PeerId> peers;
    for (PeerId peer = 0; peer < process_.job_size; ++peer) {
        if (library_.node_of(peer) == library_.node_of(process_.rank)) peers.push_back(peer);
    }
    return peers;
}

void Context::join_board(const Engine::Guard& guard) {
    if (!may_join_board_) return;
    std::vector<PeerId> peers = local_peers();
    const std::optional<shm::BoardAddress> address = library_.board_of(peers.front());
    if (!address) return;
    may_join_board_ = false;
    try {
        guard.join_board(settings_.shm, *address, std::move(peers));
    } catch (const Error& error) {
        if (settings_.verbose)
            library_.print(
                cat("rank ", process_.rank, " is not on its node's board: ", error.what()));
    }
}

std::unique_ptr<Transport> Context::open(TransportKind kind, OobQueue& oob) {
    // A list that the user gives is obeyed.
    if (kind == TransportKind::ucx && settings_.automatic_transports)
        settings_.ucx.local_peers = local_peers();
    return open_transport(kind, settings_,
                          {&oob, library_.memory_watcher(kind),
                           [this](const std::string& line) { library_.print(line); }});
}

std::optional<ThreadPlacement> Context::place_progress_thread() {
    NodeAssignment assignment;
    for (const PeerId peer : local_peers()) {
        if (peer == process_.rank) assignment.own = assignment.bindings.size();
        assignment.bindings.push_back(library_.binding_of(peer));
    }
    const bool leaves_node = process_.local_size < process_.job_size;
    return place_thread_here(std::move(assignment), leaves_node ? chosen_card(settings_.verbs) : "",
                             settings_.progress == ProgressMode::thread);
}

void Context::shut_down() {
    engine_.shut_down();
    if (!settings_.report || process_.rank != 0) return;
    // Now, while the launcher still answers.
    ProcessGroup world;
    world.peers.resize(process_.job_size);
    std::iota(world.peers.begin(), world.peers.end(), 0);
    const Topology& topology = *groups_.topology_of(world);
    topology_line_ =
        cat("topology nodes=", topology.node_count(), " domains=", topology.node(0).domains.size());
}

void Context::print_report() {
    if (topology_line_.empty()) return;
    const Engine::Guard guard(engine_);
    for (const std::string& line :
         statistics_.report_lines(guard.network(), guard.board(), guard.counters()))
        library_.print(line);
    library_.print(topology_line_);
}

}  // namespace qpchain

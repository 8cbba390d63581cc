// `qpchain info` opens the real transports with the job's parameters, so what it says about them
// is what a rank on this node would find.
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "engine/host/kernels/kernels.hpp"
#include "qp-setup/interface.hpp"
#include "qpchain_config.h"
#include "tools/diagnosis.hpp"
#include "tools/installation.hpp"
#include "tools/job_settings.hpp"
#include "tools/process.hpp"
#include "tools/subcommands.hpp"
#include "transport/shm/board_layout.hpp"
#include "transport/shm/budget.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view info_synopsis = R"(Usage: qpchain info [OPTION...]
Shows this node's devices, the transports that a job would use and why, the
setup table with its memory, and what needs mending. Parameters come from --mca,
the environment and parameter files. The status is 1 if a job would stop with
an error.
)";

// A transport as a rank would find it. pml needs a job, so it is never open here.
struct Candidate {
    TransportKind kind;
    std::string name;
    std::unique_ptr<Transport> transport;
    std::string refusal;
};

class Report {
public:
    Report(const JobSettings& job, std::uint32_t ranks, std::uint32_t local_ranks)
        : job_(job), settings_(job.settings()), ranks_(ranks), local_ranks_(local_ranks) {}

    // Returns the exit status.
    int print_all() {
        show_installation();
        show_parameters();
        show_devices();
        show_transports();
        check_shared_memory();
        show_problems();
        return errors_.empty() ? 0 : 1;
    }

private:
    void show_installation();
    void show_parameters();
    void show_devices();
    VerbsOptions verbs_options() const;
    Words budget_row(const VerbsPort& chosen, std::size_t rails) const;
    void show_port_settings(const VerbsPort& chosen, const std::vector<VerbsPort>& ports) const;
    void show_transports();
    Candidate open_candidate(TransportKind kind);
    const Candidate* choose(const std::vector<Candidate>& candidates, bool same_node,
                            std::vector<Words>& rows);
    void show_setup_table(const Candidate& candidate);
    std::optional<std::uint64_t> queue_memory(const Candidate& candidate,
                                              const QpAttributes& attributes);
    void check_shared_memory();
    void show_problems() const;

    void warn(const Words& problems) {
        warnings_.insert(warnings_.end(), problems.begin(), problems.end());
    }
    bool allows(TransportKind transport) const {
        const auto& allowed = settings_.transports;
        return std::find(allowed.begin(), allowed.end(), transport) != allowed.end();
    }

    const JobSettings& job_;
    const Settings& settings_;
    std::uint32_t ranks_;
    std::uint32_t local_ranks_;
    Words errors_;
    Words warnings_;
};

void Report::show_installation() {
    std::vector<Words> rows;
    bool is_component = false;
    try {
        const FrontEnd front_end = installed_front_end();
        is_component = front_end.is_component;
        rows.push_back({is_component ? "component" : "preload library", front_end.file});
    } catch (const Error& error) {
        errors_.emplace_back(error.what());
    }
    try {
        const std::string mpirun = mpirun_program();
        const auto library = library_of(mpirun);
        rows.push_back({"mpirun", cat(mpirun, " (", library.value_or("of an unknown MPI"), ")")});
        warn(diagnose_launcher(mpirun, library, built_for(), is_component));
        // Users who start jobs themselves get this one, and their mpicc comes from beside it.
        if (const auto first = find_program("mpirun"); first && *first != mpirun)
            if (const auto other = library_of(*first); other != library)
                warn(diagnose_launcher(*first + ", the first in PATH,", other, built_for(),
                                       is_component));
    } catch (const Error& error) {
        errors_.emplace_back(error.what());
    }
    rows.push_back({"reductions", cat(name_of(best_instruction_set()))});
    print(cat("qpchain " PACKAGE_VERSION ", built for ", built_for(), "\n", format_columns(rows)));
}

void Report::show_parameters() {
    const GivenSettings& given = job_.given();
    std::vector<Words> rows;
    rows.reserve(given.given.size());
    for (const auto& [name, value, source] : given.given) rows.push_back({name, value, source});
    print("\nParameters\n" + (rows.empty() ? "  all have their defaults\n" : format_columns(rows)));
    errors_.insert(errors_.end(), given.invalid.begin(), given.invalid.end());
    warn(job_.values().faults());
    for (const std::string& name : given.unknown)
        warnings_.push_back(name +
                            " is no parameter of qpchain, and has no effect.\n"
                            "Check its spelling and its letter case.");
    if (given.priority < 0)
        warn({cat(parameter_prefix, "priority is negative, which turns qpchain off.")});
    if (const auto found = job_.values().all().find("coll"); found != job_.values().all().end())
        warn(diagnose_selection(found->second.text, found->second.source));
}

VerbsOptions Report::verbs_options() const {
    VerbsOptions options = settings_.verbs;
    options.local_ranks = local_ranks_;
    return options;
}

Words Report::budget_row(const VerbsPort& chosen, std::size_t rails) const {
    const VerbsBudget budget = verbs_budget(verbs_options(), chosen);
    const std::uint32_t roles = settings_.verbs.protocol == VerbsProtocol::srd
                                    ? 0
                                    : roles_with_own_queue_pairs(settings_.table);
    std::string decision = "peers share them";
    if (roles > 0) {
        const std::size_t each = roles + rails - 1;
        const std::size_t fitting = budget.queue_pairs / each;
        const std::size_t remote = ranks_ - local_ranks_;
        decision =
            cat("at ", each, " a peer, ",
                remote <= fitting
                    ? cat("there is room for ", fitting, " peers")
                    : cat(fitting, " of the ", remote,
                          " peers on other nodes fit, and the rest take the next transport"));
    }
    return {"queue pairs", cat(budget.queue_pairs, " a rank"), cat(budget.reason, "; ", decision)};
}

void Report::show_port_settings(const VerbsPort& chosen,
                                const std::vector<VerbsPort>& ports) const {
    const VerbsOptions& options = settings_.verbs;
    std::vector<Words> rows;
    rows.reserve(chosen.settings.size() + 4);
    for (const auto& [name, value, reason] : chosen.settings) rows.push_back({name, value, reason});
    Words others;
    for (const VerbsPort& port : ports) {
        if (port.usable && !port.chosen) others.push_back(cat(port.device, ":", port.number));
    }
    rows.push_back({"other ports", others.empty() ? "none" : join(others, ","),
                    "a pair whose probe gets no answer tries both ends' other ports, then the "
                    "next transport"});
    const std::size_t equal = std::ranges::count(ports, true, &VerbsPort::equals_chosen);
    const bool is_srd = options.protocol == VerbsProtocol::srd;
    const bool stripes = !is_srd && roles_with_own_queue_pairs(settings_.table) > 0;
    const std::size_t rails = stripes ? std::min<std::size_t>(options.rails, equal) : 1;
    rows.push_back({"rails", cat(rails),
                    !stripes ? "SRD and XRC do not stripe"
                    : equal == 1
                        ? "no other port has the same kind and speed"
                        : cat("long messages are striped over at most ", options.rails, " of ",
                              equal, " equal ports (verbs_rails), if they reach the peer")});
    rows.push_back(budget_row(chosen, rails));
    rows.push_back({"port down", cat(options.retry_milliseconds(), " ms"),
                    "a call fails after waiting this long on it (verbs_timeout, "
                    "verbs_retry_count); between calls there is no limit"});
    print(cat("\nSettings for verbs on ", chosen.device, ":", chosen.number, "\n",
              format_columns(rows)));
}

void Report::show_devices() {
    std::vector<VerbsPort> ports;
    std::vector<Words> rows;
    try {
        ports = survey_verbs_ports(verbs_options());
        rows = {ports.empty() ? Words{"none"}
                              : Words{"port", "state", "link", "Gb/s", "MTU", "GID", "use"}};
    } catch (const Error& error) {
        rows = {{cat("none: ", error.what())}};
    }
    bool usable = false;
    for (const VerbsPort& port : ports) {
        usable = usable || port.usable;
        rows.push_back(
            {cat(port.device, ":", port.number), port.state, port.link,
             cat(port.megabits / 1000,
                 port.megabits % 1000 >= 100 ? cat(".", port.megabits % 1000 / 100) : ""),
             cat(port.mtu), port.gid.empty() ? "-" : cat(port.gid_index, ": ", port.gid),
             cat(port.chosen   ? "chosen: "
                 : port.usable ? "spare: "
                               : "no: ",
                 port.reason)});
    }
    rlimit locked{};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    std::optional<std::uint64_t> limit;
    if (locked.rlim_cur != RLIM_INFINITY) limit = locked.rlim_cur;
    print(cat("\nRDMA devices (locked memory: ", limit ? format_bytes(*limit) : "unlimited", ")\n",
              format_columns(rows)));
    for (const VerbsPort& port : ports) {
        if (port.chosen) show_port_settings(port, ports);
    }
    warn(diagnose_ports(ports));
    warn(diagnose_locked_memory(limit, usable));
}

Candidate Report::open_candidate(TransportKind kind) {
    Candidate candidate{kind, std::string(name_of(kind)), nullptr, ""};
    if (kind == TransportKind::pml) return candidate;
    try {
        candidate.transport = open_transport(
            kind, settings_, {.warn = [this](const std::string& text) { warn({text}); }});
    } catch (const UnsupportedRequest& error) {
        errors_.emplace_back(error.what());
        candidate.refusal = error.what();
    } catch (const Error& error) {
        candidate.refusal = error.what();
    }
    return candidate;
}

const Candidate* Report::choose(const std::vector<Candidate>& candidates, bool same_node,
                                std::vector<Words>& rows) {
    const std::string where = same_node ? "within a node" : "between nodes";
    Words reasons;
    for (const Candidate& candidate : candidates) {
        if (candidate.kind == TransportKind::shm && !same_node) {
            reasons.emplace_back("shm stays within a node");
        } else if (candidate.kind == TransportKind::ucx && same_node &&
                   settings_.automatic_transports) {
            reasons.emplace_back("pml is faster than ucx within a node");
        } else if (!candidate.refusal.empty()) {
            reasons.push_back(candidate.name + " is unavailable");
        } else {
            rows.push_back({where, candidate.name,
                            reasons.empty() ? "it is the first allowed" : join(reasons)});
            return &candidate;
        }
    }
    rows.push_back({where, "none", join(reasons)});
    const bool needed = same_node ? local_ranks_ > 1 : ranks_ > local_ranks_;
    (needed ? errors_ : warnings_)
        .push_back(cat("No allowed transport reaches ranks ", where, ".\nAdd pml to ",
                       parameter_prefix, "transports."));
    return nullptr;
}

void Report::show_transports() {
    std::vector<Candidate> candidates;
    std::vector<Words> rows;
    for (const TransportKind kind :
         {TransportKind::shm, TransportKind::verbs, TransportKind::ucx, TransportKind::pml}) {
        if (!allows(kind)) {
            rows.push_back({cat(name_of(kind)), cat("not in ", parameter_prefix, "transports")});
            continue;
        }
        const Candidate& candidate = candidates.emplace_back(open_candidate(kind));
        rows.push_back({candidate.name, candidate.transport ? candidate.transport->describe()
                                        : kind == TransportKind::pml
                                            ? "the MPI library's point-to-point"
                                            : "unavailable: " + candidate.refusal});
    }
    print("\nTransports\n" + format_columns(rows));

    rows.clear();
    const Candidate* const local = choose(candidates, true, rows);
    const Candidate* const remote = choose(candidates, false, rows);
    print("\nChosen, if the peer's node is like this one\n" + format_columns(rows));
    if (local != nullptr) show_setup_table(*local);
    if (remote != nullptr && remote != local) show_setup_table(*remote);
}

// Nothing if the transport holds no receive buffers.
std::optional<std::uint64_t> Report::queue_memory(const Candidate& candidate,
                                                  const QpAttributes& attributes) {
    if (!candidate.transport) return std::nullopt;
    if (candidate.kind == TransportKind::shm) return shm_ring_bytes(attributes);
    try {
        const std::uint64_t before = candidate.transport->counters().receive_memory_bytes;
        const auto queue = candidate.transport->create_receive_queue(attributes);
        queue->post(attributes.receive_depth);
        return candidate.transport->counters().receive_memory_bytes - before;
    } catch (const UnsupportedRequest& error) {
        if (errors_.empty() || errors_.back() != error.what()) errors_.emplace_back(error.what());
    } catch (const Error& error) {
        warn(
            {cat(candidate.name, " cannot make the ", attributes.label, " queue: ", error.what())});
    }
    return std::nullopt;
}

void Report::show_setup_table(const Candidate& candidate) {
    const SetupTable& table = settings_.table;
    const bool can_share =
        candidate.transport && candidate.transport->capabilities().shared_receives;
    std::vector<Words> rows{{"role", "mode", "size", "rd_num", "rd_low", "window", "rd_win",
                             "rd_rsv", "sd_max", "memory"}};
    std::uint64_t per_peer = 0;
    std::uint64_t shared = 0;
    for (std::size_t index = 0; index < role_count; ++index) {
        const auto role = static_cast<Role>(index);
        // A device that lacks a mode that the user asked for should say so.
        const bool insists = candidate.kind == TransportKind::verbs && table[role].requested_mode;
        const QueueShape& shape = table.shape_of(role, can_share || insists, ranks_);
        const auto bytes = queue_memory(candidate, table.attributes_of(role, shape));
        const bool own = shape.mode == ReceiveMode::per_peer;
        (own ? per_peer : shared) += bytes.value_or(0);
        rows.push_back({cat(table[role].name),
                        own                                 ? "per peer"
                        : shape.mode == ReceiveMode::shared ? "SRQ"
                                                            : "XRC",
                        cat(table[role].buffer_bytes), cat(shape.rd_num), cat(shape.rd_low),
                        cat(shape.prepost_window()), cat(shape.rd_win), cat(shape.rd_rsv),
                        own ? "-" : cat(shape.sd_max), bytes ? format_bytes(*bytes) : "-"});
    }
    if (candidate.kind == TransportKind::shm) shared = shm_pool_bytes();
    print(cat(
        "\nSetup table on ", candidate.name, ", for ", ranks_, " ranks\n", format_columns(rows),
        candidate.transport
            ? cat("  Queue memory: ", format_bytes(per_peer),
                  " per peer with every role in use, and ", format_bytes(shared), " per process\n")
            : "  Queue memory: the MPI library holds the messages, so none per peer\n"));
}

void Report::check_shared_memory() {
    if (!allows(TransportKind::shm)) return;
    const std::string& directory = settings_.shm.directory;
    struct statvfs space {};
    if (statvfs(directory.c_str(), &space) != 0) {
        warn({cat(system_failure("Cannot use " + directory).what(), ".\nSet ", parameter_prefix,
                  "shm_directory to a tmpfs folder.")});
        return;
    }
    // Scans, neighbourhoods and communicators of two ranks use queue pairs beside the board.
    constexpr std::uint64_t usual_peers = 8;
    const std::uint64_t ranks = local_ranks_;
    const auto with_peers = [&](std::uint64_t peers) {
        return shm::BoardLayout(ranks).part(ranks) +
               ranks * (shm_pool_bytes() + peers * shm_bytes_per_peer(settings_));
    };
    const std::uint64_t needed = with_peers(std::min(ranks - 1, usual_peers));
    const std::uint64_t free_bytes = std::uint64_t{space.f_bavail} * space.f_frsize;
    print(cat("\nShared memory\n  ", ranks, " ranks on a node need at most ",
              format_bytes(with_peers(ranks - 1)), ", and usually ", format_bytes(needed), "; ",
              directory, " has ", format_bytes(free_bytes), " free\n"));
    ShmOptions options = settings_.shm;
    options.local_ranks = local_ranks_;
    const std::uint64_t promised = ranks * usual_mpi_segment_bytes;
    const ShmBudget budget = shm_budget(options, promised);
    if (space.f_blocks != 0)
        print(cat("  Each may take ", format_bytes(budget.bytes), ": ", budget.reason, "\n"));
    if (budget.bytes < needed / ranks)
        warn(diagnose_shared_memory(directory, free_bytes, promised + 2 * needed, ranks));
}

void Report::show_problems() const {
    print(errors_.empty() && warnings_.empty() ? "\nNo problems found\n" : "\nProblems\n");
    for (const std::string& error : errors_)
        print(cat("  error: ", join(split(error, '\n'), "\n    "), "\n"));
    for (const std::string& warning : warnings_)
        print(cat("  warning: ", join(split(warning, '\n'), "\n    "), "\n"));
}

}  // namespace

int info_command(const Words& words) {
    std::uint32_t ranks = 0;
    std::uint32_t local_ranks = 0;
    CommandLine line(info_synopsis);
    line.number("-n --ranks N", "in the job (default: one node's)", ranks, 1, 1U << 24);
    line.number("--ranks-per-node N", "(default: one for each CPU)", local_ranks, 1, 1U << 16);
    JobSettings job(line);
    if (!job.parse_or_help(words, 0)) return 0;
    if (local_ranks == 0)
        local_ranks = static_cast<std::uint32_t>(std::max(2L, sysconf(_SC_NPROCESSORS_ONLN)));
    if (ranks == 0) ranks = local_ranks;
    return Report(job, ranks, std::min(ranks, local_ranks)).print_all();
}

}  // namespace qpchain::tools

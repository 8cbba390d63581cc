// Runs the transport contract on every device and mode that the machine has. Each subject gets a
// process of its own, so that a path that crashes or hangs on new hardware is reported like any
// other failure and the rest still run.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "chain/nic/work_program.hpp"
#include "tools/cluster_test.hpp"
#include "tools/job_settings.hpp"
#include "tools/mpi_job.hpp"
#include "tools/subcommands.hpp"
#include "transport/contract/contract.hpp"
#include "transport/verbs/offload_checks.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view selftest_synopsis = R"(Usage: qpchain selftest [OPTION...] [TRANSPORT...]
       qpchain selftest --cluster [OPTION...] [-- MPIRUN OPTION...]
Checks that each transport keeps its contract, on every device and in every mode
that this machine has, and that RDMA devices can wait as the NIC executor needs.
Traffic stays on this machine. TRANSPORT is shm, verbs or ucx; naming one makes
its absence a failure.

With --cluster it does that on every node of an allocation, times each transport
between neighbouring nodes, validates the collectives and compares their speed
with the MPI library's. It names any node that is slow or unreachable.

  qpchain selftest verbs --mca coll_qpchain_verbs_device mlx5_0
  qpchain selftest --cluster --hostfile hosts
)";

struct Subject {
    std::string transport;
    std::string variant;
    std::function<std::unique_ptr<Transport>()> open;
    ReceiveMode mode = ReceiveMode::per_peer;
    // If set, it is this that is checked, and not the contract.
    std::optional<Mechanism> mechanism{};
};

// Also the exit status of a subject's process.
enum class Verdict : std::uint8_t { passed, failed, absent };

struct SelftestOptions {
    bool verbose = false;
    unsigned seconds = 120;
};

void add_shm_subjects(const ShmOptions& given, std::vector<Subject>& subjects) {
    for (const bool attach : {true, false}) {
        if (attach && !given.attach) continue;
        ShmOptions options = given;
        options.attach = attach;
        subjects.push_back({"shm", attach ? "with cross-memory attach" : "copying",
                            [options] { return open_shm_transport(options); }});
    }
}

void add_port_subjects(VerbsOptions options, const VerbsPort& port,
                       std::vector<Subject>& subjects) {
    options.device = port.device;
    options.port = port.number;
    const auto add = [&](std::string_view name, ReceiveMode mode) {
        const auto warn = [](const std::string& text) {
            print(cat("      warning: ", text, "\n"));
        };
        subjects.push_back(
            {"verbs", cat(port.device, ":", port.number, " ", name),
             [options, warn] { return open_verbs_transport(options, nullptr, warn); }, mode});
    };
    options.protocol = VerbsProtocol::rc;
    using Named = std::pair<VerbsPosting, std::string_view>;
    for (const Named& posting :
         {Named{VerbsPosting::classic, "classic"}, Named{VerbsPosting::extended, "extended"},
          Named{VerbsPosting::mlx5, "mlx5"}}) {
        options.posting = posting.first;
        add(cat("RC, ", posting.second, " posting"), ReceiveMode::per_peer);
        add(cat("SRQ, ", posting.second, " posting"), ReceiveMode::shared);
        add(cat("XRC, ", posting.second, " posting"), ReceiveMode::xrc);
    }
    options.posting = VerbsPosting::automatic;
    for (const Mechanism mechanism : mechanisms) {
        add(cat("NIC executor, ", name_of(mechanism)), ReceiveMode::per_peer);
        subjects.back().mechanism = mechanism;
    }
    options.protocol = VerbsProtocol::srd;
    add("SRD", ReceiveMode::per_peer);
}

void add_verbs_subjects(const VerbsOptions& options, std::vector<Subject>& subjects) {
    const auto add_absent = [&subjects](std::string variant, const std::string& why) {
        subjects.push_back({"verbs", std::move(variant),
                            [why]() -> std::unique_ptr<Transport> { throw Error(why); }});
    };
    const std::size_t before = subjects.size();
    try {
        for (const VerbsPort& port : survey_verbs_ports(options)) {
            if (!options.device.empty() && port.device != options.device) continue;
            if (options.port != 0 && port.number != options.port) continue;
            if (port.state == "active")
                add_port_subjects(options, port, subjects);
            else
                add_absent(cat(port.device, ":", port.number), port.reason);
        }
        if (subjects.size() == before)
            add_absent("", cat("there is no RDMA device ", options.device));
    } catch (const Error& error) {
        add_absent("", error.what());
    }
}

// Why the machine cannot run the subject at all, if so.
std::optional<std::string> absence_of(const Subject& subject) {
    std::unique_ptr<Transport> transport;
    try {
        transport = subject.open();
    } catch (const Error& error) {
        return error.what();
    }
    if (subject.mechanism) {
        OffloadDevice& device = *transport->offload();
        const std::string refusal =
            subject.mechanism == Mechanism::gate ? device.gate_refusal() : device.wait_refusal();
        // The checks then say what is wrong.
        if (refusal.empty() || refusal.starts_with(verbs::failed_loopback_test))
            return std::nullopt;
        return refusal;
    }
    try {
        transport->create_receive_queue({.label = "selftest",
                                         .mode = subject.mode,
                                         .send_depth = 4,
                                         .receive_depth = 4,
                                         .receive_low = 1,
                                         .buffer_bytes = 64});
    } catch (const UnsupportedRequest& error) {
        return error.what();
    }
    return std::nullopt;
}

std::string title_of(const Subject& subject) {
    return cat(subject.transport, subject.variant.empty() ? "" : " ", subject.variant);
}

std::vector<ContractResult> results_of(const Subject& subject) {
    if (!subject.mechanism)
        return run_contract(
            {.open = [&subject](PeerId) { return subject.open(); }, .mode = subject.mode});
    std::vector<ContractResult> results;
    for (const verbs::OffloadCheck& check : subject.mechanism == Mechanism::gate
                                                ? verbs::gate_checks()
                                                : verbs::wait_on_data_checks()) {
        ContractResult& result = results.emplace_back();
        result.name = check.name;
        try {
            result.detail = check.run(*subject.open()->offload());
            result.outcome = ContractResult::Outcome::passed;
        } catch (const Error& error) {
            result.detail = error.what();
            result.outcome = ContractResult::Outcome::failed;
        }
    }
    return results;
}

Verdict check_subject(const Subject& subject, const SelftestOptions& options) {
    if (const auto why = absence_of(subject)) {
        print(cat("n/a   ", title_of(subject), ": ", trim(*why), "\n"));
        return Verdict::absent;
    }
    using Outcome = ContractResult::Outcome;
    std::size_t counts[3] = {};
    std::string details;
    for (const ContractResult& result : results_of(subject)) {
        static constexpr std::string_view marks[] = {"ok    ", "FAIL  ", "n/a   "};
        const auto outcome = static_cast<std::size_t>(result.outcome);
        ++counts[outcome];
        if (options.verbose || result.outcome == Outcome::failed)
            details += cat("      ", marks[outcome], result.name, result.detail.empty() ? "" : ": ",
                           result.detail, "\n");
    }
    const auto [passed, failed, not_applicable] = counts;
    const bool good = failed == 0 && passed > 0;
    print(cat(good ? "ok    " : "FAIL  ", title_of(subject), ": ", passed, " checks passed, ",
              failed, " failed, ", not_applicable, " do not apply\n", details));
    return good ? Verdict::passed : Verdict::failed;
}

Verdict check_in_child(const Subject& subject, const SelftestOptions& options) {
    const pid_t child = fork();
    if (child < 0) throw system_failure("cannot start a process");
    if (child == 0) {
        alarm(options.seconds);
        Verdict verdict = Verdict::failed;
        try {
            verdict = check_subject(subject, options);
        } catch (const std::exception& error) {
            print(cat("FAIL  ", title_of(subject), ": ", error.what(), "\n"));
        }
        _exit(static_cast<int>(verdict));
    }
    int status = 0;
    while (waitpid(child, &status, 0) < 0)
        if (errno != EINTR) throw system_failure("cannot wait for a process");
    if (WIFEXITED(status) && WEXITSTATUS(status) <= static_cast<int>(Verdict::absent))
        return static_cast<Verdict>(WEXITSTATUS(status));
    const std::string ending = WIFEXITED(status) ? cat("ended with status ", WEXITSTATUS(status))
                               : WTERMSIG(status) == SIGALRM
                                   ? cat("not done after ", options.seconds, " s")
                                   : cat("crashed: ", strsignal(WTERMSIG(status)));
    print(cat("FAIL  ", title_of(subject), ": ", ending, "\n"));
    return Verdict::failed;
}

std::vector<Subject> subjects_of(std::string_view transport, const Settings& settings) {
    std::vector<Subject> subjects;
    if (transport == "shm") add_shm_subjects(settings.shm, subjects);
    if (transport == "verbs") add_verbs_subjects(settings.verbs, subjects);
    if (transport == "ucx")
        subjects.push_back({"ucx", "", [&settings] { return open_ucx_transport(settings.ucx); }});
    return subjects;
}

}  // namespace

int selftest_command(const Words& words) {
    SelftestOptions options;
    CommandLine line(selftest_synopsis);
    line.flag("-v --verbose", "list every check", options.verbose);
    line.number("--timeout SECONDS", "for one device and mode, or one job", options.seconds, 1,
                86'400);
    bool is_cluster = false;
    ClusterTestOptions cluster;
    line.flag("--cluster", "check an allocation; the next four options imply it", is_cluster);
    line.text("--hosts LIST", "its nodes (default: those that mpirun finds)", cluster.hosts);
    line.text("--hostfile FILE", "the same, one to a line", cluster.hostfile);
    line.number("--ranks-per-node N", "in the jobs that span all nodes", cluster.ranks_per_node, 1,
                4096);
    line.text("-o --output FILE", "for a bug report (default qpchain-selftest.txt)",
              cluster.output);
    JobSettings job(line);
    const auto dashes = std::ranges::find(words, "--");
    auto named = job.parse_or_help({words.begin(), dashes}, 3);
    if (!named) return 0;
    job.require_valid();
    if (is_cluster || cluster != ClusterTestOptions()) {
        if (!named->empty())
            throw UsageError("a cluster test takes its transports from coll_qpchain_transports");
        Words all_words = words;
        cluster.mpirun_options = take_mpirun_options(all_words);
        cluster.seconds = options.seconds;
        return test_cluster(cluster, job.settings());
    }
    // Here, "--" only ends the options.
    if (dashes != words.end()) named->insert(named->end(), dashes + 1, words.end());

    const std::vector<std::string_view> all{"shm", "verbs", "ucx"};
    std::vector<std::string_view> transports = named->empty() ? all : decltype(all)();
    for (const std::string& name : *named) transports.push_back(all[parse_operand(name, all)]);

    std::size_t counts[3] = {};
    Words untested;
    for (const std::string_view transport : transports) {
        bool ran = false;
        for (const Subject& subject : subjects_of(transport, job.settings())) {
            const Verdict verdict = check_in_child(subject, options);
            ++counts[static_cast<std::size_t>(verdict)];
            ran = ran || verdict != Verdict::absent;
        }
        if (!ran) untested.emplace_back(transport);
    }
    const auto [passed, failed, absent] = counts;
    print(cat("\n", passed, " passed, ", failed, " failed, ", absent, " not available\n"));
    if (!untested.empty() && (!named->empty() || passed + failed == 0))
        throw Error("nothing could be checked on " + join(untested));
    return failed == 0 ? 0 : 1;
}

}  // namespace qpchain::tools

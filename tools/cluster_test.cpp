#include "tools/cluster_test.hpp"

#include <filesystem>
#include <set>

#include "qpchain_config.h"
#include "support/bytes.hpp"
#include "tools/cluster_verdict.hpp"
#include "tools/installation.hpp"
#include "tools/mpi_job.hpp"
#include "tools/profile_view.hpp"
#include "tools/statistics.hpp"
#include "tools/subcommands.hpp"
#include "tools/tuning.hpp"

namespace qpchain::tools {
namespace {

// The first word of each line, without its count of slots.
Words host_names_in(std::string_view text, char separator) {
    Words names;
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    for (const std::string_view line : split(text, separator)) {
        const std::string name(line.substr(0, line.find_first_of(" \t:#")));
        if (name.starts_with('-') || std::ranges::any_of(name, [](unsigned char letter) {
                return std::isalnum(letter) == 0 &&
                       std::string_view("._-@").find(static_cast<char>(letter)) ==
                           std::string::npos;
            }))
            throw UsageError(cat("\"", name, "\" is not a host name"));
        if (!name.empty() && std::ranges::find(names, name) == names.end()) names.push_back(name);
    }
    return names;
}

// qpchain's own message says most. Launchers put theirs between lines of dashes.
std::string cause_in(const JobResult& job) {
    if (job.has_timed_out) return cat("no answer within ", decimals(job.seconds, 0), " s");
    const std::vector<std::string_view> lines = split(job.output, '\n');
    for (const std::string_view start : {"FAIL", "qpchain", ""}) {
        for (const std::string_view line : lines) {
            if (line.starts_with(start) && !line.empty() && !line.starts_with("--") &&
                line.find('=') == std::string::npos)
                return std::string(line);
        }
    }
    return cat("status ", job.status);
}

class ClusterTest {
public:
    ClusterTest(const ClusterTestOptions& options, const Settings& settings)
        : options_(options),
          settings_(settings),
          own_program_(std::filesystem::read_symlink("/proc/self/exe")) {}

    int run() {
        require_writable(options_.output);
        find_nodes();
        check_each_node();
        for (const TransportKind kind : settings_.transports) {
            if (kind != TransportKind::shm && nodes_.size() > 1) check_pairs(name_of(kind));
        }
        if (!nodes_.empty() && check_results()) compare_speed();
        say(cat("\nVerdict: ", failures_ == 0 ? "PASS"
                                              : cat("FAIL, with ", failures_,
                                                    failures_ == 1 ? " fault" : " faults")));
        write_whole_file(
            options_.output,
            cat("qpchain cluster test, format version 1\nqpchain " PACKAGE_VERSION ", built for ",
                built_for(), "\n\n", summary_, "\nThe jobs:\n", transcripts_));
        print(cat("Attach ", options_.output,
                  " to a bug report: it has every command and its output.\n"));
        return failures_ == 0 ? 0 : 1;
    }

private:
    void say(const std::string& line) {
        print(line + "\n");
        summary_ += line + "\n";
    }
    void pass(const std::string& text) { say("ok    " + text); }
    void fail(const std::string& text) {
        ++failures_;
        say("FAIL  " + text);
    }

    std::vector<JobResult> launch(std::vector<Words> jobs, unsigned limit_seconds) {
        for (Words& job : jobs) {
            // The job's own parameters come first, and so count.
            auto rest = job.begin();
            while (*rest == "--mca") rest += 3;
            job.insert(rest, options_.mpirun_options.begin(), options_.mpirun_options.end());
        }
        std::vector<JobResult> results = run_jobs(jobs, limit_seconds);
        for (const JobResult& job : results)
            transcripts_ += cat("\n", job.transcript(), "\n[status ", job.status, " after ",
                                seconds_text(job.seconds), "]\n");
        return results;
    }

    static Words on_nodes(const Words& nodes, unsigned ranks_each) {
        const Words count{"-n", cat(nodes.size() * ranks_each)};
        if (!built_for_open_mpi())
            return Words{"-hosts", join(nodes, ","), "-ppn", cat(ranks_each)} + count;
        return Words{"--host", join(nodes, cat(":", ranks_each, ",")) + cat(":", ranks_each)} +
               count;
    }

    void find_nodes() {
        if (!options_.hosts.empty() || !options_.hostfile.empty()) {
            nodes_ = options_.hosts.empty()
                         ? host_names_in(read_whole_file(options_.hostfile), '\n')
                         : host_names_in(options_.hosts, ',');
            if (nodes_.empty()) throw UsageError("no host is named");
            return;
        }
        const Words one_each =
            built_for_open_mpi() ? Words{"--map-by", "ppr:1:node"} : Words{"-ppn", "1"};
        const JobResult job =
            launch({one_each + Words{"/bin/sh", "-c", "echo \"node $(uname -n)\""}},
                   options_.seconds)
                .front();
        std::set<std::string> found;
        for (const std::string_view line : split(job.output, '\n')) {
            if (line.starts_with("node ")) found.emplace(line.substr(5));
        }
        if (job.status != 0 || found.empty())
            throw job.failure(
                "mpirun cannot start a program on every node; name them with --hosts to find out "
                "which");
        nodes_ = host_names_in(join(found, ","), ',');
    }

    void leave_out(const std::set<std::size_t>& indexes) {
        for (auto index = indexes.rbegin(); index != indexes.rend(); ++index)
            nodes_.erase(nodes_.begin() + static_cast<std::ptrdiff_t>(*index));
    }

    void check_each_node() {
        std::vector<Words> jobs;
        for (const std::string& node : nodes_)
            jobs.push_back(on_nodes({node}, 1) + Words{own_program_, "selftest"});
        const std::vector<JobResult> results = launch(jobs, options_.seconds);
        std::set<std::size_t> bad;
        for (std::size_t node = 0; node < nodes_.size(); ++node) {
            const JobResult& job = results[node];
            if (job.status == 0) continue;
            bad.insert(node);
            const bool has_run = job.output.find(" passed, ") != std::string::npos;
            fail(cat(
                "node ", nodes_[node],
                has_run ? " fails its own checks: " : " is unreachable, or cannot see qpchain: ",
                cause_in(job)));
        }
        leave_out(bad);
        if (nodes_.empty()) return;
        pass(cat(nodes_.size(), " of ", results.size(), " nodes pass their own checks"));
        launch({on_nodes({nodes_.front()}, 1) + Words{own_program_, "info"}}, options_.seconds);
    }

    // Returns whether the transport is missing between all of them.
    bool time_pairs(std::string_view transport, std::span<NodePair> pairs) {
        std::vector<Words> jobs;
        for (const NodePair& pair : pairs) {
            jobs.push_back(parameter_option("transports", std::string(transport)) +
                           parameter_option("report", "1") +
                           on_nodes({nodes_[pair.first], nodes_[pair.second]}, 1) +
                           Words{bench_program(), "allgather", "-s", "8,256k", "-i", "4", "-x", "2",
                                 "--trials", "3", "--csv"});
        }
        const std::vector<JobResult> results = launch(jobs, std::min(options_.seconds, 60U));
        bool is_missing = true;
        for (std::size_t index = 0; index < pairs.size(); ++index) {
            const JobResult& job = results[index];
            const std::vector<Words> rows = job.csv_rows(4);
            NodePair& pair = pairs[index] = {pairs[index].first, pairs[index].second};
            is_missing = is_missing && job.output.find("no transport in ") != std::string::npos;
            if (job.status != 0 || rows.size() != 2) {
                pair.failure = "unreachable: " + cause_in(job);
            } else if (job.output.find(cat("transport=", transport, " role=")) ==
                       std::string::npos) {
                pair.failure = "not using qpchain";
            } else {
                pair.short_seconds = std::stod(rows[0][2]) / 1e6;
                pair.long_seconds = std::stod(rows[1][2]) / 1e6;
            }
        }
        return is_missing;
    }

    void check_pairs(std::string_view transport) {
        std::vector<NodePair> pairs;
        bool is_missing = true;
        for (std::vector<NodePair>& round : ring_rounds(nodes_.size())) {
            is_missing = time_pairs(transport, round) && is_missing;
            pairs.insert(pairs.end(), round.begin(), round.end());
        }
        if (is_missing) return say(cat("n/a   ", transport, " connects no two nodes"));
        // A slow pair may only have been unlucky, so it gets another try, alone.
        const NodePair at_first = typical_of(pairs);
        for (NodePair& pair : pairs) {
            if (pair.failure.empty() && !fault_of(pair, at_first).empty())
                time_pairs(transport, {&pair, 1});
        }
        const std::vector<NodeFault> faults = faults_among(nodes_, pairs);
        std::set<std::size_t> bad;
        for (const NodeFault& fault : faults) {
            fail(cat(transport, ": ", fault.text));
            bad.insert(fault.nodes.begin(), fault.nodes.end());
        }
        const NodePair typical = typical_of(pairs);
        if (faults.empty()) {
            pass(cat(transport, ": ", pairs.size(), pairs.size() == 1 ? " pair" : " pairs",
                     " of nodes swap 8 B in ", seconds_text(typical.short_seconds),
                     " and 256 KiB in ", seconds_text(typical.long_seconds)));
        }
        leave_out(bad);
    }

    JobResult benchmark(const Words& arguments) {
        return launch({parameter_option("report", "1") + on_nodes(nodes_, options_.ranks_per_node) +
                       Words{bench_program(), "--csv"} + arguments},
                      5 * options_.seconds)
            .front();
    }
    std::uint64_t ranks() const { return nodes_.size() * options_.ranks_per_node; }
    std::string job_size() const {
        return cat(ranks(), " ranks on ", nodes_.size(), nodes_.size() == 1 ? " node" : " nodes");
    }

    bool check_results() {
        const JobResult job = benchmark(
            {"all", "--forms", "all", "-s", "8,20k", "-c", "-i", "1", "-x", "0", "--trials", "1"});
        if (job.status != 0) {
            fail(cat("collectives, ", job_size(), ": ", cause_in(job)));
        } else if (job.output.find("collective=allreduce algorithm=") == std::string::npos) {
            fail(cat("collectives, ", job_size(), ": qpchain did not run them"));
        } else {
            pass(cat("all collectives give the right results in all their forms, ", job_size()));
            return true;
        }
        return false;
    }

    // Being slower than the MPI library somewhere is no fault of the cluster's.
    void compare_speed() {
        Words blocks;
        for (const std::uint64_t size :
             affordable_sizes({8, 8 * KiB, 256 * KiB}, Collective::allgather, ranks()))
            blocks.push_back(cat(size));
        std::vector<Words> rows;
        for (const Words& cases : {Words{"barrier,allreduce,bcast", "-s", "8,8k,256k"},
                                   Words{"allgather", "-s", join(blocks, ",")}}) {
            const JobResult job =
                benchmark(cases + Words{"--compare", "--trials", "3", "--trial-ms", "20"});
            const std::vector<Words> timed = job.csv_rows(6);
            if (job.status != 0 || timed.empty())
                return fail("the comparison with the MPI library: " + cause_in(job));
            rows.insert(rows.end(), timed.begin(), timed.end());
        }
        std::vector<double> speedups;
        speedups.reserve(rows.size());
        for (const Words& row : rows) speedups.push_back(std::max(std::stod(row[4]), 1e-3));
        const Words& worst =
            rows[static_cast<std::size_t>(std::ranges::min_element(speedups) - speedups.begin())];
        const Ratio all(speedups);
        pass(cat("speedup over the MPI library: ", decimals(all.mean, 2), " in the mean of ",
                 rows.size(), " cases, and at least ", decimals(all.least, 2), " (", worst[0], ", ",
                 worst[1], " B)", all.least < 0.9 ? "; qpchain tune may help" : ""));
    }

    const ClusterTestOptions& options_;
    const Settings& settings_;
    const std::string own_program_;
    // Those not yet found at fault.
    Words nodes_;
    int failures_ = 0;
    std::string summary_;
    std::string transcripts_;
};

}  // namespace

int test_cluster(const ClusterTestOptions& options, const Settings& settings) {
    return ClusterTest(options, settings).run();
}

}  // namespace qpchain::tools

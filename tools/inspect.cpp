// `qpchain explain` and `qpchain simulate`. Both describe a call that need not fit this machine.
#include <algorithm>

#include "collectives/inspect/explain.hpp"
#include "collectives/inspect/simulate.hpp"
#include "tools/job_settings.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {
namespace {

constexpr std::string_view explain_synopsis = R"(Usage: qpchain explain COLLECTIVE [OPTION...]
Prints the algorithm that a call would use, why, and one rank's chain.

  qpchain explain allreduce --ranks 6 --bytes 1M --nodes 2 --rank 0
  qpchain explain bcast --ranks 8 --format dot | dot -Tsvg > bcast.svg
  qpchain explain allgather_init --ranks 4 --nic gate
)";

constexpr std::string_view simulate_synopsis = R"(Usage: qpchain simulate COLLECTIVE [OPTION...]
Runs each algorithm's chains through a LogGP model, and prints the predicted
time, and the connections and memory of a rank. Nothing is measured.

  qpchain simulate allreduce --ranks 65536 --nodes 512 --bytes 8
  qpchain simulate alltoall --nodes 32 --ranks-per-node 128 --bytes 8:2k
)";

constexpr std::uint64_t most_ranks = Scenario::max_ranks;

// The options that describe a call.
class CallOptions {
public:
    CallOptions(CommandLine& line, bool takes_range) : job_(line) {
        scenario_.ranks = 0;
        scenario_.nodes = 0;
        scenario_.bytes = 8;
        line.number("-n --ranks N", "in the communicator (default 8)", scenario_.ranks, 1,
                    most_ranks);
        if (takes_range) {
            line.value(
                "-b --bytes SIZE",
                "the vector, or one rank's block of it (default 8);\nMIN:MAX goes up in steps of 4",
                [this](std::string_view text) { parse_range(text); });
        } else {
            line.number("-b --bytes SIZE", "the vector, or one rank's block of it", scenario_.bytes,
                        0, Scenario::max_bytes);
        }
        line.number("--nodes N", "over which the ranks are spread (default 1)", scenario_.nodes, 1,
                    most_ranks);
        line.number("--ranks-per-node N", "with --nodes or --ranks, in place of the other",
                    ranks_per_node_, 1, most_ranks);
        line.number("--domains N", "cache or NUMA domains in a node", scenario_.domains, 1,
                    most_ranks);
        line.flag("--round-robin", "deal the ranks out to the nodes in turn",
                  scenario_.round_robin);
        line.number("--root RANK", "the root", scenario_.root, 0, most_ranks - 1);
        line.number("--element-bytes N", "in a reduction's element", scenario_.element_bytes, 1,
                    GiB);
        line.flag("--in-place", "with MPI_IN_PLACE", scenario_.in_place);
        line.flag("--non-commutative", "with an operation that is not commutative",
                  non_commutative_);
        line.flag("--reproducible", "in reproducible mode", scenario_.reproducible);
        line.text("-a --algorithm NAME", "this algorithm only", algorithm_name_);
        line.value("--nic MECHANISM",
                   "with coll_qpchain_offload nic, on devices with gate or wait-on-data",
                   [this](std::string_view text) {
                       nic_.mechanism = mechanisms[parse_choice(
                           text, {mechanism_names.begin(), mechanism_names.end()})];
                       return std::string(text);
                   });
    }

    // False if the help was asked for.
    bool parse(const Words& words) {
        const auto operands = job_.parse_or_help(words, 1);
        if (!operands) return false;
        if (operands->empty()) throw UsageError("name a collective: " + join(collective_names));
        job_.require_valid();
        scenario_.collective = parse_collective(operands->front());
        place_ranks();
        // Every RC device has the gate.
        if (!nic_.mechanism && settings().engine.offload == Offload::nic)
            nic_.mechanism = Mechanism::gate;
        scenario_.commutative = !non_commutative_;
        scenario_.network = settings().network;
        scenario_.reproducible = scenario_.reproducible || settings().reproducible;
        try {
            topology_of(scenario_);
            Scenario longest = scenario_;
            longest.bytes = most_bytes();
            topology_of(longest);
        } catch (const Error& error) {
            throw UsageError(error.what());
        }
        if (algorithm_name_.empty() || lower_case(algorithm_name_) == "auto") return true;
        try {
            algorithm_ = &find_algorithm(scenario_.collective, algorithm_name_);
        } catch (const Error& error) {
            throw UsageError(cat("--algorithm \"", algorithm_name_, "\": ", error.what()));
        }
        return true;
    }

    const Scenario& scenario() const { return scenario_; }
    const Settings& settings() const { return job_.settings(); }
    // The last size of a range, which begins at the scenario's.
    std::uint64_t most_bytes() const { return std::max(most_bytes_, scenario_.bytes); }
    const NicScenario& nic() const { return nic_; }
    AlgorithmRules rules() const {
        AlgorithmRules rules = settings().algorithms;
        if (algorithm_ != nullptr) rules[scenario_.collective] = {{algorithm_}};
        return rules;
    }
    // Null unless one was named.
    const Algorithm* algorithm() const { return algorithm_; }

private:
    void parse_range(std::string_view text) {
        const std::size_t colon = text.find(':');
        const auto parse = [](std::string_view size, std::uint64_t& target) {
            number_parameter("", target, 0, Scenario::max_bytes, "").parse(size);
        };
        parse(text.substr(0, colon), scenario_.bytes);
        parse(colon == std::string::npos ? text : text.substr(colon + 1), most_bytes_);
        if (most_bytes_ < scenario_.bytes) throw Error("put the smaller size first");
    }

    // Any two of the three figures give the third.
    void place_ranks() {
        Rank& ranks = scenario_.ranks;
        Rank& nodes = scenario_.nodes;
        if (ranks == 0) {
            const std::int64_t product = std::int64_t{std::max(nodes, 1)} * ranks_per_node_;
            if (product > Scenario::max_ranks)
                throw UsageError(
                    cat("that makes ", product, " ranks, and the limit is ", most_ranks));
            ranks = product != 0 ? static_cast<Rank>(product) : 8;
        }
        const Rank needed =
            ranks_per_node_ == 0 ? std::max(nodes, 1) : (ranks - 1) / ranks_per_node_ + 1;
        if (nodes != 0 && nodes != needed)
            throw UsageError(cat(ranks, " ranks at ", ranks_per_node_, " a node need ", needed,
                                 " nodes, not ", nodes));
        nodes = needed;
    }

    // The form matters only to a NIC.
    Collective parse_collective(const std::string& name) {
        if (const auto call = call_named(name)) {
            if (call->second != Form::blocking) nic_.form = call->second;
            return call->first;
        }
        // For its message.
        return static_cast<Collective>(
            parse_operand(name, {collective_names.begin(), collective_names.end()}));
    }

    JobSettings job_;
    Scenario scenario_{};
    Rank ranks_per_node_ = 0;
    std::uint64_t most_bytes_ = 0;
    NicScenario nic_;
    bool non_commutative_ = false;
    std::string algorithm_name_;
    const Algorithm* algorithm_ = nullptr;
};

// The receive buffers for one peer on a device that has shared receive queues.
std::uint64_t device_bytes_per_peer(const SetupTable& table, Rank ranks) {
    std::uint64_t bytes = 0;
    for (std::size_t index = 0; index < role_count; ++index) {
        const auto role = static_cast<Role>(index);
        const QpAttributes queue = table.attributes_of(
            role, table.shape_of(role, true, static_cast<std::uint32_t>(ranks)));
        if (queue.mode == ReceiveMode::per_peer)
            bytes += std::uint64_t{queue.receive_depth} * queue.buffer_bytes;
    }
    return bytes;
}

}  // namespace

int explain_command(const Words& words) {
    CommandLine line(explain_synopsis);
    CallOptions call(line, false);
    Rank rank = 0;
    ExplainFormat format = ExplainFormat::text;
    line.number("-r --rank RANK", "whose chain to show", rank, 0, most_ranks - 1);
    line.choice("-f --format FORMAT", "dot is for Graphviz", format, {"text", "dot"});
    if (!call.parse(words)) return 0;

    if (rank >= call.scenario().ranks)
        throw UsageError(cat("--rank must be below the ", call.scenario().ranks, " ranks"));
    print(explain(call.scenario(), rank, call.rules(), format, call.nic()));
    return 0;
}

int simulate_command(const Words& words) {
    CommandLine line(simulate_synopsis);
    CallOptions call(line, true);
    Machine machine;
    Parameters figures;
    declare_parameters(machine, figures);
    for (Parameter& figure : figures) {
        std::replace(figure.name.begin(), figure.name.end(), '_', '-');
        line.value(cat("--", figure.name, " N"),
                   cat(figure.help.substr(0, figure.help.rfind(" (")), " (default ",
                       figure.default_value, ")"),
                   figure.parse);
    }
    if (!call.parse(words)) return 0;

    const ConnectionCost cost{shm_bytes_per_peer(call.settings()),
                              device_bytes_per_peer(call.settings().table, call.scenario().ranks)};
    for (Scenario scenario = call.scenario();; print("\n")) {
        print(simulation_report(scenario, machine, cost, call.algorithm()));
        if (call.nic().mechanism)
            print(nic_prediction_text(scenario, call.nic(), call.rules(), machine));
        if (scenario.bytes == call.most_bytes()) break;
        scenario.bytes =
            std::min(call.most_bytes(), std::max(4 * scenario.bytes, scenario.element_bytes));
    }
    return 0;
}

}  // namespace qpchain::tools

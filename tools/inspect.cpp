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
)";

constexpr std::uint64_t most_ranks = Scenario::max_ranks;

// The options that describe a call.
class CallOptions {
public:
    explicit CallOptions(CommandLine& line) : job_(line) {
        scenario_.ranks = 8;
        scenario_.bytes = 8;
        line.number("-n --ranks N", "in the communicator", scenario_.ranks, 1, most_ranks);
        line.number("-b --bytes SIZE", "the vector, or one rank's block of it", scenario_.bytes, 0,
                    Scenario::max_bytes);
        line.number("--nodes N", "over which the ranks are spread", scenario_.nodes, 1, most_ranks);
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
        // Every RC device has the gate.
        if (!nic_.mechanism && settings().engine.offload == Offload::nic)
            nic_.mechanism = Mechanism::gate;
        scenario_.commutative = !non_commutative_;
        scenario_.network = settings().network;
        scenario_.reproducible = scenario_.reproducible || settings().reproducible;
        try {
            topology_of(scenario_);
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
    const NicScenario& nic() const { return nic_; }
    AlgorithmRules rules() const {
        AlgorithmRules rules = settings().algorithms;
        if (algorithm_ != nullptr) rules[scenario_.collective] = {{algorithm_}};
        return rules;
    }
    // Null unless one was named.
    const Algorithm* algorithm() const { return algorithm_; }

private:
    // The form matters only to a NIC.
    Collective parse_collective(const std::string& name) {
        for (std::size_t index = 0; index < collective_count; ++index)
            for (const Form form : {Form::nonblocking, Form::persistent})
                if (lower_case(name) == name_of(static_cast<Collective>(index), form)) {
                    nic_.form = form;
                    return static_cast<Collective>(index);
                }
        return static_cast<Collective>(
            parse_operand(name, {collective_names.begin(), collective_names.end()}));
    }

    JobSettings job_;
    Scenario scenario_{};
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
    CallOptions call(line);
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
    CallOptions call(line);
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
    print(simulation_report(call.scenario(), machine, cost, call.algorithm()));
    if (call.nic().mechanism)
        print(nic_prediction_text(call.scenario(), call.nic(), call.rules(), machine));
    return 0;
}

}  // namespace qpchain::tools

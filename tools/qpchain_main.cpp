// The qpchain command. It does not link libmpi, so it works where no MPI job could start.
#include <cstdio>

#include "qpchain_config.h"
#include "tools/installation.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {
namespace {

struct Subcommand {
    std::string_view name;
    int (*run)(const Words&);
    std::string_view summary;
};

constexpr Subcommand subcommands[] = {
    {"run", run_command, "start an MPI job with qpchain loaded"},
    {"compare", compare_command, "time a program with and without qpchain"},
    {"profile", profile_command, "show where a job's time in collectives went"},
    {"info", info_command, "show devices, transports, queues, and what needs mending"},
    {"selftest", selftest_command, "check this machine, or a whole cluster"},
    {"tune", tune_command, "time the algorithms and write a parameter file"},
    {"explain", explain_command, "show the algorithm and the chain for a call"},
    {"simulate", simulate_command, "predict time, connections and memory at any scale"},
};

std::string overview() {
    std::vector<Words> rows;
    for (const Subcommand& subcommand : subcommands)
        rows.push_back({cat(subcommand.name), cat(subcommand.summary)});
    return cat(
        "Usage: qpchain COMMAND [ARGUMENT...]\n",
        "Runs and inspects qpchain, which speeds up MPI's collectives.\n\n", format_columns(rows),
        "\n`qpchain COMMAND --help` describes one; `qpchain --version` names the release.\n");
}

// Adds the subcommand's name to `speaker`, which heads any error message.
int dispatch(Words words, std::string& speaker) {
    if (words.empty()) throw UsageError("no command given");
    if (words[0] == "help" && words.size() > 1) words = {words[1], "--help"};
    if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
        print(overview());
        return 0;
    }
    if (words[0] == "--version") {
        print(cat("qpchain " PACKAGE_VERSION ", built for ", built_for(), "\n"));
        return 0;
    }
    Words names;
    for (const Subcommand& subcommand : subcommands) {
        names.emplace_back(subcommand.name);
        if (words[0] != subcommand.name) continue;
        speaker += " " + words[0];
        return subcommand.run({words.begin() + 1, words.end()});
    }
    throw UsageError(cat("unknown command \"", words[0], "\"; use one of ", join(names)));
}

}  // namespace
}  // namespace qpchain::tools

int main(int argc, char** argv) {
    std::string speaker = "qpchain";
    try {
        return qpchain::tools::dispatch({argv + 1, argv + argc}, speaker);
    } catch (const qpchain::UsageError& error) {
        std::fprintf(stderr, "%s: %s\nTry `%s --help`.\n", speaker.c_str(), error.what(),
                     speaker.c_str());
        return 2;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s: %s\n", speaker.c_str(), error.what());
        return 1;
    }
}

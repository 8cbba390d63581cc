// `qpchain selftest --cluster`. Every step is a job of its own with a time limit, so a node that
// hangs or cannot be reached costs only the steps that it is in.
#pragma once

#include "core/settings.hpp"
#include "tools/command_line.hpp"

namespace qpchain::tools {

struct ClusterTestOptions {
    bool operator==(const ClusterTestOptions&) const = default;
    // With neither, the nodes are those on which mpirun starts programs.
    std::string hosts;
    std::string hostfile;
    std::string output = "qpchain-selftest.txt";
    unsigned ranks_per_node = 2;
    unsigned seconds = 120;
    Words mpirun_options;
};

// Returns the exit status.
int test_cluster(const ClusterTestOptions& options, const Settings& settings);

}  // namespace qpchain::tools

// What usually goes wrong on a cluster, and how to mend it. Each function judges facts that the
// caller has gathered, and returns one message for each problem.
#pragma once

#include <optional>

#include "tools/command_line.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain::tools {

Words diagnose_ports(const std::vector<VerbsPort>& ports);

// `limit` is nothing if there is none. It matters only to a job on an RDMA device.
Words diagnose_locked_memory(std::optional<std::uint64_t> limit, bool has_device);

Words diagnose_shared_memory(const std::string& directory, std::uint64_t free_bytes,
                             std::uint64_t needed_bytes, std::uint64_t ranks);

// `library` is nothing if the launcher is of none that is known. Both read "Open MPI 4.1.4".
Words diagnose_launcher(const std::string& mpirun, const std::optional<std::string>& library,
                        const std::string& built_for, bool is_component);

// `selection` is Open MPI's `coll` parameter.
Words diagnose_selection(std::string_view selection, const std::string& source);

}  // namespace qpchain::tools

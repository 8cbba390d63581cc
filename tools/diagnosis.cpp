#include "tools/diagnosis.hpp"

#include <algorithm>

namespace qpchain::tools {

Words diagnose_ports(const std::vector<VerbsPort>& ports) {
    Words problems;
    for (const VerbsPort& port : ports) {
        if (port.number == 0) {
            problems.push_back(cat(port.device, " cannot be opened: ", port.reason,
                                   "\nCheck that /dev/infiniband is open to you, also in a "
                                   "container, and that ibverbs-providers is installed."));
        } else if (port.state != "active") {
            problems.push_back(
                cat("Port ", port.device, ":", port.number, " is ", port.state, ".\n",
                    port.link.starts_with("InfiniBand")
                        ? "Check its cable, and that a subnet manager such as opensm runs."
                        : "Check its cable, and bring up the interface that `rdma link` "
                          "names with `ip link set NAME up`."));
        }
    }
    return problems;
}

Words diagnose_locked_memory(std::optional<std::uint64_t> limit, bool has_device) {
    if (!limit || !has_device) return {};
    return {cat("The locked-memory limit (ulimit -l) is ", format_bytes(*limit),
                ". Past it, RDMA falls back to copies or to another transport.\n"
                "Put `* - memlock unlimited` in /etc/security/limits.conf and log in again. Under "
                "Slurm give slurmd LimitMEMLOCK=infinity;\nin Docker pass --ulimit memlock=-1.")};
}

Words diagnose_shared_memory(const std::string& directory, std::uint64_t free_bytes,
                             std::uint64_t needed_bytes, std::uint64_t ranks) {
    if (free_bytes >= needed_bytes) return {};
    return {cat(directory, " has ", format_bytes(free_bytes), " free, but ", ranks,
                " ranks on this node may need ", format_bytes(needed_bytes),
                ". Pairs that find no room use a slower transport.\n"
                "Enlarge it (mount -o remount,size=1G ",
                directory, "; in Docker, --shm-size=1g) or set ", parameter_prefix,
                "shm_directory.")};
}

Words diagnose_launcher(const std::string& mpirun, const std::optional<std::string>& library,
                        const std::string& built_for, bool is_component) {
    // The preload library needs only the binary interface, which releases share, and any launcher.
    const auto family = [](const std::string& name) { return name.substr(0, name.rfind(' ')); };
    if (is_component ? library == built_for : !library || family(*library) == family(built_for))
        return {};
    return {cat(mpirun, " is ", library.value_or("not Open MPI's"), ", but qpchain was built for ",
                built_for, " and runs under no other ", is_component ? "release" : "library",
                ".\nUse its mpicc and mpirun, or build qpchain again for this one.")};
}

Words diagnose_selection(std::string_view selection, const std::string& source) {
    const bool excludes = selection.starts_with('^');
    const std::vector<std::string_view> names = split(selection.substr(excludes ? 1 : 0), ',');
    const bool named = std::find(names.begin(), names.end(), "qpchain") != names.end();
    if (selection.empty() || named != excludes) return {};
    return {cat("coll = ", selection, " (from ", source, ") leaves qpchain out.\n",
                excludes ? "Take qpchain off that list." : "Add qpchain to that list.")};
}

}  // namespace qpchain::tools

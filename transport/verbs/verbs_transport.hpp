// Queue pairs on an RDMA device, through libibverbs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/error.hpp"
#include "support/parameter.hpp"
#include "transport/memory_watcher.hpp"
#include "transport/transport.hpp"

namespace qpchain {

enum class VerbsProtocol : std::uint8_t { rc, srd };
enum class VerbsPosting : std::uint8_t { automatic, classic, extended, mlx5 };
enum class VerbsOrdering : std::uint8_t { automatic, relaxed, strict };

// Each rail adds to the address of a queue pair, which has a greatest length.
inline constexpr std::uint8_t most_verbs_rails = 4;

// The device and the optional values, where left out, follow the site's settings for UCX.
struct VerbsOptions {
    std::string device;     // empty: choose one
    std::uint8_t port = 0;  // 0: choose one
    std::optional<std::uint8_t> gid_index;
    VerbsProtocol protocol = VerbsProtocol::rc;
    VerbsPosting posting = VerbsPosting::automatic;
    std::uint32_t mtu = 0;              // 0: the port's
    std::optional<std::uint16_t> pkey;  // 0: the port's first
    std::optional<std::uint8_t> service_level;
    std::optional<std::uint8_t> traffic_class;
    std::uint8_t timeout = 18;
    std::uint8_t retry_count = 7;
    std::uint8_t rnr_retry = 7;
    std::uint8_t rnr_timer = 12;
    std::uint32_t rnr_seconds = 3600;
    std::uint32_t inline_bytes = 220;
    std::uint64_t staging_bytes = 16 * MiB;
    std::uint64_t cache_bytes = 1 * GiB;
    bool fork_safe = true;
    VerbsOrdering ordering = VerbsOrdering::automatic;
    std::uint8_t rails = 2;
    std::uint32_t node_queue_pairs = 32768;
    std::uint32_t offload_queue_pairs = 256;
    std::uint64_t offload_bytes = 1 * GiB;

    // No parameters: the node's ranks share its budget of queue pairs, and spread over its ports.
    std::uint32_t local_ranks = 1;
    std::uint32_t local_rank = 0;
    // No parameter: a folder that only this job's ranks on this node share, and that the launcher
    // removes. They meet there to share an XRC domain. If empty, each process has its own.
    std::string node_directory;
    // No parameter: the user did not list this transport, so UCX's settings may rule it out.
    bool by_default = false;

    // How long a sender keeps trying. A link that returns sooner has lost nothing.
    std::uint64_t retry_milliseconds() const {
        return (std::uint64_t{4096} << timeout) * (retry_count + 1U) / 1000000;
    }
};

void declare_parameters(VerbsOptions& options, Parameters& parameters);

// Throws an Error that says why, and prints nothing, if there is no usable device; it is an
// UnsupportedRequest if the options ask for a device or mode that is not there.
std::unique_ptr<Transport> open_verbs_transport(const VerbsOptions& options, MemoryWatcher* watcher,
                                                std::function<void(const std::string&)> warn);

struct VerbsPort {
    struct Setting {
        std::string name;
        std::string value;
        std::string reason;
    };

    std::string device;
    std::uint8_t number = 0;  // 0 if the device could not be opened
    std::string state;        // "active", "down", ...
    std::string link;         // "InfiniBand", "RoCE v2", ...
    std::uint32_t mtu = 0;
    std::uint32_t megabits = 0;  // a second
    std::uint8_t gid_index = 0;
    std::string gid;
    bool usable = false;
    bool chosen = false;
    bool equals_chosen = false;         // in kind and speed, so it can be a rail
    std::uint32_t max_queue_pairs = 0;  // of its device
    std::string reason;                 // why it is chosen, passed over or unusable
    std::vector<Setting> settings;      // how it would be used
};

// Every port of the machine, judged as open_verbs_transport would. Throws an Error if the devices
// cannot be listed.
std::vector<VerbsPort> survey_verbs_ports(const VerbsOptions& options);

// What one process may take of its node's queue pairs.
struct VerbsBudget {
    std::uint32_t queue_pairs = 0;
    std::string reason;
};

VerbsBudget verbs_budget(const VerbsOptions& options, const VerbsPort& chosen);

// An adapter of this node that an MPI library drives through an interface of its own, faster than
// verbs or UCX would: "EFA (rdmap0s6)", or likewise for Omni-Path or Slingshot. Empty if none.
std::string find_mpi_native_adapter();

}  // namespace qpchain

#include "transport/verbs/device.hpp"

#include <sys/random.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "transport/verbs/names.hpp"

namespace qpchain::verbs {
namespace {

constexpr std::uint32_t smallest_mtu = 256;
constexpr std::uint32_t longest_srd_packet = 16 * KiB;

// On kernels before 5.12 a child's copy-on-write takes registered pages away from the device,
// unless libibverbs hides them from the child. It refuses if another library has registered
// memory already; then nothing can be done.
void protect_from_fork() {
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
}

// The same for processes with the same folder and port, and no others.
std::uint64_t node_key(const std::string& directory, const Port& port, std::uint64_t process) {
    struct stat status {};
    if (directory.empty() || stat(directory.c_str(), &status) != 0) return process;
    const std::uint64_t folder = mix(status.st_dev, status.st_ino);
    const std::uint64_t gid = mix(port.gid.global.subnet_prefix, port.gid.global.interface_id);
    return mix(mix(mix(folder, gid), port.attributes.lid), port.summary.gid_index);
}

Identity identity_of(const Port& port, const VerbsOptions& options) {
    Identity identity;
    if (getrandom(&identity.process, sizeof identity.process, 0) < 0) {
        throw system_failure("getrandom");
    }
    identity.fabric = port.fabric;
    identity.needs_global_route =
        port.fabric != Fabric::infiniband || (port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    const std::uint32_t mtu = port.fabric == Fabric::efa
                                  ? std::min(port.attributes.max_msg_sz, longest_srd_packet)
                                  : port.summary.mtu;
    identity.mtu = static_cast<std::uint16_t>(options.mtu != 0 ? std::min(mtu, options.mtu) : mtu);
    identity.lid = port.attributes.lid;
    identity.pkey = port.pkey;
    // A key with the top bit set is privileged.
    identity.qkey = static_cast<std::uint32_t>(identity.process) & 0x7fffffff;
    identity.node = node_key(options.node_directory, port, identity.process);
    std::memcpy(identity.gid, port.gid.raw, sizeof identity.gid);
    return identity;
}

}  // namespace

std::string Identity::describe() const {
    return fabric == Fabric::infiniband ? cat("LID ", lid) : "GID " + format_gid(gid);
}

Device::Device(VerbsOptions options, Port port, std::function<void(const std::string&)> warn)
    : options_(std::move(options)),
      warn_(std::move(warn)),
      port_(std::move(port)),
      name_(cat(port_.summary.device, ':', port_.summary.number)),
      identity_(identity_of(port_, options_)) {
    if (options_.fork_safe) protect_from_fork();
    domain_.reset(ibv_alloc_pd(context()));
    if (!domain_) throw failure("ibv_alloc_pd", errno);
}

Identity Device::reachable(Bytes& peer_identity) const {
    const auto peer = take<Identity>(peer_identity);
    if (!peer || peer->version != Identity::current_version || peer->mtu < smallest_mtu) {
        throw Error("the peer's verbs identity is malformed or of another version");
    }
    if (peer->fabric != identity_.fabric) {
        throw Error(cat(name_, " is on ", name_of(identity_.fabric), ", the peer on ",
                        name_of(peer->fabric)));
    }
    if (partition_of(peer->pkey) != partition_of(identity_.pkey) ||
        !is_full_member(peer->pkey | identity_.pkey)) {
        throw Error(cat(name_, " has P_Key ", format_pkey(identity_.pkey), ", the peer ",
                        format_pkey(peer->pkey)));
    }
    constexpr std::size_t subnet_bytes = 8;
    if (identity_.fabric == Fabric::infiniband &&
        std::memcmp(peer->gid, identity_.gid, subnet_bytes) != 0) {
        throw Error(cat(name_, " and the peer are on different InfiniBand subnets"));
    }
    return *peer;
}

ibv_ah_attr Device::route_to(const Identity& peer) const {
    ibv_ah_attr route{};
    route.port_num = port_.summary.number;
    route.dlid = peer.lid;
    route.sl = port_.service_level;
    if (identity_.needs_global_route != 0 || peer.needs_global_route != 0) {
        route.is_global = 1;
        std::memcpy(route.grh.dgid.raw, peer.gid, sizeof peer.gid);
        route.grh.sgid_index = port_.summary.gid_index;
        route.grh.hop_limit = 64;
        route.grh.traffic_class = port_.traffic_class;
    }
    return route;
}

Error Device::failure(std::string_view call, int code) const {
    return system_failure(cat(call, " on ", name_), code);
}

Error Device::pinning_failure(std::string_view call, int code) {
    const auto limit = locked_memory_limit();
    if (!limit || (code != ENOMEM && code != EPERM)) return failure(call, code);
    const std::string cause = cat("the locked-memory limit (ulimit -l) is ", format_bytes(*limit));
    warn_(cat("cannot register memory with ", name_, ": ", cause,
              "; transfers take a slower path until it is raised"));
    return Error(cat(failure(call, code).what(), "; ", cause));
}

UnsupportedRequest Device::lacks(std::string_view capability) const {
    return UnsupportedRequest(cat(name_, " lacks ", capability));
}

void Device::modify(ibv_qp* pair, ibv_qp_attr attributes, int mask) const {
    if (const int code = ibv_modify_qp(pair, &attributes, mask | IBV_QP_STATE)) {
        const char* state = attributes.qp_state == IBV_QPS_INIT  ? "INIT"
                            : attributes.qp_state == IBV_QPS_RTR ? "RTR"
                                                                 : "RTS";
        throw failure(cat("ibv_modify_qp to ", state), code);
    }
}

void halt(ibv_qp* pair) {
    if (pair->state == IBV_QPS_RESET) return;
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    // This fails only on a device that has stopped already.
    ibv_modify_qp(pair, &attributes, IBV_QP_STATE);
}

std::uint64_t now_milliseconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1000 +
           static_cast<std::uint64_t>(now.tv_nsec) / 1000000;
}

}  // namespace qpchain::verbs

// What every front end does alike.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <tuple>
#include <unordered_map>

#include "core/mpi_library.hpp"

namespace qpchain {

inline void print_line(std::string_view line) {
    // One system call, so that lines from different threads and ranks stay whole. From glibc 2.37
    // on, fprintf writes to standard error 128 bytes at a time.
    const auto part = [](std::string_view text) {
        return iovec{const_cast<char*>(text.data()), text.size()};
    };
    const std::array parts{part("qpchain: "), part(line), part("\n")};
    std::ignore = writev(STDERR_FILENO, parts.data(), parts.size());
}

// For a fault that ends the job, and that many ranks may have found. They cannot agree on a speaker
// then, so they speak in rank order: the first ends the job, and the launcher has killed the others
// before their turn.
inline void print_in_turn(PeerId self, std::string_view line) {
    constexpr unsigned seconds_per_turn = 3;
    constexpr unsigned last_turn = 6;
    for (unsigned left = seconds_per_turn * std::min(self, last_turn); left > 0;)
        left = sleep(left);
    print_line(line);
}

inline TopologyDigest digest_of_topology(MpiLibrary& library, const qpchain_process& process) {
    TopologyDigest digest;
    // A node's label depends on the order of asking; its lowest rank does not.
    std::unordered_map<std::uint32_t, PeerId> lowest_on;
    for (PeerId peer = 0; peer < process.job_size; ++peer) {
        const std::uint32_t node = library.node_of(peer);
        digest.nodes = mix(digest.nodes, lowest_on.try_emplace(node, peer).first->second);
        if (node != library.node_of(process.rank)) continue;
        const auto [socket, numa, cache] = library.locality_of(peer);
        digest.own_domains = mix(mix(mix(digest.own_domains, socket), numa), cache);
    }
    return digest;
}

}  // namespace qpchain

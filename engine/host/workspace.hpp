// What all the runs of a process share.
#pragma once

#include <set>

#include "engine/host/options.hpp"
#include "engine/host/stream.hpp"

namespace qpchain {

struct EngineCounters {
    // Sends that found no credit, no run-ahead or no room, and had to wait.
    std::uint64_t credit_stalls = 0;
    // Payload that runs copied into, out of or aside from transport buffers.
    std::uint64_t copied_bytes = 0;
    // Calls that the straight line did not finish.
    std::uint64_t runs = 0;
};

// Zero-copy writes that have been granted, by the token in their immediates.
class GrantTable {
public:
    struct Entry {
        Run* run = nullptr;
        TaskId task = 0;
    };

    std::uint32_t add(Entry entry) {
        // A failed run's notice may still come, so tokens count on and are not soon reused.
        while (!entries_.emplace(++last_token_, entry).second) {
        }
        return last_token_;
    }
    // No run if the token is not granted.
    Entry find(std::uint32_t token) const {
        const auto found = entries_.find(token);
        return found == entries_.end() ? Entry{} : found->second;
    }
    void remove(std::uint32_t token) { entries_.erase(token); }

private:
    Recycler memory_;
    std::pmr::map<std::uint32_t, Entry> entries_{&memory_};
    std::uint32_t last_token_ = 0;
};

inline std::string describe_rank(Rank rank, PeerId peer, const PeerLocation& location) {
    return cat("rank ", rank, " (world rank ", peer, ", ", location.describe(), ")");
}

struct Workspace {
    Workspace(const EngineOptions& engine_options, NetworkSetup setup, Host& engine_host,
              EndpointListener& listener)
        : options(engine_options),
          host(engine_host),
          network(std::move(setup), engine_host, listener) {}

    // For messages: "rank 1 (world rank 3, host n7, PID 4242)".
    static std::string describe_peer(const Members& members, const Endpoint& endpoint) {
        return describe_rank(members.rank_of(endpoint.peer()), endpoint.peer(),
                             endpoint.location());
    }
    std::string describe_self(const Members& members) const {
        return describe_rank(members.own_rank(), network.self(), network.own_location());
    }

    // Prints why a call has failed, unless this process has printed that line before.
    void report(const Stream& stream, Collective collective, Outcome outcome,
                std::string_view cause);
    // Tells a peer that a call has failed here, after `writes` zero-copy writes to it. Only the
    // first such number counts. Without one, every write that the peer has granted will come.
    void abort(PeerId peer, std::uint64_t stream, std::uint32_t sequence, Outcome outcome,
               std::string_view cause, std::uint32_t writes = UINT32_MAX);
    // Ranks that disagree on a call may run different algorithms, so any of them may wait for this.
    void abort_to_all(const Stream& stream, std::uint32_t sequence, Outcome outcome,
                      std::string_view cause);
    // Takes what follows an offer that no wait will use.
    void discard(const Endpoint& endpoint, Bytes offer, std::uint64_t chunks_taken = 0);

    EngineOptions options;
    Host& host;
    Network network;
    StreamTable streams;
    GrantTable grants;
    EngineCounters counters;
    // Differs for every call, so that its shared sends are told from all others.
    std::uint64_t call_serial = 0;
    std::set<std::string> reported;
};

inline std::uint64_t share_token(std::uint64_t call_serial, const Task& task,
                                 std::uint64_t offset) {
    return task.share == 0 ? 0 : mix(mix(call_serial, task.share), offset) | 1;
}

}  // namespace qpchain

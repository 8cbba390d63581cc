// A discrete-event LogGP model of all ranks running their chains, from a common start.
//
// Tasks advance a fragment at a time, as far as their edges allow. Each rank has one CPU and one
// cache, and each node its memory and one port in either direction; all serve fragments first come,
// first served. Switches are not contended, and flow control never stalls a send that has started.
#pragma once

#include <cstdint>
#include <queue>
#include <vector>

#include "chain/chain.hpp"
#include "collectives/inspect/folding.hpp"
#include "collectives/inspect/machine.hpp"
#include "collectives/topology.hpp"

namespace qpchain {

class EventModel {
public:
    EventModel(const Machine& machine, const Topology& topology, Folding folding);

    // For each seat of part 0 in turn. Keeps a compact form, so the chains need not all exist at
    // once.
    void add(const Chain& chain);

    std::size_t tasks() const { return jobs_.size(); }
    std::size_t edges() const { return successors_.size(); }

    // Models fragments as longer, by a power of two that it returns, until there are at most about
    // `most` beyond each task's first. Their overheads still count in full; only overlap is lost.
    std::uint64_t coarsen(std::uint64_t most);

    // Nanoseconds until the last rank is done. Throws an Error if the chains do not complete.
    double run();

private:
    using JobId = std::uint32_t;

    enum class Level : std::uint8_t { domain, node, network };

    // A task of some rank. Its edge lists end where those of the next job begin.
    struct Job {
        std::uint64_t bytes = 0;
        std::uint64_t done = 0;
        std::uint64_t arrived = 0;  // for a wait, bytes; for a send, those past the far port
        Rank rank = 0;
        JobId other_end = 0;
        std::uint32_t first_successor = 0;
        std::uint32_t first_leader = 0;  // tasks that it stays behind
        std::uint32_t blockers = 0;      // whole edges not yet satisfied
        TaskKind kind = TaskKind::signal;
        Level level = Level::domain;
        bool reduces : 1 = false;
        bool on_board : 1 = false;
        bool staged : 1 = false;  // by an earlier send of its share or its post
        bool has_cts : 1 = false;
        bool has_rts : 1 = false;  // a long send whose RTS has reached the other end
        bool open : 1 = false;     // past its whole edges and any handshake
        bool busy : 1 = false;
        bool touched : 1 = false;  // waits: something has arrived
        bool finished : 1 = false;
    };
    struct Successor {
        JobId job : 31;
        JobId whole : 1;
    };

    enum class Happening : std::uint8_t {
        rts_arrived,
        cts_arrived,
        reached_port,
        arrived,
        fragment_done
    };
    struct Event {
        double time;
        JobId job;
        Happening what;

        // Earliest first, and then in list order.
        bool operator<(const Event& other) const {
            return time != other.time ? time > other.time : job > other.job;
        }
    };

    struct End {
        std::uint64_t route;
        JobId job;
    };

    void join_ends();
    const LinkCosts& link_of(const Job& job) const;
    std::uint64_t fragment_at(const Job& job, std::uint64_t offset) const;
    bool needs_handshake(const Job& job) const {
        return job.bytes > machine_.eager_bytes && !job.on_board;
    }
    double notice_time(const Job& job) const;
    double overheads(const Job& job, std::uint64_t bytes, std::uint64_t each) const;
    double port_time(const Job& job, std::uint64_t bytes) const;
    double cpu_time(const Job& job, std::uint64_t bytes) const;
    double memory_time(const Job& job, std::uint64_t bytes) const;

    void unblock(JobId id);
    void answer_if_ready(JobId send);
    void open(JobId id);
    void try_fragment(JobId id);
    void reach_port(JobId id);
    void arrive(JobId id);
    void finish_fragment(JobId id);

    const Machine& machine_;
    const Topology& topology_;
    const Folding folding_;
    Rank seats_added_ = 0;
    std::uint64_t coarseness_ = 1;
    std::vector<Job> jobs_;
    std::vector<Successor> successors_;
    std::vector<JobId> leaders_;
    // On each route, in the order of their steps.
    std::vector<End> sends_;
    std::vector<End> waits_;

    double now_ = 0;
    std::priority_queue<Event> events_;
    // When each is next free.
    std::vector<double> cpus_;
    std::vector<double> caches_;
    std::vector<double> memories_;
    std::vector<double> ports_out_;
    std::vector<double> ports_in_;
};

}  // namespace qpchain

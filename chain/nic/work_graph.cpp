#include "chain/nic/work_graph.hpp"

#include <algorithm>
#include <tuple>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

// The size of the list if the rank is not in it.
std::size_t index_of_peer(const Chain& chain, Rank peer) {
    return static_cast<std::size_t>(std::ranges::find(chain.peers, peer, &ChainPeer::rank) -
                                    chain.peers.begin());
}

}  // namespace

WorkGraph::WorkGraph(std::span<const Programs> calls, std::uint32_t window)
    : calls_(calls), ranks_(static_cast<std::uint32_t>(calls.front().size())) {
    const auto ranks = static_cast<Rank>(ranks_);
    for (std::uint32_t call = 0; call < calls.size(); ++call) {
        for (Rank rank = 0; rank < ranks; ++rank) {
            Event begins{rank, call};
            Event ends{rank, call};
            ends.causes.push_back(start(call, rank));
            if (call > 0) begins.causes.push_back(start(call - 1, rank));
            if (call > 0) ends.causes.push_back(finish(call - 1, rank));
            if (call >= window) begins.causes.push_back(finish(call - window, rank));
            events_.push_back(std::move(begins));
            events_.push_back(std::move(ends));
        }
    }
    for (std::uint32_t call = 0; call < calls.size(); ++call) {
        for (Rank rank = 0; rank < ranks; ++rank) add_entries(call, rank);
    }
    link_receives();
    link_flags();
    link_counters();
}

void WorkGraph::add_entries(std::uint32_t call, Rank rank) {
    const WorkProgram& own = program(call, rank);
    for (std::size_t index = 0; index < own.queues.size(); ++index) {
        const Rank peer = own.chain.peers[index].rank;
        std::vector<EventId>& queue = queues_[{rank, peer}];
        for (const WorkEntry& entry : own.queues[index].entries) {
            Event event{rank, call, &entry, peer};
            if (!queue.empty()) event.causes.push_back(queue.back());
            if (queue.empty() || events_[queue.back()].call != call)
                event.causes.push_back(start(call, rank));
            queue.push_back(static_cast<EventId>(events_.size()));
            events_.push_back(std::move(event));
        }
        if (!own.queues[index].entries.empty())
            events_[finish(call, rank)].causes.push_back(queue.back());
    }
}

// Receives are used in the order of their posting, whichever call they were meant for.
void WorkGraph::link_receives() {
    std::map<std::pair<Rank, Rank>, std::vector<std::uint32_t>> posted_in;
    for (std::uint32_t call = 0; call < calls_.size(); ++call) {
        for (Rank rank = 0; rank < static_cast<Rank>(ranks_); ++rank) {
            const WorkProgram& own = program(call, rank);
            for (std::size_t index = 0; index < own.queues.size(); ++index) {
                std::vector<std::uint32_t>& calls = posted_in[{own.chain.peers[index].rank, rank}];
                calls.insert(calls.end(), own.queues[index].receives, call);
                queues_.try_emplace({own.chain.peers[index].rank, rank});
            }
        }
    }
    for (const auto& [ends, queue] : queues_) {
        const std::vector<std::uint32_t>& calls = posted_in[ends];
        std::size_t used = 0;
        for (const EventId id : queue) {
            if (!events_[id].entry->uses_receive()) continue;
            if (used == calls.size()) throw Error(describe(id) + " finds no receive");
            events_[id].causes.push_back(start(calls[used], ends.second));
            events_[finish(calls[used++], ends.second)].causes.push_back(id);
        }
        if (used < calls.size()) {
            throw Error(cat("rank ", ends.second, " posts a receive that rank ", ends.first,
                            " never uses"));
        }
    }
}

// Each end of a flag counts for itself, from one call to the next.
void WorkGraph::link_flags() {
    using Flag = std::tuple<Rank, Rank, bool>;  // the writer, the reader, and whether it is `ready`
    std::map<Flag, std::map<std::uint64_t, EventId>> raised;
    const auto pieces_before = [this](std::uint32_t call, Rank rank, Rank peer,
                                      std::uint32_t WorkQueue::*pieces) {
        std::uint64_t total = 0;
        for (std::uint32_t earlier = 0; earlier < call; ++earlier) {
            const WorkProgram& own = program(earlier, rank);
            const std::size_t index = index_of_peer(own.chain, peer);
            if (index < own.queues.size()) total += own.queues[index].*pieces;
        }
        return total;
    };
    for (const auto& [ends, queue] : queues_) {
        const auto [rank, peer] = ends;
        std::uint64_t readies = 0;
        for (const EventId id : queue) {
            const Event& event = events_[id];
            if (event.entry->kind == WorkKind::tell_ready)
                raised[{rank, peer, true}][++readies] = id;
            if (event.entry->kind != WorkKind::tell_pieces) continue;
            raised[{rank, peer, false}].try_emplace(
                pieces_before(event.call, rank, peer, &WorkQueue::pieces_out) + event.entry->count,
                id);
        }
    }
    const auto link = [&](EventId id, const Flag& flag, std::uint64_t value) {
        const auto first = raised[flag].lower_bound(value);
        if (first == raised[flag].end())
            throw Error(describe(id) + " waits for a flag that nobody raises");
        events_[id].causes.push_back(first->second);
    };
    for (const auto& [ends, queue] : queues_) {
        const auto [rank, peer] = ends;
        std::uint64_t readies = 0;
        for (const EventId id : queue) {
            const Event& event = events_[id];
            if (event.entry->kind == WorkKind::await_ready) link(id, {peer, rank, true}, ++readies);
            if (event.entry->kind != WorkKind::await_pieces) continue;
            const Rank from = program(event.call, rank).chain.peers[event.entry->index].rank;
            link(id, {from, rank, false},
                 pieces_before(event.call, rank, from, &WorkQueue::pieces_in) + event.entry->count);
        }
    }
}

// This holds only if no later call adds to the same word too soon, which the checker proves.
void WorkGraph::link_counters() {
    std::map<std::tuple<std::uint32_t, Rank, std::uint32_t>, std::vector<EventId>> adds;
    for (EventId id = 0; id < events_.size(); ++id) {
        const Event& event = events_[id];
        if (event.entry == nullptr || event.entry->kind != WorkKind::add) continue;
        const WorkProgram& theirs = program(event.call, event.peer);
        adds[{event.call, event.peer, theirs.counter_of.at(wait_met_by(event))}].push_back(id);
    }
    for (EventId id = 0; id < events_.size(); ++id) {
        Event& event = events_[id];
        if (event.entry == nullptr || event.entry->kind != WorkKind::await_count) continue;
        const std::vector<EventId>& all = adds[{event.call, event.rank, event.entry->index}];
        if (all.size() != program(event.call, event.rank).counter_signals[event.entry->index])
            throw Error(describe(id) + " waits for another number of signals than it gets");
        event.causes.insert(event.causes.end(), all.begin(), all.end());
    }
}

TaskId WorkGraph::wait_met_by(const Event& event) const {
    const Task& send = program(event.call, event.rank).chain.tasks[event.entry->task];
    const Chain& theirs = program(event.call, event.peer).chain;
    return theirs.peers.at(index_of_peer(theirs, event.rank)).waits.at(send.step);
}

std::string WorkGraph::describe(EventId id) const {
    const Event& event = events_[id];
    const std::string lead = cat("rank ", event.rank, ", call ", event.call, ": ");
    if (event.entry == nullptr) return lead + (id % 2 == 0 ? "the start" : "the finish");
    const WorkProgram& own = program(event.call, event.rank);
    return cat(lead, "entry ",
               event.entry - own.queues[index_of_peer(own.chain, event.peer)].entries.data(),
               " on its queue to rank ", event.peer);
}

}  // namespace qpchain

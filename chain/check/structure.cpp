#include <algorithm>
#include <map>
#include <tuple>

#include "chain/builder/matching.hpp"
#include "chain/check/checker.hpp"
#include "chain/check/fault.hpp"

namespace qpchain {
namespace check {
namespace {

class Structure {
public:
    Structure(const Chain& chain, Rank rank) : chain_(chain), rank_(rank) {}

    void check(Rank size, std::uint64_t element_bytes) {
        check_peers(size);
        for (id_ = 0; id_ < chain_.tasks.size(); ++id_) {
            const Task& task = chain_.tasks[id_];
            check_step(task);
            check_post(task);
            check_memory(task, element_bytes);
            check_edges(task);
        }
        std::sort(forward_.begin(), forward_.end());
        std::sort(backward_.begin(), backward_.end());
        require_of_chain(forward_ == backward_, "successors and dependencies disagree");
    }

private:
    using RecordedEdge = std::tuple<TaskId, TaskId, Edge>;

    void require(bool holds, std::string_view what) const {
        if (!holds) throw fault(rank_, id_, what);
    }
    void require_of_chain(bool holds, std::string_view what) const {
        if (!holds) throw Error(cat("rank ", rank_, ": ", what));
    }

    void check_peers(Rank size) const {
        Rank previous = -1;
        std::ptrdiff_t steps = 0;
        for (const ChainPeer& peer : chain_.peers) {
            require_of_chain(peer.rank > previous && peer.rank < size && peer.rank != rank_,
                             "peers are not other ranks in ascending order");
            require_of_chain(!peer.sends.empty() || !peer.waits.empty(), "a peer is never used");
            require_of_chain(std::is_sorted(peer.sends.begin(), peer.sends.end()) &&
                                 std::is_sorted(peer.waits.begin(), peer.waits.end()),
                             "steps are not in list order");
            previous = peer.rank;
            steps += std::ssize(peer.sends) + std::ssize(peer.waits);
        }
        require_of_chain(steps == std::count_if(chain_.tasks.begin(), chain_.tasks.end(), has_peer),
                         "the peers' lists do not hold each transfer once");
    }

    void check_step(const Task& task) {
        if (task.share != 0) {
            require(task.kind == TaskKind::send, "only sends share");
            const Task& first = *shares_.try_emplace(task.share, &task).first->second;
            require(first.source == task.source && first.bytes == task.bytes,
                    "shares with a send of other bytes");
        }
        if (!has_peer(task)) return;
        require(task.peer < chain_.peers.size(), "no such peer");
        const ChainPeer& peer = chain_.peers[task.peer];
        const std::vector<TaskId>& steps = is_outgoing(task) ? peer.sends : peer.waits;
        require(task.step < steps.size() && steps[task.step] == id_, "wrong step number");
    }

    void check_post(const Task& task) {
        if (task.label == 0 || !is_outgoing(task)) return;
        const auto [first, is_new] = posts_.try_emplace(task.label, id_);
        if (is_new) return;
        const Task& before = chain_.tasks[id_ - 1];
        require(is_outgoing(before) && before.label == task.label, "two posts have one label");
        require(before.bytes == task.bytes && before.source == task.source &&
                    (task.bytes == 0 || (task.share != 0 && task.share == before.share)),
                "the readers of a post get different bytes");
        const auto leading = chain_.dependencies_of(chain_.tasks[first->second]);
        const auto own = chain_.dependencies_of(task);
        require(std::equal(own.begin(), own.end(), leading.begin(), leading.end()),
                "the sends of a post have different edges");
        require(task.step == 0 || chain_.peers[task.peer].sends[task.step - 1] < first->second,
                "a post has one reader twice");
    }

    void check_memory(const Task& task, std::uint64_t element_bytes) const {
        require(task.kind == TaskKind::wait || (task.kind == TaskKind::signal) == (task.bytes == 0),
                "signals are empty, and sends, copies and reduces are not");
        const bool reduces = task.kind == TaskKind::reduce || task.combine != Combine::store;
        require(!reduces || task.bytes % element_bytes == 0, "reduces part of an element");

        require(std::size_t{task.first_parcel} + chain_.parcels_of(task).size() <=
                    chain_.parcels.size(),
                "its parcels lie outside the list");
        const Region target{task.target.buffer, task.target.offset, task.bytes};
        for_each_access(chain_, task, [&](const Region& region, bool writes) {
            require(region.end() > region.offset, "its range wraps around");
            require(region.buffer != Buffer::scratch || region.end() <= chain_.scratch_bytes,
                    "goes past the end of scratch");
            require(!writes || region.buffer != Buffer::send, "writes the send buffer");
            if (writes || task.kind == TaskKind::send || task.kind == TaskKind::unbundle) return;
            require(!region.overlaps(target) || (reduces && region == target),
                    "its target overlaps its source");
        });
    }

    void check_edges(const Task& task) {
        require(std::size_t{task.first_dependency} + task.dependency_count <=
                        chain_.dependencies.size() &&
                    std::size_t{task.first_successor} + task.successor_count <=
                        chain_.successors.size(),
                "its edges lie outside the lists");
        for (const Dependency& dependency : chain_.dependencies_of(task)) {
            require(dependency.task < id_, "a dependency points forwards");
            const Task& before = chain_.tasks[dependency.task];
            require(
                dependency.edge == Edge::whole || (before.bytes == task.bytes && task.bytes != 0),
                "a fragment edge joins tasks of different lengths");
            require(dependency.edge == Edge::whole ||
                        (!handles_bundles(before) && !handles_bundles(task)),
                    "a bundle has no fragments");
            require(dependency.edge != Edge::exchange ||
                        (before.kind == TaskKind::send && task.kind == TaskKind::wait &&
                         before.source == task.target),
                    "an exchange edge does not join a send and the wait that overwrites it");
            backward_.emplace_back(dependency.task, id_, dependency.edge);
        }
        for (const Dependency& successor : chain_.successors_of(task)) {
            forward_.emplace_back(id_, successor.task, successor.edge);
        }
    }

    const Chain& chain_;
    Rank rank_;
    TaskId id_ = 0;
    std::vector<RecordedEdge> forward_;
    std::vector<RecordedEdge> backward_;
    std::map<std::uint32_t, const Task*> shares_;
    // By label, the first task.
    std::map<std::uint32_t, TaskId> posts_;
};

void check_matching(std::span<const Chain> chains, Rank rank) {
    const Chain& chain = chains[static_cast<std::size_t>(rank)];
    for (TaskId id = 0; id < chain.tasks.size(); ++id) {
        const Task& task = chain.tasks[id];
        if (!has_peer(task)) continue;
        const auto other = other_end(chains, rank, task);
        if (!other) {
            throw fault(rank, id,
                        cat("rank ", chain.peers[task.peer].rank, " has no ",
                            is_outgoing(task) ? "wait" : "send", " for it"));
        }
        const Task& theirs = chains[static_cast<std::size_t>(other->rank)].tasks[other->task];
        if (theirs.label != task.label || theirs.is_bundle != task.is_bundle)
            throw fault(rank, id, cat("rank ", other->rank, " expects it by another route"));
        if (theirs.bytes != task.bytes) {
            throw fault(
                rank, id,
                cat("has ", task.bytes, " bytes, but rank ", other->rank, " has ", theirs.bytes));
        }
    }
}

}  // namespace

void structure(std::span<const Chain> chains, std::uint64_t element_bytes) {
    const auto size = static_cast<Rank>(chains.size());
    Rank rank = 0;
    for (const Chain& chain : chains) Structure(chain, rank++).check(size, element_bytes);
    for (rank = 0; rank < size; ++rank) check_matching(chains, rank);
}

}  // namespace check

void check_chains(std::span<const Chain> chains, const Contract& contract) {
    if (chains.size() != contract.ranks.size() || contract.element_bytes == 0) {
        throw Error("a contract needs an element size and one entry for each chain");
    }
    check::structure(chains, contract.element_bytes);
    check::freedom_from_deadlock(chains);
    Rank rank = 0;
    for (const Chain& chain : chains) check::freedom_from_races(chain, rank++);
    check::values(chains, contract);
}

}  // namespace qpchain

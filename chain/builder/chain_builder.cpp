#include "chain/builder/chain_builder.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <tuple>

#include "chain/builder/matching.hpp"
#include "support/bytes.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

Task task_of(TaskKind kind, std::uint64_t bytes, Region source = {}, Region target = {}) {
    Task task;
    task.kind = kind;
    task.bytes = bytes;
    task.source = source.place();
    task.target = target.place();
    return task;
}

}  // namespace

ChainBuilder::ChainBuilder(Rank self, Chain earlier)
    : self_(self), chain_(std::move(earlier)), replaced_(0) {
    chain_.scratch_bytes = 0;
    chain_.parcels.clear();
}

Region ChainBuilder::scratch(std::uint64_t bytes) {
    const Region region{Buffer::scratch, round_up(chain_.scratch_bytes, cache_line), bytes};
    if (bytes != 0) chain_.scratch_bytes = region.end();
    return region;
}

TaskId ChainBuilder::signal(Rank peer, After after) {
    return add(task_of(TaskKind::signal, 0), peer, after);
}

TaskId ChainBuilder::await_signal(Rank peer, After after) {
    return add(task_of(TaskKind::wait, 0), peer, after);
}

void ChainBuilder::send(Rank peer, Region source, After after) {
    add_send(peer, source, after, 0);
}

void ChainBuilder::multicast(std::span<const Rank> peers, Region source) {
    if (peers.size() == 1) return send(peers.front(), source);
    std::set<Rank> readers(peers.begin(), peers.end());
    readers.erase(self_);
    const std::uint32_t share = readers.size() > 1 && source.bytes != 0 ? ++shares_ : 0;
    // A second send to the same reader comes after the first, so it cannot keep in step with it.
    for (const Rank peer : peers) add_send(peer, source, {}, readers.erase(peer) != 0 ? share : 0);
}

void ChainBuilder::wait(Rank peer, const Incoming& incoming, After after) {
    add_wait(peer, incoming, after, false);
}

void ChainBuilder::wait_swapping(Rank peer, const Incoming& incoming, After after) {
    add_wait(peer, incoming, after, true);
}

void ChainBuilder::exchange(Rank peer, Region outgoing, const Incoming& incoming) {
    send(peer, outgoing);
    wait_swapping(peer, incoming);
}

void ChainBuilder::send(Rank peer, Region source, Route route) {
    add_send(peer, source, {}, 0, route);
}

void ChainBuilder::wait(Rank peer, const Incoming& incoming, Route route) {
    add_wait(peer, incoming, {}, false, route);
}

void ChainBuilder::post(std::span<const Rank> readers, Region source, Route route) {
    const std::uint32_t share = readers.size() > 1 && source.bytes != 0 ? ++shares_ : 0;
    for (const Rank reader : readers) add_send(reader, source, {}, share, route);
}

void ChainBuilder::post_signal(std::span<const Rank> readers, Route route, After after) {
    Task task = task_of(TaskKind::signal, 0);
    task.label = route.label;
    for (const Rank reader : readers) add(task, reader, after);
}

TaskId ChainBuilder::await_signal(Rank peer, Route route, After after) {
    Task task = task_of(TaskKind::wait, 0);
    task.label = route.label;
    return add(task, peer, after);
}

void ChainBuilder::copy(Region target, Region source) {
    if (target.bytes != source.bytes) {
        throw Error(cat("rank ", self_, " sends itself ", source.bytes, " bytes but expects ",
                        target.bytes));
    }
    if (target.bytes == 0 || target == source) return;
    add(task_of(TaskKind::copy, target.bytes, source, target), 0, {});
}

void ChainBuilder::reduce(Region target, Region left, Region right) {
    if (target.bytes == 0) return;
    Task task = task_of(TaskKind::reduce, target.bytes, left, target);
    task.operand = right.place();
    add(task, 0, {});
}

std::uint64_t ChainBuilder::set_longest_parcel(std::uint64_t bytes) {
    chain_.longest_parcel = bytes;
    return parcel_header_bytes + bytes;
}

void ChainBuilder::bundle(Region target, std::span<const Parcel> parcels) {
    add_with_parcels(task_of(TaskKind::bundle, target.bytes, {}, target), parcels);
}

void ChainBuilder::merge(Region target, Region bundles, std::uint32_t count) {
    Task task = task_of(TaskKind::merge, target.bytes, bundles, target);
    task.count = count;
    add(task, 0, {});
}

void ChainBuilder::unbundle(Region source, std::span<const Parcel> parcels) {
    add_with_parcels(task_of(TaskKind::unbundle, source.bytes, source), parcels);
}

void ChainBuilder::add_with_parcels(Task task, std::span<const Parcel> parcels) {
    task.first_parcel = static_cast<std::uint32_t>(chain_.parcels.size());
    std::copy_if(parcels.begin(), parcels.end(), std::back_inserter(chain_.parcels),
                 [](const Parcel& parcel) { return parcel.bytes != 0; });
    task.count = static_cast<std::uint32_t>(chain_.parcels.size()) - task.first_parcel;
    add(task, 0, {});
}

void ChainBuilder::add_send(Rank peer, Region source, After after, std::uint32_t share,
                            Route route) {
    if (peer == self_) {
        to_self_.push_back(source);
    } else if (source.bytes != 0) {
        Task task = task_of(TaskKind::send, source.bytes, source);
        task.share = share;
        task.label = route.label;
        task.is_bundle = route.is_bundle;
        add(task, peer, after);
    } else {
        ++dropped_;
    }
}

void ChainBuilder::add_wait(Rank peer, const Incoming& incoming, After after, bool swapping,
                            Route route) {
    if (peer == self_) {
        if (taken_from_self_ == to_self_.size()) {
            throw Error(cat("rank ", self_, " expects more blocks from itself than it sends"));
        }
        copy(incoming.target, to_self_[taken_from_self_++]);
    } else if (incoming.target.bytes != 0) {
        Task task =
            task_of(TaskKind::wait, incoming.target.bytes, incoming.source, incoming.target);
        task.combine = incoming.combine;
        task.label = route.label;
        task.is_bundle = route.is_bundle;
        latest_wait_ = add(task, peer, after, swapping);
    } else {
        ++dropped_;
    }
}

TaskId ChainBuilder::replace_next(const Task& task, Rank peer) {
    const TaskId id = (*replaced_)++;
    fits_ = fits_ && id < chain_.tasks.size();
    if (!fits_) return no_task;
    Task& earlier = chain_.tasks[id];
    const auto outline = [](const Task& each) {
        return std::tie(each.kind, each.combine, each.share, each.label, each.count,
                        each.source.buffer, each.operand.buffer, each.target.buffer);
    };
    fits_ = outline(task) == outline(earlier) &&
            (!has_peer(task) || chain_.peers[earlier.peer].rank == peer);
    earlier.bytes = task.bytes;
    earlier.source = task.source;
    earlier.operand = task.operand;
    earlier.target = task.target;
    return id;
}

TaskId ChainBuilder::add(Task task, Rank peer, After after, bool swapping) {
    if (replaced_) return replace_next(task, peer);
    const auto id = static_cast<TaskId>(chain_.tasks.size());
    task.peer = static_cast<std::uint32_t>(peer);

    earlier_.clear();
    if (const TaskId before = after.predecessor_of(id); before != no_task) {
        earlier_.push_back({before, Edge::whole});
    }
    for_each_access(chain_, task, [&](const Region& region, bool writes) {
        history_.record(id, region, writes, earlier_);
    });
    // Of several edges to one task, a whole one sorts first and is kept.
    std::sort(earlier_.begin(), earlier_.end(), [](Dependency a, Dependency b) {
        return a.task != b.task ? a.task < b.task : a.edge < b.edge;
    });

    task.first_dependency = static_cast<std::uint32_t>(chain_.dependencies.size());
    TaskId previous = no_task;
    for (Dependency dependency : earlier_) {
        if (dependency.task == previous) continue;
        previous = dependency.task;
        Task& before = chain_.tasks[dependency.task];
        if (handles_bundles(task) || handles_bundles(before)) dependency.edge = Edge::whole;
        if (swapping && dependency.edge == Edge::fragment && before.kind == TaskKind::send &&
            before.peer == task.peer) {
            dependency.edge = Edge::exchange;
        }
        chain_.dependencies.push_back(dependency);
        ++task.dependency_count;
        ++before.successor_count;
    }
    chain_.tasks.push_back(task);
    return id;
}

void ChainBuilder::number_steps() {
    std::vector<std::uint32_t> ranks;
    for (const Task& task : chain_.tasks) {
        if (has_peer(task)) ranks.push_back(task.peer);
    }
    std::sort(ranks.begin(), ranks.end());
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    chain_.peers.resize(ranks.size());

    for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
        Task& task = chain_.tasks[id];
        if (!has_peer(task)) continue;
        const auto index = std::lower_bound(ranks.begin(), ranks.end(), task.peer) - ranks.begin();
        ChainPeer& peer = chain_.peers[static_cast<std::size_t>(index)];
        std::vector<TaskId>& steps = task.kind == TaskKind::wait ? peer.waits : peer.sends;
        peer.rank = static_cast<Rank>(task.peer);
        task.peer = static_cast<std::uint32_t>(index);
        task.step = static_cast<std::uint32_t>(steps.size());
        steps.push_back(id);
    }
}

void ChainBuilder::link_successors() {
    std::uint32_t total = 0;
    for (Task& task : chain_.tasks) {
        task.first_successor = total;
        total += task.successor_count;
        task.successor_count = 0;
    }
    chain_.successors.resize(total);
    for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
        for (const Dependency& dependency : chain_.dependencies_of(chain_.tasks[id])) {
            Task& before = chain_.tasks[dependency.task];
            chain_.successors[before.first_successor + before.successor_count++] = {
                id, dependency.edge};
        }
    }
}

Chain ChainBuilder::finish() && {
    if (taken_from_self_ != to_self_.size()) {
        throw Error(cat("rank ", self_, " sends itself more blocks than it expects"));
    }
    number_steps();
    link_successors();
    return std::move(chain_);
}

std::optional<Chain> ChainBuilder::refit() && {
    if (!fits_ || replaced_ != chain_.tasks.size() || taken_from_self_ != to_self_.size())
        return std::nullopt;
    return std::move(chain_);
}

}  // namespace qpchain

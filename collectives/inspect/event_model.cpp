#include "collectives/inspect/event_model.hpp"

#include <algorithm>
#include <utility>

#include "chain/builder/matching.hpp"

namespace qpchain {
namespace {

double nanoseconds_for(std::uint64_t bytes, std::uint64_t megabytes_a_second) {
    return 1e3 * static_cast<double>(bytes) / static_cast<double>(megabytes_a_second);
}

// An empty message counts as one.
std::uint64_t fragments_in(std::uint64_t bytes, std::uint64_t fragment) {
    return bytes <= fragment ? 1 : (bytes - 1) / fragment + 1;
}

// Takes a resource at `earliest` or as soon after as it is free, and returns when it is given up.
double occupy(double& free_at, double earliest, double duration) {
    return free_at = std::max(free_at, earliest) + duration;
}

// A chain has only a bundle's capacity. All of a scenario's blocks are equal, so one of them tells
// how full every bundle is.
std::uint64_t length_of(const Chain& chain, const Task& task) {
    if (!handles_bundles(task)) return task.bytes;
    if (chain.parcels.empty()) return bundle_header_bytes;
    const std::uint64_t block = chain.parcels.front().bytes;
    return task.bytes * (parcel_header_bytes + (block <= chain.longest_parcel ? block : 0)) /
           (parcel_header_bytes + chain.longest_parcel);
}

}  // namespace

EventModel::EventModel(const Machine& machine, const Topology& topology, Folding folding)
    : machine_(machine),
      topology_(topology),
      folding_(folding),
      cpus_(static_cast<std::size_t>(topology.size())),
      caches_(cpus_.size()),
      memories_(static_cast<std::size_t>(topology.node_count())),
      ports_out_(memories_.size()),
      ports_in_(ports_out_.size()) {}

void EventModel::add(const Chain& chain) {
    const Rank rank = folding_.rank_at(seats_added_++, 0);
    const auto base = static_cast<JobId>(jobs_.size());
    std::uint32_t staged_share = 0;
    std::uint32_t posted_label = 0;
    for (const Task& task : chain.tasks) {
        Job job;
        job.bytes = length_of(chain, task);
        job.rank = rank;
        job.kind = task.kind >= TaskKind::bundle ? TaskKind::copy : task.kind;
        if (is_outgoing(task)) job.kind = TaskKind::send;
        job.on_board = task.label != 0;
        job.reduces = task.kind == TaskKind::reduce || task.combine != Combine::store;
        if (has_peer(task)) {
            const Topology::Seat& here = topology_.seat(rank);
            const Topology::Seat& there = topology_.seat(chain.peers[task.peer].rank);
            if (here.domain != there.domain) job.level = Level::node;
            if (here.node != there.node) job.level = Level::network;
        }
        if (job.on_board && is_outgoing(task)) {
            job.staged = task.label == std::exchange(posted_label, task.label);
        } else if (task.share != 0 && job.level != Level::network) {
            job.staged = task.share == staged_share;
            staged_share = task.share;
        }
        job.first_successor = static_cast<std::uint32_t>(successors_.size());
        for (const Dependency& successor : chain.successors_of(task)) {
            successors_.push_back({base + successor.task, successor.edge == Edge::whole});
        }
        job.first_leader = static_cast<std::uint32_t>(leaders_.size());
        for (const Dependency& dependency : chain.dependencies_of(task)) {
            if (dependency.edge == Edge::whole) {
                ++job.blockers;
            } else {
                leaders_.push_back(base + dependency.task);
            }
        }
        jobs_.push_back(job);
    }
    for (const ChainPeer& peer : chain.peers) {
        for (const TaskId task : peer.sends)
            sends_.push_back({folding_.route(rank, peer.rank), base + task});
        for (const TaskId task : peer.waits)
            waits_.push_back({folding_.route(peer.rank, rank), base + task});
    }
}

void EventModel::join_ends() {
    std::vector<End> sends = std::move(sends_);
    std::vector<End> waits = std::move(waits_);
    std::ranges::stable_sort(sends, {}, &End::route);
    std::ranges::stable_sort(waits, {}, &End::route);
    const auto [send, wait] = std::ranges::mismatch(sends, waits, [this](End first, End second) {
        return folding_.can_pair(first.route, second.route) &&
               jobs_[first.job].bytes == jobs_[second.job].bytes;
    });
    if (send != sends.end() || wait != waits.end()) {
        throw Error(cat("the transfers of rank ",
                        jobs_[(send != sends.end() ? send : wait)->job].rank, " do not pair up"));
    }
    for (std::size_t i = 0; i < sends.size(); ++i) {
        jobs_[sends[i].job].other_end = waits[i].job;
        jobs_[waits[i].job].other_end = sends[i].job;
    }
}

std::uint64_t EventModel::coarsen(std::uint64_t most) {
    double fragments = 0;
    for (const Job& job : jobs_) {
        fragments += static_cast<double>(fragments_in(job.bytes, link_of(job).fragment) - 1);
    }
    while (fragments > static_cast<double>(most) * static_cast<double>(coarseness_))
        coarseness_ *= 2;
    return coarseness_;
}

const LinkCosts& EventModel::link_of(const Job& job) const {
    if (job.level == Level::network) return machine_.network;
    return job.level == Level::node ? machine_.node : machine_.domain;
}

std::uint64_t EventModel::fragment_at(const Job& job, std::uint64_t offset) const {
    const std::uint64_t left = job.bytes - offset;
    const std::uint64_t fragment = link_of(job).fragment;
    return left / coarseness_ < fragment ? left : fragment * coarseness_;
}

double EventModel::notice_time(const Job& job) const {
    return static_cast<double>(link_of(job).latency + 2 * link_of(job).overhead);
}

double EventModel::overheads(const Job& job, std::uint64_t bytes, std::uint64_t each) const {
    return static_cast<double>(fragments_in(bytes, link_of(job).fragment)) *
           static_cast<double>(each);
}

double EventModel::port_time(const Job& job, std::uint64_t bytes) const {
    return std::max(overheads(job, bytes, machine_.network_gap),
                    nanoseconds_for(bytes, machine_.network.bandwidth));
}

double EventModel::cpu_time(const Job& job, std::uint64_t bytes) const {
    const double reducing = job.reduces ? nanoseconds_for(bytes, machine_.reduce_bandwidth) : 0;
    if (job.kind == TaskKind::copy || job.kind == TaskKind::reduce) {
        return overheads(job, bytes, machine_.task_overhead) +
               (job.reduces ? reducing : nanoseconds_for(bytes, machine_.copy_bandwidth));
    }
    if (job.staged && job.on_board) return 0;
    const LinkCosts& link = link_of(job);
    std::uint64_t overhead = link.overhead;
    if (job.kind == TaskKind::wait && job.level != Level::network)
        overhead += job.level == Level::node ? machine_.node_line : machine_.domain_line;
    // A wait reduces as it reads, so the slower of the two sets its pace.
    const bool copies = job.level != Level::network && !job.staged;
    return overheads(job, bytes, overhead) +
           std::max(reducing, copies ? nanoseconds_for(bytes, link.bandwidth) : 0);
}

// Each buffer of the call that a task reads or writes counts once. Shared buffers stay in cache.
double EventModel::memory_time(const Job& job, std::uint64_t bytes) const {
    const bool is_local = job.kind == TaskKind::copy || job.kind == TaskKind::reduce;
    const std::uint64_t buffers = job.staged ? 0 : 1U + (is_local ? 1 : 0) + (job.reduces ? 1 : 0);
    return folding_.parts_in_node * nanoseconds_for(buffers * bytes, machine_.memory_bandwidth);
}

// A long send to another node has had its RTS since the call began.
void EventModel::unblock(JobId id) {
    const Job& job = jobs_[id];
    if (job.kind == TaskKind::send && needs_handshake(job) && !job.has_cts) {
        if (job.level != Level::network)
            events_.push({now_ + notice_time(job), id, Happening::rts_arrived});
        return;
    }
    open(id);
    if (job.kind == TaskKind::wait && needs_handshake(job)) answer_if_ready(job.other_end);
}

void EventModel::answer_if_ready(JobId send) {
    const Job& job = jobs_[send];
    if (job.has_rts && jobs_[job.other_end].open) {
        events_.push({now_ + notice_time(job), send, Happening::cts_arrived});
    }
}

void EventModel::open(JobId id) {
    jobs_[id].open = true;
    try_fragment(id);
}

void EventModel::try_fragment(JobId id) {
    Job& job = jobs_[id];
    if (!job.open || job.busy || job.finished) return;
    const std::uint64_t bytes = fragment_at(job, job.done);
    if (job.kind == TaskKind::wait && (!job.touched || job.arrived < job.done + bytes)) return;
    for (std::uint32_t i = job.first_leader; i < jobs_[id + 1].first_leader; ++i) {
        if (jobs_[leaders_[i]].done < job.done + bytes) return;
    }

    job.busy = true;
    const auto rank = static_cast<std::size_t>(job.rank);
    const auto node = static_cast<std::size_t>(topology_.seat(job.rank).node);
    double done = occupy(cpus_[rank], now_, cpu_time(job, bytes));
    done = std::max(done, occupy(memories_[node], now_, memory_time(job, bytes)));
    // A device moves its bytes while the CPU goes on.
    if (job.level != Level::network || job.reduces) cpus_[rank] = done;
    if (job.kind == TaskKind::send) {
        const auto latency = static_cast<double>(link_of(job).latency);
        if (job.level == Level::network) {
            done = occupy(ports_out_[node], done, port_time(job, bytes));
            events_.push({done + latency, id, Happening::reached_port});
            // The next fragment may be posted while this one is leaving.
            if (job.done + bytes < job.bytes) done -= port_time(job, bytes);
        } else {
            const auto gap = static_cast<double>(machine_.line_gap);
            const double served = occupy(caches_[rank], done, gap) - gap;
            events_.push({served + latency, job.other_end, Happening::arrived});
        }
    }
    events_.push({done, id, Happening::fragment_done});
}

// The fragment's last byte would arrive now, if nothing else were coming through the port.
void EventModel::reach_port(JobId id) {
    Job& send = jobs_[id];
    const std::uint64_t bytes = fragment_at(send, send.arrived);
    send.arrived += bytes;
    double& port =
        ports_in_[static_cast<std::size_t>(topology_.seat(jobs_[send.other_end].rank).node)];
    port = std::max(now_, port + port_time(send, bytes));
    if (port > now_) return events_.push({port, send.other_end, Happening::arrived});
    arrive(send.other_end);
}

void EventModel::arrive(JobId id) {
    Job& wait = jobs_[id];
    wait.arrived += fragment_at(wait, wait.arrived);
    wait.touched = true;
    try_fragment(id);
}

void EventModel::finish_fragment(JobId id) {
    Job& job = jobs_[id];
    job.done += fragment_at(job, job.done);
    job.busy = false;
    job.finished = job.done == job.bytes;
    for (std::uint32_t i = job.first_successor; i < jobs_[id + 1].first_successor; ++i) {
        const Successor successor = successors_[i];
        if (!successor.whole) {
            try_fragment(successor.job);
        } else if (job.finished && --jobs_[successor.job].blockers == 0) {
            unblock(successor.job);
        }
    }
    try_fragment(id);
}

double EventModel::run() {
    join_ends();
    const auto count = static_cast<JobId>(jobs_.size());
    Job& past_the_end = jobs_.emplace_back();
    past_the_end.first_successor = static_cast<std::uint32_t>(successors_.size());
    past_the_end.first_leader = static_cast<std::uint32_t>(leaders_.size());

    for (JobId id = 0; id < count; ++id) {
        const Job& job = jobs_[id];
        if (job.kind == TaskKind::send && job.level == Level::network && needs_handshake(job))
            events_.push({notice_time(job), id, Happening::rts_arrived});
        if (job.blockers == 0) unblock(id);
    }
    while (!events_.empty()) {
        const Event event = events_.top();
        events_.pop();
        now_ = event.time;
        switch (event.what) {
            case Happening::rts_arrived:
                jobs_[event.job].has_rts = true;
                answer_if_ready(event.job);
                break;
            case Happening::cts_arrived:
                jobs_[event.job].has_cts = true;
                if (jobs_[event.job].blockers == 0) open(event.job);
                break;
            case Happening::reached_port: reach_port(event.job); break;
            case Happening::arrived: arrive(event.job); break;
            case Happening::fragment_done: finish_fragment(event.job); break;
        }
    }
    jobs_.pop_back();
    for (const Job& job : jobs_) {
        if (!job.finished) throw Error(cat("the chain of rank ", job.rank, " never completes"));
    }
    return now_;
}

}  // namespace qpchain

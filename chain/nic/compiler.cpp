// Nothing is ordered between two queues. So a send waits, on its own queue, for every flag that it
// depends on, and a queue lists its sends in the chain's order, in which all chains complete.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "chain/nic/lowering.hpp"
#include "support/bytes.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

// A piece of this length takes several times as long as the wait and the flag around it.
constexpr std::uint64_t least_piece_bytes = 64 * KiB;
constexpr std::uint64_t most_pieces = 32;

constexpr const char* has_several_rounds =
    "it has more than one round, and a gate waits only for the receiver's start";

// A fence keeps the device from reading a source, or sending, ahead of a wait or a read.
void push(WorkQueue& queue, WorkEntry entry) {
    const bool follows_wait =
        !queue.entries.empty() &&
        (queue.entries.back().waits() || queue.entries.back().kind == WorkKind::read);
    entry.is_fenced = follows_wait && !entry.waits();
    queue.entries.push_back(entry);
}

// Chains that have signals and nothing else.
class SignalCompiler {
public:
    explicit SignalCompiler(WorkProgram& program)
        : program_(program), chain_(program.chain), heard_before_(chain_.tasks.size()) {
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            for (const Dependency& dependency : chain_.dependencies_of(chain_.tasks[id])) {
                const std::set<TaskId>& earlier = heard_before_[dependency.task];
                heard_before_[id].insert(earlier.begin(), earlier.end());
                if (!is_outgoing(chain_.tasks[dependency.task]))
                    heard_before_[id].insert(dependency.task);
            }
        }
    }

    void for_gate() {
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            const Task& task = chain_.tasks[id];
            WorkQueue& queue = program_.queues[task.peer];
            if (!is_outgoing(task)) {
                ++queue.receives;
            } else if (heard_before_[id].empty()) {
                push(queue, {.kind = WorkKind::send, .task = id});
            } else {
                throw Error(has_several_rounds);
            }
        }
    }

    void for_wait_on_data() {
        share_counters();
        std::vector<std::set<std::uint32_t>> awaited(program_.queues.size());
        std::set<std::uint32_t> awaited_anywhere;
        const auto await = [&](std::uint32_t queue, std::uint32_t counter) {
            if (!awaited[queue].insert(counter).second) return;
            awaited_anywhere.insert(counter);
            push(program_.queues[queue], {.kind = WorkKind::await_count, .index = counter});
        };
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            const Task& task = chain_.tasks[id];
            if (!is_outgoing(task)) continue;
            for (const TaskId wait : heard_before_[id]) await(task.peer, program_.counter_of[wait]);
            push(program_.queues[task.peer], {.kind = WorkKind::add, .task = id});
        }
        // The host learns of the last signals from a completion too.
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            const Task& task = chain_.tasks[id];
            if (!is_outgoing(task) && !awaited_anywhere.contains(program_.counter_of[id]))
                await(task.peer, program_.counter_of[id]);
        }
    }

private:
    // Waits that hold up the very same signals need only be counted.
    void share_counters() {
        std::vector<std::vector<TaskId>> held_up(chain_.tasks.size());
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            if (!is_outgoing(chain_.tasks[id])) continue;
            for (const TaskId wait : heard_before_[id]) held_up[wait].push_back(id);
        }
        std::map<std::vector<TaskId>, std::uint32_t> counters;
        program_.counter_of.resize(chain_.tasks.size());
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            if (is_outgoing(chain_.tasks[id])) continue;
            const auto next = static_cast<std::uint32_t>(counters.size());
            program_.counter_of[id] = counters.try_emplace(held_up[id], next).first->second;
            program_.counter_signals.resize(counters.size());
            ++program_.counter_signals[program_.counter_of[id]];
        }
    }

    WorkProgram& program_;
    const Chain& chain_;
    // By task: the waits that it follows, directly or not.
    std::vector<std::set<TaskId>> heard_before_;
};

// Lowered chains.
class DataCompiler {
public:
    DataCompiler(WorkProgram& program, bool is_pipelined)
        : program_(program), chain_(program.chain), is_pipelined_(is_pipelined) {
        place_local_tasks();
    }

    // An RNR NAK makes a receiver drop what follows, but the sender would put it on the wire again
    // at each retry, and a device that places writes out of order might not drop it. The read and
    // the fence keep the data at the sender.
    void for_gate() {
        for (std::size_t index = 0; index < chain_.peers.size(); ++index) {
            const ChainPeer& peer = chain_.peers[index];
            WorkQueue& queue = program_.queues[index];
            queue.receives = peer.waits.empty() ? 0 : 2;
            if (peer.sends.empty()) continue;
            push(queue, {.kind = WorkKind::send});
            push(queue, {.kind = WorkKind::read});
            for (const TaskId id : peer.sends) {
                if (forwards(chain_.tasks[id])) throw Error(has_several_rounds);
                push(queue,
                     {.kind = id == peer.sends.back() ? WorkKind::write_notice : WorkKind::write,
                      .task = id,
                      .bytes = chain_.tasks[id].bytes});
            }
        }
    }

    void for_wait_on_data() {
        pieces_before_.resize(chain_.tasks.size());
        for (std::size_t index = 0; index < chain_.peers.size(); ++index) {
            std::uint32_t& pieces = program_.queues[index].pieces_in;
            for (const TaskId id : chain_.peers[index].waits)
                pieces_before_[id] = std::exchange(pieces, pieces + pieces_of(chain_.tasks[id]));
        }
        for (std::uint32_t index = 0; index < chain_.peers.size(); ++index) {
            const ChainPeer& peer = chain_.peers[index];
            WorkQueue& queue = program_.queues[index];
            awaited_.assign(chain_.peers.size(), 0);
            // First, so that no other wait can keep a sender from its target.
            if (!peer.waits.empty()) push(queue, {.kind = WorkKind::tell_ready});
            if (!peer.sends.empty()) push(queue, {.kind = WorkKind::await_ready});
            for (const TaskId id : peer.sends) add_send(queue, id);
            // The host learns of the last arrival from a completion too.
            await(queue, index, queue.pieces_in);
        }
    }

private:
    std::uint32_t pieces_of(const Task& task) const {
        return is_pipelined_ ? static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
                                   task.bytes / least_piece_bytes, 1, most_pieces))
                             : 1;
    }

    bool forwards(const Task& send) const {
        return std::ranges::any_of(chain_.dependencies_of(send), [&](const Dependency& dependency) {
            return has_peer(chain_.tasks[dependency.task]);
        });
    }

    void place_local_tasks() {
        std::vector<bool> is_needed(chain_.tasks.size());
        for (auto id = static_cast<TaskId>(chain_.tasks.size()); id-- > 0;) {
            const Task& task = chain_.tasks[id];
            if (!has_peer(task) && !is_needed[id]) continue;
            for (const Dependency& dependency : chain_.dependencies_of(task)) {
                const Task& earlier = chain_.tasks[dependency.task];
                is_needed[dependency.task] = true;
                if (!has_peer(earlier)) continue;
                if (!has_peer(task)) throw Error("a CPU must copy or reduce between two messages");
                if (task.kind != TaskKind::send) throw Error("a message overwrites another");
            }
        }
        for (TaskId id = 0; id < chain_.tasks.size(); ++id) {
            if (!has_peer(chain_.tasks[id]))
                (is_needed[id] ? program_.before : program_.after).push_back(id);
        }
    }

    void await(WorkQueue& queue, std::uint32_t from, std::uint32_t pieces) {
        if (pieces <= awaited_[from]) return;
        awaited_[from] = pieces;
        if (!queue.entries.empty() && queue.entries.back().kind == WorkKind::await_pieces &&
            queue.entries.back().index == from) {
            queue.entries.pop_back();
        }
        push(queue, {.kind = WorkKind::await_pieces, .index = from, .count = pieces});
    }

    void add_send(WorkQueue& queue, TaskId id) {
        const Task& send = chain_.tasks[id];
        const std::uint32_t pieces = pieces_of(send);
        const auto start_of = [&](std::uint32_t piece) {
            return piece == pieces ? send.bytes
                                   : send.bytes / pieces / cache_line * cache_line * piece;
        };
        for (std::uint32_t piece = 0; piece < pieces; ++piece) {
            for (const auto& [earlier, edge] : chain_.dependencies_of(send)) {
                const Task& wait = chain_.tasks[earlier];
                if (wait.kind != TaskKind::wait) continue;
                await(
                    queue, wait.peer,
                    pieces_before_[earlier] + (edge == Edge::whole ? pieces_of(wait) : piece + 1));
            }
            push(queue, {.kind = WorkKind::write,
                         .task = id,
                         .offset = start_of(piece),
                         .bytes = start_of(piece + 1) - start_of(piece)});
            push(queue, {.kind = WorkKind::tell_pieces, .count = ++queue.pieces_out});
        }
    }

    WorkProgram& program_;
    const Chain& chain_;
    bool is_pipelined_;
    // By wait: the pieces that its peer sends earlier.
    std::vector<std::uint32_t> pieces_before_;
    // By peer: the pieces that the queue being written has waited for.
    std::vector<std::uint32_t> awaited_;
};

template <class Compiler>
void write_queues(Compiler compiler, Mechanism mechanism) {
    mechanism == Mechanism::gate ? compiler.for_gate() : compiler.for_wait_on_data();
}

}  // namespace

WorkProgram compile(const Chain& chain, Rank self, const CompileOptions& options) {
    if (chain.peers.size() > most_nic_peers)
        throw Error(
            cat("it has ", chain.peers.size(), " peers, and the limit is ", most_nic_peers));
    const bool only_signals = std::ranges::all_of(
        chain.tasks, [](const Task& task) { return has_peer(task) && task.bytes == 0; });
    WorkProgram program;
    program.mechanism = options.mechanism;
    program.chain = only_signals ? chain : lower(chain, self, options.slot_ranks);
    program.queues.resize(chain.peers.size());
    if (only_signals) {
        write_queues(SignalCompiler(program), options.mechanism);
    } else {
        write_queues(DataCompiler(program, options.is_pipelined), options.mechanism);
    }
    for (const WorkQueue& queue : program.queues) {
        if (queue.entries.size() > most_queue_entries) {
            throw Error(cat("it needs ", queue.entries.size(),
                            " work requests on one queue, and the limit is ", most_queue_entries));
        }
    }
    return program;
}

}  // namespace qpchain

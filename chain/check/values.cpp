// Runs the chains on symbols, in list order with buffered sends. Free of races, they compute the
// same in every other order.
#include <algorithm>
#include <set>
#include <tuple>

#include "chain/builder/matching.hpp"
#include "chain/check/checker.hpp"
#include "chain/check/fault.hpp"
#include "chain/check/symbols.hpp"

namespace qpchain::check {
namespace {

// The ranks that are known to have started, as a bit set. Empty unless the contract asks.
using Started = std::vector<std::uint64_t>;

void learn(Started& known, const Started& news) {
    for (std::size_t i = 0; i < news.size(); ++i) known[i] |= news[i];
}

struct Bundled {
    Rank from;
    Rank to;
    std::uint64_t bytes;
    Value value;
};
using Bundle = std::vector<Bundled>;

struct SentValues {
    bool arrived = false;
    Value value;
    Bundle bundle;
    Started started;
};

struct RankRun {
    SymbolicMemory memory;
    SymbolicMemory writable;  // holds something wherever an output lies
    TaskId next = 0;
    std::vector<SentValues> by_task;
    std::map<std::uint32_t, Value> shared;
    // By their offsets in scratch.
    std::map<std::uint64_t, Bundle> bundles;
};

class SymbolicRun {
public:
    SymbolicRun(std::span<const Chain> chains, const Contract& contract)
        : chains_(chains),
          contract_(contract),
          terms_(static_cast<Rank>(chains.size())),
          runs_(chains.size()) {
        for (std::size_t rank = 0; rank < chains.size(); ++rank) {
            RankRun& run = runs_[rank];
            run.by_task.resize(chains[rank].tasks.size());
            for (const Region& input : contract.ranks[rank].inputs) {
                if (input.bytes == 0) continue;
                run.memory.write(input, {{input.bytes, static_cast<TermId>(rank), input.offset}});
            }
            for (const Output& output : contract.ranks[rank].outputs) {
                const Region& region = output.region;
                if (region.bytes != 0)
                    run.writable.write(region, {{region.bytes, 0, region.offset}});
            }
            runnable_.push_back(static_cast<Rank>(rank));
        }
    }

    void run() {
        while (!runnable_.empty()) {
            const Rank rank = runnable_.back();
            runnable_.pop_back();
            advance(rank);
        }
        for (std::size_t rank = 0; rank < runs_.size(); ++rank) {
            if (runs_[rank].next == chains_[rank].tasks.size()) continue;
            throw fault(static_cast<Rank>(rank), runs_[rank].next, "never completes in list order");
        }
    }

    void judge(std::size_t rank) {
        const std::vector<Output>& outputs = contract_.ranks[rank].outputs;
        for (std::size_t i = 0; i < outputs.size(); ++i) {
            try {
                const Value value = runs_[rank].memory.read(outputs[i].region);
                judge_output(outputs[i], value);
                if (contract_.same_bits &&
                    value != runs_[0].memory.read(contract_.ranks[0].outputs.at(i).region)) {
                    throw Error("its bits may differ from those of rank 0");
                }
            } catch (const Error& error) {
                throw Error(cat("rank ", rank, " output at offset ", outputs[i].region.offset, ": ",
                                error.what()));
            }
        }
        if (!contract_.synchronises) return;
        Started started = only(rank);
        for (const SentValues& task : runs_[rank].by_task) learn(started, task.started);
        for (std::size_t other = 0; other < runs_.size(); ++other) {
            if ((started[other / 64] >> other % 64 & 1) != 0) continue;
            throw Error(cat("rank ", rank, " may finish before rank ", other, " has started"));
        }
    }

private:
    Started only(std::size_t rank) const {
        if (!contract_.synchronises) return {};
        Started started((runs_.size() + 63) / 64);
        started[rank / 64] = std::uint64_t{1} << rank % 64;
        return started;
    }

    void advance(Rank rank) {
        const Chain& chain = chains_[static_cast<std::size_t>(rank)];
        RankRun& run = runs_[static_cast<std::size_t>(rank)];
        for (; run.next < chain.tasks.size(); ++run.next) {
            const Task& task = chain.tasks[run.next];
            SentValues& message = run.by_task[run.next];
            if (task.kind == TaskKind::wait && !message.arrived) return;

            // News travels along edges only: list order binds just the fast path.
            Started started = only(static_cast<std::size_t>(rank));
            learn(started, message.started);
            for (const Dependency& dependency : chain.dependencies_of(task)) {
                learn(started, run.by_task[dependency.task].started);
            }
            message.started = started;

            Value outcome;
            try {
                if (handles_bundles(task)) {
                    execute_on_bundles(rank, task, message.bundle);
                } else if (task.bytes != 0) {
                    outcome = execute(run, task, std::move(message.value));
                }
            } catch (const Error& error) {
                throw fault(rank, run.next, error.what());
            }
            if (const auto wait =
                    is_outgoing(task) ? other_end(chains_, rank, task) : std::nullopt) {
                RankRun& peer = runs_[static_cast<std::size_t>(wait->rank)];
                peer.by_task[wait->task] = {true, std::move(outcome), std::move(message.bundle),
                                            std::move(started)};
                if (peer.next == wait->task) runnable_.push_back(wait->rank);
            }
        }
    }

    Value execute(RankRun& run, const Task& task, Value incoming) {
        const auto read = [&](Place place) {
            return run.memory.read({place.buffer, place.offset, task.bytes});
        };
        Value value;
        if (task.kind == TaskKind::reduce) {
            value = combine(read(task.source), read(task.operand));
        } else if (task.kind != TaskKind::wait) {
            value = read(task.source);
        } else if (task.combine == Combine::incoming_left) {
            value = combine(incoming, read(task.source));
        } else if (task.combine == Combine::incoming_right) {
            value = combine(read(task.source), incoming);
        } else {
            value = std::move(incoming);
        }

        if (task.share != 0 && run.shared.try_emplace(task.share, value).first->second != value) {
            throw Error("shares with a send of other data");
        }
        if (task.kind != TaskKind::send)
            store(run, {task.target.buffer, task.target.offset, task.bytes}, value);
        return value;
    }

    // `message` is what a wait has got, or what a send is to carry.
    void execute_on_bundles(Rank rank, const Task& task, Bundle& message) {
        const Chain& chain = chains_[static_cast<std::size_t>(rank)];
        RankRun& run = runs_[static_cast<std::size_t>(rank)];
        const auto bundle_at = [&run](Place place, std::uint64_t skip = 0) -> const Bundle& {
            const auto found = run.bundles.find(place.offset + skip);
            if (place.buffer != Buffer::scratch || found == run.bundles.end())
                throw Error("there is no bundle at its source");
            return found->second;
        };
        if (task.kind == TaskKind::unbundle) return unbundle(rank, task, bundle_at(task.source));
        if (task.kind == TaskKind::send) {
            message = bundle_at(task.source);
            return;
        }
        for (std::uint32_t i = 0; task.kind == TaskKind::merge && i < task.count; ++i) {
            const Bundle& part = bundle_at(task.source, i * (task.bytes / task.count));
            message.insert(message.end(), part.begin(), part.end());
        }
        for (const auto& [to, place, bytes] : chain.parcels_of(task)) {
            const std::uint64_t carried = bytes <= chain.longest_parcel ? bytes : 0;
            message.push_back(
                {rank, to, bytes, run.memory.read({place.buffer, place.offset, carried})});
        }
        // Whatever the lengths, since a refitted chain has others.
        const std::uint64_t each = parcel_header_bytes + chain.longest_parcel;
        if (bundle_header_bytes + message.size() * each > task.bytes)
            throw Error("its bundle may overflow");
        run.bundles[task.target.offset] = std::move(message);
    }

    void unbundle(Rank rank, const Task& task, const Bundle& bundle) {
        const Chain& chain = chains_[static_cast<std::size_t>(rank)];
        std::span<const Parcel> expected = chain.parcels_of(task);
        for (const Bundled& each : bundle) {
            if (each.to != rank) continue;
            if (expected.empty() || expected[0].rank != each.from ||
                expected[0].bytes != each.bytes)
                throw Error(cat("does not expect the parcel from rank ", each.from));
            const Place place = expected[0].place;
            if (each.bytes <= chain.longest_parcel) {
                store(runs_[static_cast<std::size_t>(rank)],
                      {place.buffer, place.offset, each.bytes}, each.value);
            }
            expected = expected.subspan(1);
        }
        if (!expected.empty()) throw Error(cat("gets no parcel from rank ", expected[0].rank));
    }

    static void store(RankRun& run, const Region& target, const Value& value) {
        try {
            if (target.buffer != Buffer::scratch) run.writable.read(target);
        } catch (const Error&) {
            throw Error("writes outside the outputs");
        }
        run.memory.write(target, value);
    }

    Value combine(const Value& left, const Value& right) {
        Value result;
        std::uint64_t used_left = 0;
        std::uint64_t used_right = 0;
        for (auto a = left.begin(), b = right.begin(); a != left.end();) {
            const std::uint64_t origin = a->origin + used_left;
            const std::uint64_t bytes = std::min(a->bytes - used_left, b->bytes - used_right);
            if (origin != b->origin + used_right) throw Error("combines different elements");
            if (origin % contract_.element_bytes != 0) throw Error("reduces part of an element");
            extend(result, {bytes, terms_.combine(a->term, b->term), origin});
            used_left = (used_left + bytes) % a->bytes;
            used_right = (used_right + bytes) % b->bytes;
            if (used_left == 0) ++a;
            if (used_right == 0) ++b;
        }
        return result;
    }

    bool follows_tree(TermId id) const {
        const Terms::Term& term = terms_[id];
        return term.operands == 1 ||
               (terms_[term.right].lowest == contract_.split(term.lowest, term.highest) &&
                follows_tree(term.left) && follows_tree(term.right));
    }

    void judge_output(const Output& output, const Value& value) {
        std::uint64_t origin = output.origin;
        for (const Stretch& stretch : value) {
            const auto require = [&](bool holds, std::string_view what) {
                if (!holds) throw Error(cat("holds ", terms_.text(stretch.term), ", ", what));
            };
            require(stretch.origin == origin, "but from the wrong part of the input");
            origin += stretch.bytes;
            if (!judged_.emplace(stretch.term, output.first, output.last).second) continue;

            require(terms_.covers(stretch.term, output.first, output.last),
                    cat("not each of the ranks ", output.first, " to ", output.last, " once"));
            require(
                terms_[stretch.term].in_rank_order || (!contract_.rank_order && !contract_.split),
                "which is not in rank order");
            require(!contract_.split || follows_tree(stretch.term),
                    "which is not the required tree");
        }
    }

    std::span<const Chain> chains_;
    const Contract& contract_;
    Terms terms_;
    std::vector<RankRun> runs_;
    std::vector<Rank> runnable_;
    std::set<std::tuple<TermId, Rank, Rank>> judged_;
};

}  // namespace

void values(std::span<const Chain> chains, const Contract& contract) {
    SymbolicRun run(chains, contract);
    run.run();
    for (std::size_t rank = 0; rank < chains.size(); ++rank) run.judge(rank);
}

}  // namespace qpchain::check

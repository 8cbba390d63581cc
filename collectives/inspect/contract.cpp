#include "collectives/inspect/contract.hpp"

#include <bit>
#include <map>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain {
namespace {

// With p the largest power of two within `size`, the first size - p pairs of ranks are combined,
// which leaves p values for a perfect binary tree.
Rank reproducible_split(Rank size, Rank first, Rank last) {
    const Rank pairs = size - static_cast<Rank>(std::bit_floor(static_cast<std::uint32_t>(size)));
    const auto leaf_of = [pairs](Rank rank) { return rank < 2 * pairs ? rank / 2 : rank - pairs; };
    if (leaf_of(first) == leaf_of(last)) return last;
    const Rank middle = (leaf_of(first) + leaf_of(last) + 1) / 2;
    return middle < pairs ? 2 * middle : middle + pairs;
}

// The terms for one rank.
class Obligations {
public:
    Obligations(std::span<const Call> calls, const Call& call) : calls_(calls), call_(call) {}

    RankContract of_collective() && {
        switch (call_.collective) {
            case Collective::barrier: break;
            case Collective::bcast: bcast(); break;
            case Collective::reduce: reduction(at_root(), call_.size - 1); break;
            case Collective::allreduce: reduction(true, call_.size - 1); break;
            case Collective::scan: reduction(true, call_.rank); break;
            case Collective::exscan: reduction(call_.rank > 0, call_.rank - 1); break;
            case Collective::gather:
            case Collective::gatherv: gather(at_root()); break;
            case Collective::allgather:
            case Collective::allgatherv: gather(true); break;
            case Collective::scatter:
            case Collective::scatterv: scatter(); break;
            case Collective::alltoall:
            case Collective::alltoallv:
            case Collective::alltoallw: alltoall(); break;
            case Collective::reduce_scatter:
            case Collective::reduce_scatter_block: reduce_scatter(); break;
            default: neighbourhood();
        }
        return std::move(terms_);
    }

private:
    bool at_root() const { return call_.rank == call_.root; }
    const Call& call_of(Rank rank) const { return calls_[static_cast<std::size_t>(rank)]; }

    static Block nth(const Call& call, const std::vector<Block>& list, Rank n) {
        const auto index = static_cast<std::size_t>(n);
        return list.empty() ? Block{index * call.bytes, call.bytes} : list.at(index);
    }

    void has(Block block, bool in_place) {
        terms_.inputs.push_back(
            {in_place ? Buffer::receive : Buffer::send, block.offset, block.bytes});
    }
    void gets(Block block, Rank first, Rank last, std::uint64_t origin) {
        terms_.outputs.push_back(
            {{Buffer::receive, block.offset, block.bytes}, first, last, origin});
    }

    void bcast() {
        if (at_root()) return has({0, call_.bytes}, true);
        gets({0, call_.bytes}, call_.root, call_.root, 0);
    }

    void reduction(bool has_result, Rank last) {
        has({0, call_.bytes},
            call_.in_place && (has_result || call_.collective != Collective::reduce));
        if (has_result) gets({0, call_.bytes}, 0, last, 0);
    }

    void gather(bool has_result) {
        const bool everywhere = call_.collective >= Collective::allgather;
        const auto in_place = [&](const Call& call) {
            return call.in_place && (everywhere || call.rank == call.root);
        };
        const auto contribution = [&](const Call& call) {
            if (in_place(call)) return nth(call, call.receive_blocks, call.rank);
            return Block{0,
                         everywhere ? nth(call, call.receive_blocks, call.rank).bytes : call.bytes};
        };
        has(contribution(call_), in_place(call_));
        for (Rank rank = 0; has_result && rank < call_.size; ++rank) {
            gets(nth(call_, call_.receive_blocks, rank), rank, rank,
                 contribution(call_of(rank)).offset);
        }
    }

    void scatter() {
        const Call& root = call_of(call_.root);
        for (Rank rank = 0; at_root() && rank < call_.size; ++rank) {
            has(nth(root, root.send_blocks, rank), false);
        }
        if (at_root() && call_.in_place) return;
        gets({0, call_.bytes}, root.rank, root.rank,
             nth(root, root.send_blocks, call_.rank).offset);
    }

    void alltoall() {
        const auto sent = [](const Call& call, Rank to) {
            return nth(call, call.in_place ? call.receive_blocks : call.send_blocks, to);
        };
        for (Rank rank = 0; rank < call_.size; ++rank) {
            has(sent(call_, rank), call_.in_place);
            gets(nth(call_, call_.receive_blocks, rank), rank, rank,
                 sent(call_of(rank), call_.rank).offset);
        }
    }

    void reduce_scatter() {
        std::uint64_t total = 0;
        for (Rank rank = 0; rank < call_.size; ++rank) {
            const std::uint64_t bytes = nth(call_, call_.send_blocks, rank).bytes;
            if (rank == call_.rank) gets({0, bytes}, 0, call_.size - 1, total);
            total += bytes;
        }
        has({0, total}, call_.in_place);
    }

    void neighbourhood() {
        const bool one_block = call_.collective <= Collective::neighbor_allgatherv;
        if (one_block) has({0, call_.bytes}, false);
        for (std::size_t i = 0; !one_block && i < call_.destinations.size(); ++i) {
            if (call_.destinations[i] != no_rank) has(call_.send_blocks.at(i), false);
        }
        // For each source, where to look on for its next edge to this rank.
        std::map<Rank, std::size_t> next_edge;
        for (std::size_t i = 0; i < call_.sources.size(); ++i) {
            const Rank source = call_.sources[i];
            if (source == no_rank) continue;
            const Call& theirs = call_of(source);
            std::size_t& edge = next_edge[source];
            if (call_.cartesian) edge = i % 2 == 0 ? i + 1 : i - 1;
            while (edge < theirs.destinations.size() && theirs.destinations[edge] != call_.rank)
                ++edge;
            if (edge >= theirs.destinations.size()) {
                throw Error(cat("rank ", source, " lacks an edge to rank ", call_.rank));
            }
            gets(call_.receive_blocks.at(i), source, source,
                 one_block ? 0 : theirs.send_blocks.at(edge).offset);
            ++edge;
        }
    }

    std::span<const Call> calls_;
    const Call& call_;
    RankContract terms_;
};

}  // namespace

Contract contract_of(std::span<const Call> calls) {
    if (calls.empty() || std::ssize(calls) != calls.front().size) {
        throw Error("a contract needs the call of every rank");
    }
    Contract contract;
    for (const Call& call : calls)
        contract.ranks.push_back(Obligations(calls, call).of_collective());

    const Call& call = calls.front();
    contract.element_bytes = call.element_bytes;
    contract.rank_order = !call.commutative || call.reproducible;
    contract.same_bits = call.collective == Collective::allreduce;
    contract.synchronises = call.collective == Collective::barrier;
    if (call.reproducible && call.collective != Collective::scan &&
        call.collective != Collective::exscan) {
        contract.split = [size = call.size](Rank first, Rank last) {
            return reproducible_split(size, first, last);
        };
    }
    return contract;
}

}  // namespace qpchain

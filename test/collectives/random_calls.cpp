#include "test/collectives/random_calls.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>

#include "collectives/topology.hpp"
#include "support/bytes.hpp"

namespace qpchain::testing {
namespace {

class CallMaker {
public:
    CallMaker(Collective collective, Rank size, std::uint64_t seed, const CallSizes& sizes)
        : state_(seed), ranks_(static_cast<std::size_t>(size)) {
        Call call;
        call.collective = collective;
        call.size = size;
        call.in_place = below(2) == 0;
        element_bytes_ = sizes.element_bytes[below(sizes.element_bytes.size())];
        // Fewer elements than ranks, about as many, and far more.
        most_elements_ = one_of({1, 2, ranks_, 5 * ranks_, sizes.most_elements});
        if (sizes.is_strict) most_elements_ = std::min(most_elements_, sizes.most_elements);
        calls_.assign(ranks_, call);
        for (std::size_t rank = 0; rank < ranks_; ++rank)
            calls_[rank].rank = static_cast<Rank>(rank);
    }

    std::vector<Call> make() && {
        place_ranks();
        const Collective collective = calls_[0].collective;
        const std::uint64_t bytes =
            below(12) == 0 ? 0 : (1 + below(most_elements_)) * element_bytes_;
        switch (collective) {
            case Collective::barrier: break;
            case Collective::reduce: pick_root(); [[fallthrough]];
            case Collective::allreduce:
            case Collective::reduce_scatter_block:
            case Collective::scan:
            case Collective::exscan:
                pick_operation();
                set_bytes(bytes);
                break;
            case Collective::bcast:
            case Collective::gather:
            case Collective::scatter: pick_root(); [[fallthrough]];
            case Collective::allgather:
            case Collective::alltoall: set_bytes(bytes); break;
            case Collective::gatherv: rooted_vector(&Call::receive_blocks); break;
            case Collective::scatterv: rooted_vector(&Call::send_blocks); break;
            case Collective::allgatherv: allgatherv(); break;
            case Collective::alltoallv:
            case Collective::alltoallw: alltoallv(); break;
            case Collective::reduce_scatter: reduce_scatter(); break;
            default: neighbourhood(collective <= Collective::neighbor_allgatherv);
        }
        return std::move(calls_);
    }

private:
    using Lengths = std::vector<std::uint64_t>;

    std::uint64_t below(std::uint64_t bound) { return (state_ = mix(state_, 0)) % bound; }
    std::uint64_t one_of(std::initializer_list<std::uint64_t> values) {
        return values.begin()[below(values.size())];
    }
    template <class T>
    void shuffle(std::vector<T>& items) {
        for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
    }

    std::uint64_t length() {
        return below(5) == 0 ? 0 : (1 + below(most_elements_)) * element_bytes_;
    }
    Lengths lengths() {
        Lengths all(ranks_);
        for (std::uint64_t& bytes : all) bytes = length();
        return all;
    }

    // Side by side, or in any order with gaps and with nonsense for the offsets of empty blocks.
    std::vector<Block> lay_out(const Lengths& lengths, bool packed) {
        std::vector<std::size_t> order(lengths.size());
        std::iota(order.begin(), order.end(), 0);
        if (!packed) shuffle(order);
        std::vector<Block> blocks(lengths.size());
        std::uint64_t offset = 0;
        for (const std::size_t i : order) {
            if (!packed) offset += below(3);
            blocks[i] = {packed || lengths[i] != 0 ? offset : below(UINT64_MAX), lengths[i]};
            offset += lengths[i];
        }
        return blocks;
    }
    std::vector<Block> lay_out(const Lengths& lengths) { return lay_out(lengths, below(2) == 0); }

    // In runs of even or uneven length, dealt in turn, or at random.
    std::vector<std::uint32_t> labels(std::uint64_t count) {
        const std::uint64_t style = below(4);
        std::vector<std::uint32_t> all(ranks_);
        for (std::size_t i = 0; i < ranks_; ++i) {
            const std::uint64_t label = style == 0   ? i * count / ranks_
                                        : style == 1 ? i % count
                                                     : below(count);
            all[i] = static_cast<std::uint32_t>(1000 - label % 1000 + label / 1000 * 2000);
        }
        if (style == 2) std::sort(all.begin(), all.end());
        return all;
    }

    // Each node's ranks get a topology that shows only that node's domains.
    void place_ranks() {
        if (below(8) == 0) return;
        const std::vector<std::uint32_t> nodes =
            labels(1 + below(one_of({2, 5, std::min<std::size_t>(ranks_, 64)})));
        const std::vector<std::uint32_t> domains = labels(1 + below(9));
        std::map<std::uint32_t, std::shared_ptr<const Topology>> views;
        for (std::size_t rank = 0; rank < ranks_; ++rank) {
            auto& view = views[nodes[rank]];
            if (!view) {
                std::vector<Locality> known(ranks_);
                for (std::size_t i = 0; i < ranks_; ++i) {
                    if (nodes[i] == nodes[rank])
                        known[i] = {domains[i], domains[i] / 2, domains[i] / 2 % 2};
                }
                view = std::make_shared<const Topology>(nodes, known);
            }
            calls_[rank].topology = view;
        }
    }

    void set_bytes(std::uint64_t bytes) {
        for (Call& call : calls_) call.bytes = bytes;
    }

    void pick_root() {
        const auto root = static_cast<Rank>(below(ranks_));
        for (Call& call : calls_) {
            call.root = root;
            call.in_place =
                call.in_place && call.rank == root && call.collective != Collective::bcast;
        }
    }

    void pick_operation() {
        const std::uint64_t kind = below(4);
        for (Call& call : calls_) {
            call.element_bytes = element_bytes_;
            call.commutative = kind != 0;
            call.reproducible = kind == 1;
        }
    }

    void rooted_vector(std::vector<Block> Call::*list) {
        pick_root();
        const Lengths all = lengths();
        for (std::size_t rank = 0; rank < ranks_; ++rank) calls_[rank].bytes = all[rank];
        calls_[static_cast<std::size_t>(calls_[0].root)].*list = lay_out(all);
    }

    void allgatherv() {
        const Lengths all = lengths();
        for (Call& call : calls_) call.receive_blocks = lay_out(all);
    }

    void reduce_scatter() {
        pick_operation();
        const std::vector<Block> blocks = lay_out(lengths(), true);
        for (Call& call : calls_) call.send_blocks = blocks;
    }

    void alltoallv() {
        const bool in_place = calls_[0].in_place;
        std::vector<Lengths> sent(ranks_, Lengths(ranks_));
        std::vector<Lengths> received = sent;
        for (std::size_t from = 0; from < ranks_; ++from) {
            for (std::size_t to = 0; to < ranks_; ++to) {
                received[to][from] = sent[from][to] =
                    in_place && to < from ? sent[to][from] : length();
            }
        }
        for (std::size_t rank = 0; rank < ranks_; ++rank) {
            if (!in_place) calls_[rank].send_blocks = lay_out(sent[rank]);
            calls_[rank].receive_blocks = lay_out(received[rank]);
        }
    }

    void neighbourhood(bool one_block) {
        std::vector<Lengths> sent(ranks_);
        std::vector<Lengths> received(ranks_);
        for (Call& call : calls_) {
            call.in_place = false;
            call.bytes = one_block ? length() : 0;
        }
        const auto add_edge = [&](std::size_t from, std::size_t to, bool cut) {
            const std::uint64_t bytes = one_block ? calls_[from].bytes : length();
            calls_[from].destinations.push_back(cut ? no_rank : static_cast<Rank>(to));
            calls_[to].sources.push_back(cut ? no_rank : static_cast<Rank>(from));
            sent[from].push_back(bytes);
            received[to].push_back(bytes);
        };

        if (below(2) == 0) {
            for (std::size_t edges = below(4 * ranks_ + 4); edges > 0; --edges) {
                const std::size_t from = below(ranks_);
                add_edge(from, (from + below(one_of({3, ranks_}))) % ranks_, below(8) == 0);
            }
        } else {
            make_grid(add_edge);
            // Each pair of sources was added as (upper, lower).
            for (std::size_t rank = 0; rank < ranks_; ++rank) {
                calls_[rank].cartesian = true;
                for (std::size_t i = 0; i < received[rank].size(); i += 2) {
                    std::swap(calls_[rank].sources[i], calls_[rank].sources[i + 1]);
                    std::swap(received[rank][i], received[rank][i + 1]);
                }
            }
        }
        for (std::size_t rank = 0; rank < ranks_; ++rank) {
            if (!one_block) calls_[rank].send_blocks = lay_out(sent[rank]);
            calls_[rank].receive_blocks = lay_out(received[rank]);
        }
    }

    // Three dimensions, often of extent 1 or 2, each periodic or not.
    template <class AddEdge>
    void make_grid(AddEdge add_edge) {
        std::size_t stride = 1;
        for (int dimension = 0; dimension < 3; ++dimension) {
            const std::size_t left = ranks_ / stride;
            const std::size_t extent = dimension == 2 ? left : std::gcd(left, one_of({1, 2, 2, 6}));
            const bool periodic = below(3) != 0;
            for (const bool upwards : {false, true}) {
                for (std::size_t rank = 0; rank < ranks_; ++rank) {
                    const std::size_t at = rank / stride % extent;
                    const std::size_t next = (at + (upwards ? 1 : extent - 1)) % extent;
                    add_edge(rank, rank - at * stride + next * stride,
                             !periodic && (upwards ? next : at) == 0);
                }
            }
            stride *= extent;
        }
    }

    std::uint64_t state_;
    std::size_t ranks_;
    std::uint64_t element_bytes_ = 1;
    std::uint64_t most_elements_ = 1;
    std::vector<Call> calls_;
};

}  // namespace

std::vector<Call> random_calls(Collective collective, Rank size, std::uint64_t seed,
                               const CallSizes& sizes) {
    return CallMaker(collective, size, seed, sizes).make();
}

}  // namespace qpchain::testing

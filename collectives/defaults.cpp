// Each collective has a list of preferences; the first that applies and can serve the call is
// taken. The switch points are those of `qpchain simulate` on its default machine, rounded.
#include "collectives/defaults.hpp"

#include <bit>

#include "collectives/topology.hpp"
#include "support/bytes.hpp"

namespace qpchain {
namespace {

struct Preference {
    bool applies;
    std::string_view name;
    std::string_view reason;
};

constexpr std::string_view just_two = "at most two ranks: one message is all it takes";
constexpr std::string_view fewest_rounds = "short message: the fewest rounds";
constexpr std::string_view fewest_bytes = "long message: the fewest bytes, in few rounds";
constexpr std::string_view even_load = "long message: a ring loads every link alike";
constexpr std::string_view streaming = "long message: it streams through all ranks at once";
constexpr std::string_view by_level = "nodes hold several ranks: only one of each uses the network";
constexpr std::string_view written_once = "one node: data is written once, for all to read";
constexpr std::string_view no_detour = "every block goes straight to its place";
constexpr std::string_view keeps_order = "keeps the operand order that the call needs";

// A ring's chain grows with the ranks, and any slow rank holds up every step.
constexpr std::uint64_t largest_ring = 1024;
// Each peer costs a connection.
constexpr std::uint64_t most_direct_peers = 64;

class Defaults {
public:
    explicit Defaults(const Call& call)
        : call_(call),
          bytes_(message_bytes(call)),
          ranks_(static_cast<std::uint64_t>(call.size)),
          nodes_(call.topology ? static_cast<std::uint64_t>(call.topology->node_count()) : 1),
          in_order_(!call.topology || call.topology->nodes_in_rank_order()) {}

    Choice choose() const {
        switch (call_.collective) {
            case Collective::barrier: return barrier();
            case Collective::bcast: return bcast();
            case Collective::reduce: return reduce();
            case Collective::allreduce: return allreduce();
            case Collective::gather:
            case Collective::scatter: return gather_or_scatter();
            case Collective::allgather:
            case Collective::allgatherv: return allgather();
            case Collective::alltoall: return alltoall();
            case Collective::reduce_scatter:
            case Collective::reduce_scatter_block: return reduce_scatter();
            case Collective::scan:
            case Collective::exscan: return scan();
            default: return first_of({});
        }
    }

private:
    bool pair() const { return ranks_ <= 2; }
    bool one_node() const { return nodes_ == 1; }
    bool levels() const { return nodes_ > 1 && nodes_ < ranks_; }
    // Butterflies must first fold the ranks, which moves the whole vector twice more.
    bool uneven() const { return !std::has_single_bit(ranks_); }
    bool uneven_nodes() const {
        return ranks_ !=
               nodes_ * std::bit_floor(static_cast<std::uint64_t>(call_.topology->smallest_node()));
    }
    // Halving saves more than its extra rounds cost. Those are dearest if all cross the network.
    bool worth_halving() const {
        return bytes_ >= (nodes_ == ranks_ ? 32 * KiB : one_node() ? 2 * KiB : 4 * KiB);
    }
    // With a piece this long, a ring's many steps no longer matter. Out of order, every step
    // would cross the network.
    bool worth_a_ring(std::uint64_t piece) const {
        return in_order_ && ranks_ <= largest_ring &&
               piece >= (one_node() ? 512
                         : levels() ? 2 * KiB
                                    : 8 * KiB);
    }

    Choice barrier() const {
        return first_of(
            {{levels(), "hierarchical", by_level}, {true, "recursive_k_ing", "the fewest rounds"}});
    }

    Choice bcast() const {
        return first_of({{pair(), "knomial", just_two},
                         {one_node(), "hierarchical", written_once},
                         {levels(), "hierarchical", by_level},
                         {bytes_ < 64 * KiB || ranks_ == 3, "knomial", fewest_rounds},
                         {bytes_ < 4 * MiB, "scatter_allgather", fewest_bytes},
                         {true, "pipelined", streaming}});
    }

    Choice reduce() const {
        return first_of(
            {{pair(), "binomial", just_two},
             {levels() && !worth_halving(), "hierarchical", by_level},
             {levels() && !in_order_ && bytes_ >= 4 * MiB, "hierarchical", by_level},
             {!worth_halving(), "knomial", fewest_rounds},
             {!worth_halving(), "binomial", keeps_order},
             {ranks_ < 8, "binomial", "few ranks: the tree is shallow enough to stream"},
             {true, "reduce_scatter_gather", fewest_bytes}});
    }

    Choice allreduce() const {
        return first_of(
            {{pair() && !one_node() && bytes_ >= 2 * MiB, "reduce_scatter_allgather",
              "long message between two nodes: each reduces half"},
             {pair(), "recursive_doubling", just_two},
             {(levels() ? uneven_nodes() : uneven()) && worth_a_ring(bytes_ / ranks_), "ring",
              even_load},
             {levels() && !worth_halving(), "hierarchical", by_level},
             {!worth_halving(), "recursive_doubling", fewest_rounds},
             {nodes_ < ranks_, "hierarchical_lanes",
              "long message: each rank of a node reduces a stripe of it, and shares that"},
             {true, "reduce_scatter_allgather", fewest_bytes}});
    }

    // A tree saves the root connections, but its inner ranks must hold whole subtrees' blocks.
    Choice gather_or_scatter() const {
        return first_of(
            {{ranks_ > (one_node() ? 32 : 4) && bytes_ <= 512, "knomial", fewest_rounds},
             {ranks_ > 4 * most_direct_peers && bytes_ <= 64 * KiB, "knomial",
              "many ranks: the root needs few connections"},
             {true, "linear", no_detour}});
    }

    Choice allgather() const {
        const std::uint64_t direct_on_node = (bytes_ >= 256 ? 4 : 1) * most_direct_peers;
        return first_of({{pair(), "direct", just_two},
                         {one_node() && ranks_ <= direct_on_node, "direct", written_once},
                         {ranks_ <= 8, "direct", no_detour},
                         {levels(), "hierarchical", by_level},
                         {worth_a_ring(levels() ? 2 * bytes_ : bytes_ / 8), "ring", even_load},
                         {true, "bruck", "the fewest rounds"}});
    }

    Choice alltoall() const {
        return first_of({{!one_node() && ranks_ > 16 && bytes_ <= 64, "bruck", fewest_rounds},
                         {true, "pairwise", no_detour}});
    }

    Choice reduce_scatter() const {
        return first_of({{pair(), "recursive_halving", just_two},
                         {(uneven() || ranks_ <= 8) && worth_a_ring(2 * bytes_), "ring", even_load},
                         {true, "recursive_halving", "the fewest bytes, in few rounds"}});
    }

    Choice scan() const {
        const std::uint64_t enough_for_each = one_node()         ? 32 * KiB
                                              : nodes_ == ranks_ ? 256 * KiB
                                                                 : 16 * KiB;
        return first_of(
            {{!pair() && in_order_ && bytes_ >= 256 * KiB && bytes_ / ranks_ >= enough_for_each,
              "pipelined", streaming},
             {true, "recursive_doubling", "the fewest rounds"}});
    }

    Choice first_of(std::initializer_list<Preference> preferences) const {
        const std::span<const Algorithm> algorithms = algorithms_of(call_.collective);
        for (const Preference& preference : preferences) {
            if (!preference.applies) continue;
            for (const Algorithm& algorithm : algorithms) {
                if (algorithm.name == preference.name && can_serve(algorithm, call_)) {
                    return {&algorithm, preference.reason};
                }
            }
        }
        return {&algorithms.front(), "the only algorithm"};
    }

    const Call& call_;
    // All that a default may depend on, beside the operand order: it is the same on every rank.
    std::uint64_t bytes_;
    std::uint64_t ranks_;
    std::uint64_t nodes_;
    bool in_order_;
};

}  // namespace

Choice default_choice(const Call& call) {
    return Defaults(call).choose();
}

}  // namespace qpchain

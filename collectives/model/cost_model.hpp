// What the steps of an algorithm cost, for one call.
//
// It uses only what is equal on all ranks, so not a node's domains. It counts in whole picoseconds,
// because ranks may have different rounding modes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "collectives/call.hpp"
#include "collectives/patterns/k_ing.hpp"

namespace qpchain {

using Picoseconds = std::uint64_t;
inline constexpr Picoseconds never = UINT64_MAX;

// The shape of an algorithm, and its estimated time.
struct Layout {
    Picoseconds time = never;
    // Of recursive k-ing, or of a k-nomial tree, between nodes.
    int rounds = 1;
    // The ranks of each node that use the network, or that hold slices.
    Rank lanes = 1;
    // Parts of a lane's data that follow each other through the levels.
    Rank segments = 1;
    Rank trees = 1;

    // The estimates leave out some of what more tasks cost, so a more elaborate layout has to save
    // one part in `margin` of the time.
    void keep_better(const Layout& other, Picoseconds margin) {
        if (other.time < time - time / margin) *this = other;
    }
};

class CostModel {
public:
    using Count = std::uint64_t;

    // Within a node:
    static constexpr Picoseconds hop = 120'000;  // until another core sees a store
    static constexpr Picoseconds flag = 25'000;  // to post on the board, or to read a post
    static constexpr Picoseconds pair = 60'000;  // a message on a queue pair, at each end
    static constexpr Picoseconds task = 10'000;  // a local copy
    static constexpr Picoseconds copy = 78;      // for each byte that is copied or reduced

    // Queue pairs within a node cost a first call its connections, and hold memory. The board costs
    // neither, so they have to be clearly faster.
    static constexpr Picoseconds on_queue_pairs(Picoseconds time) { return time + time / 4; }

    explicit CostModel(const Call& call);

    // One round between nodes, in which `lanes` ranks of each send that many messages.
    Picoseconds round(Count messages, Count each_bytes, Count lanes = 1) const;
    // What one of those messages takes of its node's port.
    Picoseconds port(Count each_bytes) const { return gap_ + each_bytes * byte_ / 1000; }
    Picoseconds latency() const { return latency_ + 2 * overhead_; }
    Picoseconds overhead() const { return overhead_; }
    bool crowds_ports(Count total_bytes) const { return total_bytes > burst_; }
    // All ranks exchange with the rank that far away, on queue pairs.
    Picoseconds exchange(Count distance, Count each_bytes) const;

    // The steps of patterns::Node.
    Picoseconds fan_in(Count each_bytes) const;
    Picoseconds fan_out(Count each_bytes) const;
    Picoseconds gather(Count each_bytes) const;
    Picoseconds reduce_slices(Count total_bytes, Count owners, Count slices) const;
    Picoseconds share_slices(Count total_bytes, Count owners, Count slices) const;

    // The best number of rounds for recursive k-ing between the nodes. cost(radix, nodes in a part)
    // gives the time of one.
    template <class Cost>
    Layout k_ing(const Cost& cost) const {
        Layout best{nodes == 1 ? 0 : never};
        for (int rounds = 1; Count{1} << (rounds - 1) < nodes; ++rounds) {
            Layout each{0, rounds};
            for (Count span = nodes, left = rounds; span > 1; --left) {
                const Count radix =
                    patterns::radix_for(static_cast<Rank>(span), static_cast<int>(left));
                span = (span + radix - 1) / radix;
                each.time += cost(radix, span);
            }
            if (each.time >= best.time) break;
            best = each;
        }
        return best;
    }

    // The best of layout(lanes) for the powers of two up to `most`, and for that.
    template <class Estimate>
    static Layout over_lanes(Count most, const Estimate& layout) {
        Layout best;
        for (Count lanes = 1; lanes < 2 * most; lanes *= 2) {
            Layout each = layout(std::min(lanes, most));
            each.lanes = static_cast<Rank>(std::min(lanes, most));
            best.keep_better(each, 8);
        }
        return best;
    }
    // How many of so many lanes a rank of the smallest node owns.
    Count lanes_of_a_rank(Count lanes) const { return (lanes + smallest_node - 1) / smallest_node; }

    // As message_bytes() counts them.
    const Count bytes;
    const Count ranks;
    const Count nodes;
    const Count node;  // the ranks of the largest
    const Count smallest_node;
    const bool in_order;  // each node holds consecutive ranks

private:
    Picoseconds latency_;
    Picoseconds overhead_;
    Picoseconds gap_;
    Picoseconds byte_;  // for 1,000 of them
    Count burst_;
};

}  // namespace qpchain

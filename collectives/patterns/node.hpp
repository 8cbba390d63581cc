// The steps that the ranks of one node take together, on its board.
//
// Every rank of the node must take the same steps in the same order, whether or not it has a part
// in them, since that is how all arrive at the same labels.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "collectives/patterns/pieces.hpp"
#include "collectives/patterns/tree.hpp"
#include "collectives/topology.hpp"

namespace qpchain::patterns {

// The widest fan-in. A head reads its children's flags one after another.
inline constexpr Rank node_radix = 32;

// The ranks that first reduce slices among themselves, if a domain has more and the slices are few.
inline constexpr Rank least_slice_group = 16;

// A part of a vector that one rank of the node is to hold, reduced over the node.
struct Slice {
    Rank owner;
    Region input;
    // Where the owner wants it; scratch if this is empty. reduce_slices sets it to where it is.
    Region sum;
};

class Node {
public:
    // The root is the head of its node, and the lowest rank that of any other.
    Node(ChainBuilder& chain, const Call& call, Rank root = 0);

    const Topology& topology() const { return *topology_; }
    Rank number() const { return seat_.node; }
    std::span<const Rank> ranks() const { return ranks_of(number()); }
    std::span<const Rank> ranks_of(Rank node) const { return topology_->node(node).ranks; }
    Rank size() const { return static_cast<Rank>(ranks().size()); }
    Rank index() const { return seat_.index_in_node; }
    // The rank that many places on from this one, around the node.
    Rank ahead(Rank distance) const {
        return ranks()[static_cast<std::size_t>((index() + size() + distance) % size())];
    }
    bool holds(Rank rank) const { return topology_->seat(rank).node == number(); }

    // One rank of each node. A node's `lanes` ranks are spread evenly over it, from its head on.
    Group lane(Rank which, Rank lanes) const;
    Group heads() const { return lane(0, 1); }
    Rank head() const { return lane_rank(number(), 0, 1); }
    bool is_head() const { return head() == call_.rank; }
    Rank lane_rank(Rank node, Rank which, Rank lanes) const;

    // Returns the first of that many new labels.
    std::uint32_t take_labels(std::size_t count);

    // Both pass a signal on after `heard`, and return the last signal that this rank awaits.
    TaskId signal_up(TaskId heard);
    TaskId signal_down(TaskId heard);
    // Returns where the head has the node's reduction: in `sum` if that is given and there was
    // anything to reduce.
    Region reduce_up(Region input, Region sum = {});
    // The head brings `data` to all, and each rank with children makes one post for them.
    void share(Region data);
    // The writer has the bytes in `source`, and all others read them into `target`, in one step.
    void share_from(Rank writer, Region source, Region target, std::uint32_t label);
    // Every rank reduces some slices of everyone's data. The operation must be commutative.
    void reduce_slices(std::span<Slice> slices);

    // place(i) is where the head has the block of the node's i-th rank.
    void gather(Region own, const std::function<Region(Rank)>& place);
    // The same into `all`, where the head has the node's blocks side by side. Every rank knows
    // start(i), the offset there of the i-th, and start(size()).
    void gather_packed(Region own, Region all, const std::function<std::uint64_t(Rank)>& start);
    void scatter(Region own, const std::function<Region(Rank)>& place);

private:
    // It crosses once between any two domains, NUMA nodes and sockets, the smallest first.
    // `radix` bounds the children within a domain.
    Tree tree(Rank radix) const;
    std::vector<std::span<const Rank>> slice_groups(Rank owners) const;

    ChainBuilder& chain_;
    const Call& call_;
    Rank root_;
    // The call's, or one node with one domain.
    std::shared_ptr<const Topology> topology_;
    Topology::Seat seat_;
    std::uint32_t next_label_ = 1;
    // Found when first needed.
    std::optional<Tree> down_;
    std::vector<Rank> down_readers_;
    std::vector<Rank> all_others_;
};

}  // namespace qpchain::patterns

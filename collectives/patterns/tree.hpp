// Trees over a group, as one member sees them, and what flows up and down them.
//
// In every tree here a subtree holds consecutive members, whichever member is the root. So
// reductions keep rank order, and gathered blocks stay side by side, with no rotation.
#pragma once

#include <vector>

#include "chain/builder/chain_builder.hpp"
#include "collectives/patterns/group.hpp"
#include "collectives/patterns/pieces.hpp"

namespace qpchain::patterns {

struct Tree {
    struct Child {
        Rank rank;
        Span subtree;
        bool lower;  // its members come before this one
    };

    Rank parent = no_rank;
    Span subtree;
    // Each adjoins the members gathered so far, so the smallest subtrees tend to come first.
    std::vector<Child> children;

    bool is_root() const { return parent == no_rank; }
};

// The radix of k-nomial trees and of recursive k-ing.
inline constexpr Rank default_radix = 4;

// Aligned runs of radix^n members merge `radix` at a time. A run is held by `root` if it is in
// it, else by its first member. The fewest rounds, but a wide root: for short messages.
Tree knomial_tree(const Group& group, Rank root, Rank radix);

// No member has more than `arity` (at least 2) children, so a stream passes at 1/arity of a
// member's bandwidth however large the group is.
Tree kary_tree(const Group& group, Rank root, Rank arity);

// Makes the roots of lower trees the members of an upper one. Subtree spans then count members
// of different groups, so the result is not for gather_up or scatter_down.
void stack(Tree& lower, const Tree& upper);

// Both pass a signal on after `heard`, and return the last signal that this member awaits.
TaskId signal_up(ChainBuilder& chain, const Tree& tree, TaskId heard);
TaskId signal_down(ChainBuilder& chain, const Tree& tree, TaskId heard);

void broadcast_down(ChainBuilder& chain, const Tree& tree, Region data, After after = {});

// Returns where the subtree's reduction is: in `input` at a leaf, else in `accumulator`.
Region reduce_up(ChainBuilder& chain, const Tree& tree, Region input, Region accumulator);

// `storage` has room for the subtree's pieces; a leaf that is not the root does not use it.
void gather_up(ChainBuilder& chain, const Tree& tree, const Pieces& pieces, Rank me, Region own,
               View storage);
// Leaves this member's piece in `storage`.
void scatter_down(ChainBuilder& chain, const Tree& tree, const Pieces& pieces, View storage);

}  // namespace qpchain::patterns

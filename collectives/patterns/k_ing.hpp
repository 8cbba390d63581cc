// Recursive k-ing for any number of members, with no round to fold them.
//
// The group is cut into parts whose sizes differ by at most one, each part likewise, and so on down
// to single members. In one round, each member deals with one partner in every other part of its
// span. Where a part is a member short, another of its members stands in for the missing one.
#pragma once

#include <vector>

#include "chain/builder/chain_builder.hpp"
#include "collectives/patterns/group.hpp"
#include "collectives/patterns/window.hpp"

namespace qpchain::patterns {

// The fewest parts with which `members` come down to single ones in so many rounds.
Rank radix_for(Rank members, int rounds);

class Round {
public:
    Round(Span span, Rank parts, Rank me)
        : span_(span), cut_{{span.count, parts}}, own_(cut_.holding(me - span.first)), me_(me) {}

    Rank parts() const { return cut_.parts; }
    Rank own_part() const { return own_; }
    Span part(Rank index) const { return {span_.first + cut_[index].first, cut_[index].count}; }
    // The part that many places on from this member's.
    Rank part_ahead(Rank distance) const { return (own_ + parts() + distance) % parts(); }

    // The one member of another part that this member turns to.
    Rank partner_in(Rank other) const {
        const Span there = part(other);
        const Rank index = me_ - part(own_).first;
        return there.first + (index < there.count ? index : own_ % there.count);
    }

    // Calls visit(member) for those of another part that turn to this member: up to two.
    template <class Visit>
    void for_each_client(Rank other, Visit visit) const {
        const Span here = part(own_);
        const Span there = part(other);
        const Rank index = me_ - here.first;
        if (index < there.count) visit(there.first + index);
        if (there.count > here.count && other % here.count == index) visit(there.end() - 1);
    }

private:
    Span span_;
    Subgroups cut_;
    Rank own_;
    Rank me_;
};

class KIng {
public:
    // `group` must outlive it.
    KIng(ChainBuilder& chain, const Group& group, int rounds);

    // Returns the last signal that this member awaits.
    TaskId barrier(TaskId heard) const;
    // Every member combines the parts in the same order, which is that of their numbers.
    void allreduce(Region input, Region result) const;

    // give(rank, span, after) sends the pieces of a span's members, and take(rank, span) receives
    // them. A piece of all the node's lanes is about `piece_bytes` long.
    template <class Give, class Take>
    void allgather(const NetworkCosts& network, std::uint64_t piece_bytes, Give give,
                   Take take) const {
        for (auto round = rounds_.rbegin(); round != rounds_.rend(); ++round) {
            const Span own = round->part(round->own_part());
            in_window(
                chain_, network, piece_bytes * static_cast<std::uint64_t>(own.count),
                round->parts() - 1,
                [&](Rank step, TaskId after) {
                    round->for_each_client(round->part_ahead(step + 1),
                                           [&](Rank client) { give(group_[client], own, after); });
                },
                [&](Rank step) {
                    const Rank other = round->part_ahead(-step - 1);
                    take(group_[round->partner_in(other)], round->part(other));
                });
        }
    }

    // The same backwards, with a `take` that adds to what this member has. The operation must be
    // commutative.
    template <class Give, class Take>
    void reduce_scatter(const NetworkCosts& network, std::uint64_t piece_bytes, Give give,
                        Take take) const {
        for (const Round& round : rounds_) {
            const Span own = round.part(round.own_part());
            in_window(
                chain_, network, piece_bytes * static_cast<std::uint64_t>(own.count),
                round.parts() - 1,
                [&](Rank step, TaskId after) {
                    const Rank other = round.part_ahead(step + 1);
                    give(group_[round.partner_in(other)], round.part(other), after);
                },
                [&](Rank step) {
                    round.for_each_client(round.part_ahead(-step - 1),
                                          [&](Rank client) { take(group_[client], own); });
                });
        }
    }

private:
    ChainBuilder& chain_;
    const Group& group_;
    // The widest span first.
    std::vector<Round> rounds_;
};

}  // namespace qpchain::patterns

#include "collectives/patterns/k_ing.hpp"

namespace qpchain::patterns {

Rank radix_for(Rank members, int rounds) {
    if (rounds <= 1) return members;
    const auto reaches = [=](Rank radix) {
        std::int64_t covered = 1;
        for (int round = 0; round < rounds && covered < members; ++round) covered *= radix;
        return covered >= members;
    };
    Rank radix = 1;
    while (!reaches(radix)) ++radix;
    return radix;
}

KIng::KIng(ChainBuilder& chain, const Group& group, int rounds) : chain_(chain), group_(group) {
    for (Span span{0, group.size}; span.count > 1; --rounds) {
        const Round& round = rounds_.emplace_back(span, radix_for(span.count, rounds), group.me);
        span = round.part(round.own_part());
    }
}

TaskId KIng::barrier(TaskId heard) const {
    for (auto round = rounds_.rbegin(); round != rounds_.rend(); ++round) {
        for (Rank i = 1; i < round->parts(); ++i) {
            round->for_each_client(round->part_ahead(i),
                                   [&](Rank client) { chain_.signal(group_[client], heard); });
        }
        for (Rank i = 1; i < round->parts(); ++i)
            heard = chain_.await_signal(group_[round->partner_in(round->part_ahead(-i))], heard);
    }
    return heard;
}

void KIng::allreduce(Region input, Region result) const {
    Region partial = input;
    for (auto round = rounds_.rbegin(); round != rounds_.rend(); ++round) {
        for (Rank i = 1; i < round->parts(); ++i) {
            round->for_each_client(round->part_ahead(i),
                                   [&](Rank client) { chain_.send(group_[client], partial); });
        }
        // What is being sent is never overwritten, so no wait depends on a send.
        const bool is_last = round + 1 == rounds_.rend() && input != result;
        const Region sum = is_last ? result : chain_.scratch(result.bytes);
        const Rank own = round->own_part();
        const auto partner = [&](Rank other) { return group_[round->partner_in(other)]; };
        if (own < 2) {
            chain_.wait(partner(1 - own), {sum, partial, own == 1});
        } else {
            chain_.wait(partner(0), sum);
        }
        for (Rank other = own < 2 ? 2 : 1; other < round->parts(); ++other) {
            if (other == own) {
                chain_.reduce(sum, sum, partial);
            } else {
                chain_.wait(partner(other), {sum, sum, false});
            }
        }
        partial = sum;
    }
    chain_.copy(result, partial);
}

}  // namespace qpchain::patterns

#include "collectives/patterns/butterfly.hpp"

namespace qpchain::patterns {

void reduce_by_doubling(ChainBuilder& chain, const Group& group, Region input, Region result) {
    Region partial = input;
    for (Rank distance = 1; distance < group.size; distance *= 2) {
        const Rank partner = group.me ^ distance;
        chain.exchange(group[partner], partial, {result, partial, partner < group.me});
        partial = result;
    }
    chain.copy(result, partial);
}

Span pieces_kept(Rank size, Rank member, Rank distance) {
    Span kept{0, size};
    for (Rank bit = 1; bit < distance; bit *= 2) {
        kept.count /= 2;
        if ((member & bit) != 0) kept.first += kept.count;
    }
    return kept;
}

Region reduce_by_halving(ChainBuilder& chain, const Group& group, const Pieces& pieces, View input,
                         View work, std::optional<Region> last) {
    View partial = input;
    Block keep = pieces[Span{0, group.size}];
    for (Rank distance = 1; distance < group.size; distance *= 2) {
        const Rank partner = group.me ^ distance;
        keep = pieces[pieces_kept(group.size, group.me, 2 * distance)];
        const Block give = pieces[pieces_kept(group.size, partner, 2 * distance)];
        const View next = last && 2 * distance == group.size ? View(*last, keep.offset) : work;
        chain.send(group[partner], partial[give]);
        chain.wait(group[partner], {next[keep], partial[keep], partner < group.me});
        partial = next;
    }
    return partial[keep];
}

void allgather_halves(ChainBuilder& chain, const Group& group, const Pieces& pieces, View work,
                      Rank sharers) {
    const auto part_of = [&](Rank member, Rank distance) {
        return work[pieces[pieces_kept(group.size, member, distance)]];
    };
    sharers = std::min(sharers, group.size);
    for (Rank distance = group.size / 2; distance >= sharers; distance /= 2) {
        const Rank partner = group.me ^ distance;
        chain.send(group[partner], part_of(group.me, 2 * distance));
        chain.wait(group[partner], part_of(partner, 2 * distance));
    }
    std::vector<Rank> readers;
    for (Rank i = 1; i < sharers; ++i) readers.push_back(group[group.me ^ i]);
    chain.multicast(readers, part_of(group.me, sharers));
    for (Rank i = 1; i < sharers; ++i)
        chain.wait(group[group.me ^ i], part_of(group.me ^ i, sharers));
}

void gather_halves(ChainBuilder& chain, const Group& group, const Pieces& pieces, View work,
                   Rank root) {
    for (Rank distance = group.size / 2; distance > 0; distance /= 2) {
        const Rank partner = group.me ^ distance;
        if (((group.me ^ root) & distance) != 0) {
            chain.send(group[partner],
                       work[pieces[pieces_kept(group.size, group.me, 2 * distance)]]);
            return;
        }
        chain.wait(group[partner], work[pieces[pieces_kept(group.size, partner, 2 * distance)]]);
    }
}

View scratch_for_halving(ChainBuilder& chain, const Group& group, const Pieces& pieces) {
    if (group.size == 1) return Region{};
    const Block half = pieces[pieces_kept(group.size, group.me, 2)];
    return {chain.scratch(half.bytes), half.offset};
}

}  // namespace qpchain::patterns

#include "collectives/patterns/allgathers.hpp"

#include <array>

#include "collectives/patterns/tier.hpp"

namespace qpchain::patterns {

void bruck_allgather(ChainBuilder& chain, const Group& group, const Pieces& pieces, Region own,
                     View all, Rank sated) {
    const auto runs = [&](Rank first, Rank count) {
        const Rank before_end = std::min(count, group.size - first);
        return std::array{all[pieces[Span{first, before_end}]],
                          all[pieces[Span{0, count - before_end}]]};
    };
    const auto take = [&](std::int64_t distance, Rank count) {
        if (group.me == sated) return;
        for (const Region run : runs(group.around(distance), count)) {
            chain.wait(group.ahead(distance), run);
        }
    };

    if (group.size > 1 && group.around(-1) != sated) chain.send(group.behind(1), own);
    chain.copy(all[pieces[group.me]], own);
    if (group.size > 1) take(1, 1);
    for (std::int64_t distance = 2; distance < group.size; distance *= 2) {
        const auto count = static_cast<Rank>(std::min(distance, group.size - distance));
        if (group.around(-distance) != sated) {
            for (const Region run : runs(group.me, count)) chain.send(group.behind(distance), run);
        }
        take(distance, count);
    }
}

void doubling_allgather(ChainBuilder& chain, const Group& group, const Pieces& pieces, Region own,
                        View all) {
    const Subgroups subgroups = power_of_two_subgroups(group);
    const Tier tier = fold(group, subgroups);
    const Group& heads = tier.heads;
    const Pieces shares = pieces.by_subgroup(subgroups);
    const auto held_by = [&](Rank head, Rank distance) {
        return all[shares[Span{head - head % distance, distance}]];
    };

    if (tier.is_head()) {
        const bool paired = subgroups[heads.me].count == 2;
        if (!paired && heads.size > 1) chain.send(heads[heads.me ^ 1], own);
        chain.copy(all[pieces[group.me]], own);
        if (paired) chain.wait(group[group.me + 1], all[pieces[group.me + 1]]);
        for (Rank distance = 1; distance < heads.size; distance *= 2) {
            const Rank partner = heads.me ^ distance;
            if (paired || distance > 1) chain.send(heads[partner], held_by(heads.me, distance));
            chain.wait(heads[partner], held_by(partner, distance));
        }
    } else {
        chain.send(tier.up.parent, own);
    }
    broadcast_down(chain, tier.down, all[pieces[Span{0, group.size}]]);
}

}  // namespace qpchain::patterns

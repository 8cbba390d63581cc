#include "collectives/builders/builders.hpp"
#include "collectives/patterns/tier.hpp"

namespace qpchain::builders {
namespace {

// In each round, members whose numbers differ in one base-`radix` digit all signal each other.
// The top digit may have a smaller base; members beyond that pair up with one that plays.
TaskId meet_by_digits(ChainBuilder& chain, const Group& group, Rank radix, TaskId heard) {
    Rank top = 1;
    while (top <= group.size / radix) top *= radix;
    const Tier tier = fold(group, {{group.size, group.size / top * top}});
    const Group& players = tier.heads;

    heard = signal_up(chain, tier.up, heard);
    for (std::int64_t weight = 1; tier.is_head() && weight < players.size; weight *= radix) {
        const std::int64_t base = std::min<std::int64_t>(radix, players.size / weight);
        const std::int64_t digit = players.me / weight % base;
        const auto with_digit = [&](std::int64_t other) {
            return players[static_cast<Rank>(players.me + (other % base - digit) * weight)];
        };
        for (Rank i = 1; i < base; ++i) chain.signal(with_digit(digit + i), heard);
        for (Rank i = 1; i < base; ++i)
            heard = chain.await_signal(with_digit(digit + base - i), heard);
    }
    return signal_down(chain, tier.up, heard);
}

}  // namespace

void barrier_recursive_doubling(ChainBuilder& chain, const Call& call) {
    meet_by_digits(chain, everyone(call), 2, no_task);
}

void barrier_recursive_k_ing(ChainBuilder& chain, const Call& call) {
    meet_by_digits(chain, everyone(call), default_radix, no_task);
}

// In round k, signal the rank 2^k ahead and wait for the rank 2^k behind.
void barrier_dissemination(ChainBuilder& chain, const Call& call) {
    const Group group = everyone(call);
    TaskId heard = no_task;
    for (std::int64_t distance = 1; distance < group.size; distance *= 2) {
        chain.signal(group.ahead(distance), heard);
        heard = chain.await_signal(group.behind(distance), heard);
    }
}

// Each node reports to its head, the heads meet, and each releases its node.
void barrier_hierarchical(ChainBuilder& chain, const Call& call) {
    const Tier nodes = by_node(call);
    TaskId heard = signal_up(chain, nodes.up, no_task);
    if (nodes.is_head()) heard = meet_by_digits(chain, nodes.heads, default_radix, heard);
    signal_down(chain, nodes.up, heard);
}

}  // namespace qpchain::builders

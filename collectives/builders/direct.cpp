// Algorithms in which no rank computes between two messages, so that a NIC can run them. Their
// work grows with the square of the ranks, so past their limits each is a tree.
#include "collectives/builders/builders.hpp"
#include "collectives/patterns/allgathers.hpp"
#include "collectives/patterns/tier.hpp"

namespace qpchain::builders {
namespace {

std::vector<Rank> all_others(const Call& call) {
    const Group group = everyone(call);
    std::vector<Rank> others;
    for (Rank i = 1; i < call.size; ++i) others.push_back(group.ahead(i));
    return others;
}

// `inputs` has each rank's vector, and `work` a place for each that may be overwritten. The order
// is the reproducible tree: pairs first, until a power of two is left.
void combine_inputs(ChainBuilder& chain, const Call& call, const std::vector<Region>& inputs,
                    View work) {
    const Pieces places = equal_pieces(call.bytes);
    const Subgroups pairs = power_of_two_subgroups(everyone(call));
    std::vector<Region> partial = inputs;
    Rank left_to_do = call.size - 1;
    const auto combine = [&](Rank left, Rank right) {
        const Region target = --left_to_do == 0 ? result_of(call) : work[places[left]];
        Region& sum = partial[static_cast<std::size_t>(left)];
        chain.reduce(target, sum, partial[static_cast<std::size_t>(right)]);
        sum = target;
    };
    for (Rank pair = 0; pair < pairs.parts; ++pair) {
        if (pairs[pair].count == 2) combine(pairs.start(pair), pairs.start(pair) + 1);
    }
    for (Rank distance = 1; distance < pairs.parts; distance *= 2) {
        for (Rank pair = 0; pair < pairs.parts; pair += 2 * distance)
            combine(pairs.start(pair), pairs.start(pair + distance));
    }
    chain.copy(result_of(call), partial.front());
}

void gather_and_combine(ChainBuilder& chain, const Call& call, Region own) {
    const Pieces places = equal_pieces(call.bytes);
    const View work = chain.scratch(places.start(call.size));
    std::vector<Region> inputs;
    for (Rank rank = 0; rank < call.size; ++rank) {
        inputs.push_back(rank == call.rank ? own : work[places[rank]]);
        if (rank != call.rank) chain.wait(rank, inputs.back());
    }
    combine_inputs(chain, call, inputs, work);
}

}  // namespace

void barrier_direct(ChainBuilder& chain, const Call& call) {
    if (call.size > most_direct_ranks) return barrier_recursive_k_ing(chain, call);
    const std::vector<Rank> others = all_others(call);
    for (const Rank other : others) chain.signal(other);
    for (const Rank other : others) chain.await_signal(other);
}

void bcast_direct(ChainBuilder& chain, const Call& call) {
    if (call.size > most_direct_ranks) return bcast_knomial(chain, call);
    if (call.rank != call.root) return chain.wait(call.root, result_of(call));
    chain.multicast(all_others(call), result_of(call));
}

void reduce_direct(ChainBuilder& chain, const Call& call) {
    if (call.size > most_direct_ranks || call.bytes > most_gathered_input)
        return reduce_binomial(chain, call);
    if (call.rank != call.root) return chain.send(call.root, reduce_input(call));
    gather_and_combine(chain, call, reduce_input(call));
}

void allreduce_direct(ChainBuilder& chain, const Call& call) {
    if (call.size > most_direct_ranks || call.bytes > most_gathered_input)
        return allreduce_recursive_doubling(chain, call);
    chain.multicast(all_others(call), input_of(call));
    gather_and_combine(chain, call, input_of(call));
}

// Every rank gathers all the inputs by Bruck's algorithm, and then combines them.
void allreduce_bruck(ChainBuilder& chain, const Call& call) {
    if (call.size > most_gathered_ranks || call.bytes > most_gathered_input)
        return allreduce_recursive_doubling(chain, call);
    const Pieces places = equal_pieces(call.bytes);
    const View work = chain.scratch(places.start(call.size));
    bruck_allgather(chain, everyone(call), places, input_of(call), work);
    std::vector<Region> inputs;
    inputs.reserve(static_cast<std::size_t>(call.size));
    for (Rank rank = 0; rank < call.size; ++rank) inputs.push_back(work[places[rank]]);
    combine_inputs(chain, call, inputs, work);
}

}  // namespace qpchain::builders

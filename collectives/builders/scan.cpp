#include "collectives/builders/builders.hpp"

namespace qpchain::builders {
namespace {

// Hillis and Steele's scan over the ranks from `first` on: after the round at `distance`, each
// holds the reduction of the 2 * distance inputs that end with its own.
void scan_by_doubling(ChainBuilder& chain, const Call& call, Rank first, Region partial) {
    const Region result = result_of(call);
    for (std::int64_t distance = 1; distance < call.size - first; distance *= 2) {
        if (call.rank + distance < call.size) {
            chain.send(static_cast<Rank>(call.rank + distance), partial);
        }
        if (call.rank - distance >= first) {
            chain.wait(static_cast<Rank>(call.rank - distance), {result, partial, true});
            partial = result;
        }
    }
    chain.copy(result, partial);
}

}  // namespace

void scan_recursive_doubling(ChainBuilder& chain, const Call& call) {
    scan_by_doubling(chain, call, 0, input_of(call));
}

// The running total streams from each rank to the next.
void scan_pipelined(ChainBuilder& chain, const Call& call) {
    Region total = input_of(call);
    if (call.rank > 0) {
        chain.wait(call.rank - 1, {result_of(call), total, true});
        total = result_of(call);
    }
    if (call.rank + 1 < call.size) chain.send(call.rank + 1, total);
    chain.copy(result_of(call), total);
}

// Every input moves up one rank, and the ranks from 1 on scan what they have got.
void exscan_recursive_doubling(ChainBuilder& chain, const Call& call) {
    if (call.rank + 1 < call.size) chain.send(call.rank + 1, input_of(call));
    if (call.rank == 0) return;
    chain.wait(call.rank - 1, result_of(call));
    scan_by_doubling(chain, call, 1, result_of(call));
}

void exscan_pipelined(ChainBuilder& chain, const Call& call) {
    const bool last = call.rank + 1 == call.size;
    if (call.rank == 0) {
        if (!last) chain.send(1, input_of(call));
        return;
    }
    if (last) return chain.wait(call.rank - 1, result_of(call));

    const Region total = chain.scratch(call.bytes);
    const Region own = call.in_place ? total : input_of(call);
    chain.copy(own, input_of(call));
    chain.wait(call.rank - 1, result_of(call));
    chain.reduce(total, result_of(call), own);
    chain.send(call.rank + 1, total);
}

}  // namespace qpchain::builders

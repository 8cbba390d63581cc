#include "test/collectives/call_terms.hpp"

#include <algorithm>

#include "collectives/inspect/contract.hpp"

namespace qpchain::testing {

std::vector<RankTerms> terms_of(const std::vector<Call>& calls) {
    std::vector<RankTerms> all;
    for (const RankContract& contract : contract_of(calls).ranks) {
        RankTerms& terms = all.emplace_back();
        for (const Region& input : contract.inputs) {
            terms.input_buffer = input.buffer;
            if (input.bytes > 0) terms.input_end = std::max(terms.input_end, input.end());
        }
        for (const auto& [region, first, last, origin] : contract.outputs) {
            if (region.bytes > 0)
                terms.results.push_back({{region.offset, region.bytes}, first, last, origin});
        }
    }
    return all;
}

}  // namespace qpchain::testing

#include "chain/check/symbols.hpp"

#include <algorithm>
#include <iterator>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::check {

Terms::Terms(Rank ranks) {
    for (Rank rank = 0; rank < ranks; ++rank) terms_.push_back({rank, rank, 1, true});
}

TermId Terms::combine(TermId left, TermId right) {
    const auto [entry, is_new] =
        known_.try_emplace(std::uint64_t{left} << 32 | right, static_cast<TermId>(terms_.size()));
    if (is_new) {
        const Term a = terms_[left];
        const Term b = terms_[right];
        terms_.push_back({std::min(a.lowest, b.lowest), std::max(a.highest, b.highest),
                          std::min<std::uint64_t>(a.operands + b.operands, UINT32_MAX),
                          a.in_rank_order && b.in_rank_order && a.highest + 1 == b.lowest, left,
                          right});
    }
    return entry->second;
}

bool Terms::covers(TermId id, Rank first, Rank last) const {
    const Term& whole = terms_[id];
    const auto count = static_cast<std::size_t>(last - first) + 1;
    if (whole.lowest != first || whole.highest != last || whole.operands != count) return false;
    if (whole.in_rank_order) return true;

    std::vector<bool> seen(count);
    for (std::vector<TermId> pending{id}; !pending.empty();) {
        const Term& term = terms_[pending.back()];
        pending.pop_back();
        if (term.operands > 1) {
            pending.push_back(term.left);
            pending.push_back(term.right);
            continue;
        }
        const auto index = static_cast<std::size_t>(term.lowest - first);
        if (seen[index]) return false;
        seen[index] = true;
    }
    return true;
}

std::string Terms::text(TermId id) const {
    constexpr std::uint64_t most_spelled_out = 16;
    const Term& term = terms_[id];
    if (term.operands == 1) return cat(term.lowest);
    if (term.operands > most_spelled_out) {
        return cat("(", term.operands, " operands between ", term.lowest, " and ", term.highest,
                   ")");
    }
    return cat("(", text(term.left), " ", text(term.right), ")");
}

void extend(Value& value, const Stretch& stretch) {
    if (!value.empty() && value.back().term == stretch.term &&
        value.back().origin + value.back().bytes == stretch.origin) {
        value.back().bytes += stretch.bytes;
    } else {
        value.push_back(stretch);
    }
}

Value SymbolicMemory::read(const Region& region) const {
    const auto& stretches = buffers_[static_cast<std::size_t>(region.buffer)];
    auto at = stretches.upper_bound(region.offset);
    if (at != stretches.begin()) --at;
    Value value;
    for (std::uint64_t offset = region.offset; offset < region.end(); ++at) {
        if (at == stretches.end() || at->first > offset || at->first + at->second.bytes <= offset) {
            throw Error(cat("nothing has been put at offset ", offset));
        }
        const std::uint64_t skip = offset - at->first;
        const std::uint64_t bytes = std::min(at->second.bytes - skip, region.end() - offset);
        extend(value, {bytes, at->second.term, at->second.origin + skip});
        offset += bytes;
    }
    return value;
}

void SymbolicMemory::write(const Region& region, const Value& value) {
    auto& stretches = buffers_[static_cast<std::size_t>(region.buffer)];
    const auto cut = [&stretches](std::uint64_t offset) {
        const auto next = stretches.lower_bound(offset);
        if (next == stretches.begin()) return next;
        auto& [start, before] = *std::prev(next);
        const std::uint64_t kept = offset - start;
        if (before.bytes <= kept) return next;
        const Stretch rest{before.bytes - kept, before.term, before.origin + kept};
        before.bytes = kept;
        return stretches.emplace_hint(next, offset, rest);
    };
    const auto last = cut(region.end());
    stretches.erase(cut(region.offset), last);
    std::uint64_t offset = region.offset;
    for (const Stretch& stretch : value) {
        stretches.emplace_hint(last, offset, stretch);
        offset += stretch.bytes;
    }
}

}  // namespace qpchain::check

// Memory that holds expressions over the ranks' inputs in place of bytes.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "chain/builder/region.hpp"

namespace qpchain::check {

// Term r is the input of rank r; later ones are reductions. Equal expressions, with the same
// operand order and the same brackets, are the same term.
using TermId = std::uint32_t;

class Terms {
public:
    struct Term {
        Rank lowest;
        Rank highest;
        std::uint64_t operands;
        bool in_rank_order;  // lowest, lowest + 1, ..., highest
        TermId left = 0;
        TermId right = 0;
    };

    explicit Terms(Rank ranks);

    const Term& operator[](TermId id) const { return terms_[id]; }
    TermId combine(TermId left, TermId right);

    // Whether it holds each of the ranks first..last exactly once.
    bool covers(TermId id, Rank first, Rank last) const;
    // "((0 1) 2)"
    std::string text(TermId id) const;

private:
    std::vector<Term> terms_;
    std::unordered_map<std::uint64_t, TermId> known_;
};

// A term's value over `bytes` bytes of the inputs, from `origin` on.
struct Stretch {
    std::uint64_t bytes;
    TermId term;
    std::uint64_t origin;

    bool operator==(const Stretch&) const = default;
};

// Stretches side by side, joined wherever one continues the other.
using Value = std::vector<Stretch>;

void extend(Value& value, const Stretch& stretch);

class SymbolicMemory {
public:
    // Throws an Error if part of the region holds nothing.
    Value read(const Region& region) const;
    void write(const Region& region, const Value& value);

private:
    // By offset.
    std::array<std::map<std::uint64_t, Stretch>, buffer_count> buffers_;
};

}  // namespace qpchain::check

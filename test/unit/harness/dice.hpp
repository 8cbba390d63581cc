#pragma once

#include <initializer_list>
#include <vector>

#include "support/bytes.hpp"

namespace qpchain::unit {

// Seeded choices that are the same with every standard library.
class Dice {
public:
    explicit Dice(std::uint64_t seed) : state_(mix(seed, 1)) {}

    std::uint64_t roll() { return state_ = mix(state_, 0); }
    std::uint32_t below(std::uint64_t bound) { return static_cast<std::uint32_t>(roll() % bound); }
    // Never, for 0.
    bool one_in(std::uint64_t odds) { return odds != 0 && roll() % odds == 0; }
    template <class T>
    T one_of(std::initializer_list<T> values) {
        return values.begin()[below(values.size())];
    }
    template <class T>
    void shuffle(std::vector<T>& items) {
        for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
    }

private:
    std::uint64_t state_;
};

}  // namespace qpchain::unit

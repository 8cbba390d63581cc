#pragma once

#include "support/bytes.hpp"

namespace qpchain {

// memcpy without the call when the bytes are few, as headers and latency-bound payloads are.
inline void copy_short(std::byte* target, Bytes source) {
    const std::byte* from = source.data();
    const std::size_t bytes = source.size();
    // The two moves overlap in the middle to cover any length from one unit to two.
    const auto both_ends = [=](std::size_t unit) {
        std::memcpy(target, from, unit);
        std::memcpy(target + bytes - unit, from + bytes - unit, unit);
    };
    if (bytes < 16) {
        if (bytes >= 8) {
            both_ends(8);
        } else if (bytes >= 4) {
            both_ends(4);
        } else if (bytes >= 2) {
            both_ends(2);
        } else if (bytes == 1) {
            *target = *from;
        }
    } else if (bytes < 32) {
        both_ends(16);
    } else if (bytes <= 64) {
        both_ends(32);
    } else {
        std::memcpy(target, from, bytes);
    }
}

}  // namespace qpchain

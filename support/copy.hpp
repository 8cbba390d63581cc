#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "support/bytes.hpp"

namespace qpchain {

// memcpy without the call when the bytes are few, as headers and latency-bound payloads are.
[[gnu::always_inline]] inline void copy_short(std::byte* target, Bytes source) {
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

[[gnu::always_inline]] inline void prefetch_to_write(const std::byte* address) {
#ifdef __x86_64__
    // The builtin only reads unless the build names a processor. Those without this ignore it.
    asm("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
}

// memcpy with non-temporal stores, where the processor has them. Other threads may see these late
// until order_stores_past_cache.
inline void copy_past_cache(std::byte* target, Bytes source) {
#ifdef __SSE2__
    constexpr std::size_t unit = sizeof(__m128i);
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(target) % unit;
    if (source.size() >= head + unit) {
        copy_short(target, source.first(head));
        std::size_t at = head;
#pragma GCC unroll 4
        for (; at + unit <= source.size(); at += unit) {
            _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                             _mm_loadu_si128(reinterpret_cast<const __m128i*>(source.data() + at)));
        }
        target += at;
        source = source.subspan(at);
    }
#endif
    copy_short(target, source);
}

inline void order_stores_past_cache() {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

}  // namespace qpchain

// The two 16-bit floats, and the conversions of Float16 in 16-byte vectors.
#pragma once

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include <cstdint>
#include <type_traits>

namespace qpchain::kernels {

// IEEE 754 binary16: 5 bits of exponent and 10 of fraction.
struct Float16 {
    static constexpr std::int16_t infinity = 0x7c00;
    static constexpr std::int16_t quiet_nan = 0x7e00;
};

// 8 bits of exponent and 7 of fraction.
struct Bfloat16 {
    static constexpr std::int16_t infinity = 0x7f80;
    static constexpr std::int16_t quiet_nan = 0x7fc0;
};

template <class T>
constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, Bfloat16>;

// A vector of 16-bit floats as two of floats. Which lanes go where is up to `widen`; `narrow` puts
// them back, rounded to nearest. The only NaN that it is given is the standard one.
template <class Floats>
struct Widened {
    Floats first;
    Floats second;
};

namespace float16 {

using Lanes [[gnu::vector_size(16)]] = std::int16_t;
using Floats [[gnu::vector_size(16)]] = float;

#ifdef __aarch64__

[[gnu::always_inline]] inline Widened<Floats> widen(Float16 /*format*/, Lanes v) {
    return {vcvt_f32_f16(vget_low_f16(float16x8_t(v))), vcvt_high_f32_f16(float16x8_t(v))};
}

[[gnu::always_inline]] inline Lanes narrow(Float16 /*format*/, Widened<Floats> v) {
    return Lanes(vcvt_high_f16_f32(vcvt_f16_f32(v.first), v.second));
}

#else

using Integers [[gnu::vector_size(16)]] = std::int32_t;

// Bits of floats. The fraction of a float is 13 bits longer, and its exponent's bias 112 higher.
constexpr int extra_digits = 13;
constexpr std::int32_t extra_bias = 112 << 23;
constexpr std::int32_t smallest_normal = 113 << 23;  // 2^-14
constexpr std::int32_t beyond_largest = 143 << 23;   // 2^16
constexpr std::int32_t float_infinity = 255 << 23;

// From the lower half of each lane.
[[gnu::always_inline]] inline Floats to_floats(Integers halves) {
    const Integers normal = ((halves & 0x7fff) << extra_digits) + extra_bias;
    // Gives a subnormal the leading 1 that it lacks, and takes that away again.
    const auto subnormal = Integers(Floats(normal + (1 << 23)) - 0x1p-14F);
    Integers magnitude = normal < smallest_normal ? subnormal : normal;
    magnitude = normal >= beyond_largest ? normal | float_infinity : magnitude;
    return Floats(magnitude | (halves & 0x8000) << 16);
}

[[gnu::always_inline]] inline Integers to_halves(Floats floats) {
    const Integers magnitude = Integers(floats) & 0x7fffffff;
    // To nearest, ties to even. A carry into the exponent is right as it is.
    const Integers normal =
        (magnitude - extra_bias + 0xfff + (magnitude >> extra_digits & 1)) >> extra_digits;
    // The last place of 0.5 is worth 2^-24, as a subnormal's is, so this addition does the
    // rounding.
    const Integers subnormal = Integers(Floats(magnitude) + 0.5F) & 0x7ff;
    Integers halves = magnitude < smallest_normal ? subnormal : normal;
    halves = magnitude >= beyond_largest ? Float16::infinity : halves;
    halves = magnitude > float_infinity ? Float16::quiet_nan : halves;
    return halves | (Integers(floats) >> 16 & 0x8000);
}

[[gnu::always_inline]] inline Widened<Floats> widen(Float16 /*format*/, Lanes v) {
    return {to_floats(Integers(v)), to_floats(Integers(v) >> 16)};
}

[[gnu::always_inline]] inline Lanes narrow(Float16 /*format*/, Widened<Floats> v) {
    return Lanes(to_halves(v.first) | to_halves(v.second) << 16);
}

#endif

}  // namespace float16
}  // namespace qpchain::kernels

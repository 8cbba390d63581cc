// The kernels for 16-bit floats, against arithmetic on integers that shares nothing with them.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <utility>
#include <vector>

#include "engine/host/kernels/kernels.hpp"
#include "support/bytes.hpp"
#include "test/unit/harness/cases.hpp"

#ifdef __x86_64__
#include <pmmintrin.h>
#elif defined(__aarch64__)
#include <fpu_control.h>
#endif

namespace qpchain {
namespace {

using Half = std::uint16_t;
constexpr Half sign_bit = 0x8000;

// A finite number: digits * 2^exponent. The digits of a negative one are negative.
struct Exact {
    std::int64_t digits;
    int exponent;
};

struct HalfFormat {
    Element element;
    int fraction_bits;
    int lowest_exponent;  // of the last place of a subnormal

    Half infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
    Half quiet_nan() const { return infinity() | 1 << (fraction_bits - 1); }
    bool is_nan(Half x) const { return (x & ~sign_bit) > infinity(); }
    bool is_infinite(Half x) const { return (x & ~sign_bit) == infinity(); }

    Exact value_of(Half x) const {
        const int steps = std::max(((x & ~sign_bit) >> fraction_bits) - 1, 0);
        const int digits = (x & ~sign_bit) - (steps << fraction_bits);
        return {(x & sign_bit) != 0 ? -digits : digits, lowest_exponent + steps};
    }

    // Of the magnitude; ties go to even.
    Half nearest(Exact x) const {
        const auto digits = static_cast<std::uint64_t>(std::abs(x.digits));
        if (digits == 0) return 0;
        const int last_place =
            std::max(x.exponent + static_cast<int>(std::bit_width(digits)) - 1 - fraction_bits,
                     lowest_exponent);
        const int dropped = std::min(last_place - x.exponent, 62);
        std::uint64_t kept = dropped > 0 ? digits >> dropped : digits << -dropped;
        if (dropped > 0) {
            const std::uint64_t twice_the_rest = 2 * (digits - (kept << dropped));
            kept += twice_the_rest + kept % 2 > std::uint64_t{1} << dropped ? 1 : 0;
        }
        const auto steps = static_cast<std::uint64_t>(last_place - lowest_exponent);
        return std::min<std::uint64_t>((steps << fraction_bits) + kept, infinity());
    }

    Half sum(Half a, Half b) const {
        if ((a & ~sign_bit) < (b & ~sign_bit)) std::swap(a, b);
        if (is_infinite(a)) return (a ^ b) == sign_bit ? quiet_nan() : a;
        if ((a ^ b) == sign_bit) return 0;
        const Exact x = value_of(a);
        const Exact y = value_of(b);
        // Further below than this, b is too small to matter.
        const int gap = std::min(x.exponent - y.exponent, 40);
        return (a & sign_bit) | nearest({(x.digits << gap) + y.digits, x.exponent - gap});
    }

    Half product(Half a, Half b) const {
        const Exact x = value_of(a);
        const Exact y = value_of(b);
        const Half sign = (a ^ b) & sign_bit;
        if (is_infinite(a) || is_infinite(b))
            return x.digits * y.digits == 0 ? quiet_nan() : sign | infinity();
        return sign | nearest({x.digits * y.digits, x.exponent + y.exponent});
    }

    Half apply(Operation operation, Half a, Half b) const {
        if (is_nan(a) || is_nan(b)) return quiet_nan();
        if (operation == Operation::sum) return sum(a, b);
        if (operation == Operation::prod) return product(a, b);
        const bool a_is_lower = ((a | b) & sign_bit) != 0 ? a > b : a < b;
        return a_is_lower == (operation == Operation::min) ? a : b;
    }
};

constexpr HalfFormat binary16{Element::float16, 10, -24};
constexpr HalfFormat brain16{Element::bfloat16, 7, -133};

// Combines `b` with each of the 65,536 values.
void check_with_every_half(const HalfFormat& format, Half b) {
    constexpr std::size_t count = 1 << 16;
    std::vector<Half> left(count);
    const std::vector<Half> right(count, b);
    std::vector<Half> expected(count);
    std::vector<Half> out(count);
    // Rotated, so that each value meets every lane.
    for (std::size_t i = 0; i < count; ++i) left[i] = static_cast<Half>(i + b);
    for (const auto operation : {Operation::max, Operation::min, Operation::sum, Operation::prod}) {
        for (std::size_t i = 0; i < count; ++i) expected[i] = format.apply(operation, left[i], b);
        for (int set = 0; set <= static_cast<int>(best_instruction_set()); ++set) {
            find_kernel(operation, format.element, InstructionSet(set))(out.data(), left.data(),
                                                                        right.data(), count);
            if (out == expected) continue;
            const auto i = std::ranges::mismatch(out, expected).in1 - out.begin();
            throw Error(cat(name_of(operation), " with ", name_of(InstructionSet(set)), " of bits ",
                            left[i], " and ", b, " gives ", out[i], ", not ", expected[i]));
        }
    }
}

TEST_CASE(half_formulas_give_known_values) {
    EXPECT_EQUAL(binary16.sum(0x3c00, 0x4000), 0x4200);      // 1 + 2
    EXPECT_EQUAL(binary16.sum(0x6800, 0x3c00), 0x6800);      // 2048 + 1 is a tie
    EXPECT_EQUAL(binary16.sum(0x6801, 0x3c00), 0x6802);      // and so is 2050 + 1
    EXPECT_EQUAL(binary16.sum(0x7bff, 0x4c00), 0x7c00);      // 65504 + 16 overflows
    EXPECT_EQUAL(binary16.product(0x0003, 0xb800), 0x8002);  // 3 * 2^-24 * -0.5
    EXPECT_EQUAL(brain16.sum(0x4380, 0x3f80), 0x4380);       // 256 + 1
    EXPECT_EQUAL(brain16.product(0x3fc0, 0xc000), 0xc040);   // 1.5 * -2
    EXPECT_EQUAL(brain16.product(0x0080, 0x3f00), 0x0040);   // 2^-126 * 0.5
}

TEST_CASE(halves_at_the_edges) {
    for (const HalfFormat& format : {binary16, brain16}) {
        const int least_normal = 1 << format.fraction_bits;
        const int infinity = format.infinity();
        for (const int b : {0, 0x8000, 1, 0x8000 + least_normal - 1, least_normal, infinity - 1,
                            infinity, infinity + 0x8001})
            check_with_every_half(format, static_cast<Half>(b));
    }
}

// The factor is odd, so QPCHAIN_CHECK_DEPTH=1024 tries every pair of values.
TEST_CASE(halves_round_to_nearest_even) {
    unit::for_seeds(64, [](std::uint64_t seed) {
        for (const HalfFormat& format : {binary16, brain16})
            check_with_every_half(format, static_cast<Half>(seed * 40503 + 0x3801));
    });
}

// As a program does that is linked with -ffast-math.
void flush_subnormals() {
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    fpu_control_t fpcr = 0;
    _FPU_GETCW(fpcr);
    _FPU_SETCW(fpcr | 1 << 24);
#endif
}

TEST_CASE(halves_ignore_and_keep_the_callers_modes) {
    struct Restore {
        ~Restore() { fesetenv(FE_DFL_ENV); }
    } const restore;
    for (const int direction : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
        fesetenv(FE_DFL_ENV);
        std::fesetround(direction);
        if (direction == FE_TONEAREST) flush_subnormals();
        if (direction == FE_TOWARDZERO) feenableexcept(FE_INVALID | FE_OVERFLOW);
        for (const HalfFormat& format : {binary16, brain16}) check_with_every_half(format, 0x3555);
        check_with_every_half(brain16, 0x0003);
        EXPECT_EQUAL(std::fegetround(), direction);
        // On x86-64, fegetround reads only the x87 unit.
        const volatile float tiny = 0x1p-60F;
        EXPECT_EQUAL(1 + tiny > 1, direction == FE_UPWARD);
    }
}

}  // namespace
}  // namespace qpchain

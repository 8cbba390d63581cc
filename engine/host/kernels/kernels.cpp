// Compiles the vector kernels for each instruction set, and finds the one for a reduction.
//
// No compiler flag widens this file. Only functions defined between the target pragmas may use
// wide instructions, and all have internal linkage, so the linker cannot hand one to other code.
#include "engine/host/kernels/kernels.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

#include <utility>

#include "engine/host/kernels/half_formats.hpp"
#include "engine/host/kernels/scalar_kernels.hpp"
#include "support/copy.hpp"
#include "support/float_modes.hpp"

#if __FINITE_MATH_ONLY__
#error "The reduction kernels need NaNs and signed zeros: build without -ffast-math and -Ofast."
#endif

namespace qpchain {
namespace kernels {
namespace {

// How an element lies in vector lanes. A pair's value is as wide as its index, the Lane. A 16-bit
// float lies in an integer lane, and its Value is its format.
template <class L, std::size_t count = 1, class V = L>
struct InLanes {
    using Lane = L;
    using Value = V;
    static constexpr std::size_t lanes = count;
};

// Stores fetch their lines almost one at a time, so a long result's are asked for this far ahead.
constexpr std::size_t store_lookahead = 1 * KiB;

// SSE2, NEON or VSX. On a CPU with no vectors the compiler splits them.
namespace baseline {
constexpr std::size_t register_bytes = 16;
void leave_wide_registers() {}
template <class V>
[[gnu::always_inline]] inline bool has_nan(V v) {
    const auto mask = v != v;  // NOLINT(misc-redundant-expression): only a NaN differs from itself.
#ifdef __x86_64__
    return _mm_movemask_ps(__m128(mask)) != 0;
#else
    using Pair [[gnu::vector_size(register_bytes)]] = std::uint64_t;
    return (Pair(mask)[0] | Pair(mask)[1]) != 0;
#endif
}
using float16::narrow;
using float16::widen;
#include "engine/host/kernels/vector_kernels.inc"
}  // namespace baseline

#ifdef __x86_64__
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,f16c")
#endif
namespace avx2 {
constexpr std::size_t register_bytes = 32;
// SSE code is slow until this is done, and GCC does it unasked only from -O2 up.
[[gnu::always_inline]] inline void leave_wide_registers() {
    __builtin_ia32_vzeroupper();
}
template <class V>
[[gnu::always_inline]] inline bool has_nan(V v) {
    return _mm256_movemask_ps(__m256(v != v)) != 0;  // NOLINT(misc-redundant-expression)
}
using Float16s [[gnu::vector_size(register_bytes)]] = std::int16_t;
using Floats [[gnu::vector_size(register_bytes)]] = float;
[[gnu::always_inline]] inline Widened<Floats> widen(Float16 /*format*/, Float16s v) {
    return {_mm256_cvtph_ps(_mm256_castsi256_si128(__m256i(v))),
            _mm256_cvtph_ps(_mm256_extracti128_si256(__m256i(v), 1))};
}
[[gnu::always_inline]] inline Float16s narrow(Float16 /*format*/, Widened<Floats> v) {
    return Float16s(_mm256_set_m128i(_mm256_cvtps_ph(v.second, _MM_FROUND_TO_NEAREST_INT),
                                     _mm256_cvtps_ph(v.first, _MM_FROUND_TO_NEAREST_INT)));
}
#include "engine/host/kernels/vector_kernels.inc"
}  // namespace avx2

#ifdef __clang__
#pragma clang attribute pop
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq"))), \
                             apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq")
#endif
namespace avx512 {
constexpr std::size_t register_bytes = 64;
using avx2::leave_wide_registers;
[[gnu::always_inline]] inline bool has_nan(__m512 v) {
    return _mm512_cmp_ps_mask(v, v, _CMP_UNORD_Q) != 0;
}
[[gnu::always_inline]] inline bool has_nan(__m512d v) {
    return _mm512_cmp_pd_mask(v, v, _CMP_UNORD_Q) != 0;
}
#include "engine/host/kernels/vector_kernels.inc"
}  // namespace avx512

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
#endif  // __x86_64__

template <Operation op, class Layout>
Kernel in_lanes([[maybe_unused]] InstructionSet instructions) {
#ifdef __x86_64__
    if (instructions == InstructionSet::avx512) return avx512::Kernels::reduce<op, Layout>;
    if (instructions == InstructionSet::avx2) return avx2::Kernels::reduce<op, Layout>;
#endif
    return baseline::Kernels::reduce<op, Layout>;
}

template <class T>
Kernel for_integer(Operation operation, InstructionSet set) {
    // Only the order depends on the sign, and unsigned arithmetic wraps.
    using Unsigned = InLanes<std::make_unsigned_t<T>>;
    switch (operation) {
        case Operation::max: return in_lanes<Operation::max, InLanes<T>>(set);
        case Operation::min: return in_lanes<Operation::min, InLanes<T>>(set);
        case Operation::sum: return in_lanes<Operation::sum, Unsigned>(set);
        case Operation::prod: return in_lanes<Operation::prod, Unsigned>(set);
        case Operation::land: return in_lanes<Operation::land, Unsigned>(set);
        case Operation::band: return in_lanes<Operation::band, Unsigned>(set);
        case Operation::lor: return in_lanes<Operation::lor, Unsigned>(set);
        case Operation::bor: return in_lanes<Operation::bor, Unsigned>(set);
        case Operation::lxor: return in_lanes<Operation::lxor, Unsigned>(set);
        case Operation::bxor: return in_lanes<Operation::bxor, Unsigned>(set);
        default: return nullptr;
    }
}

// CPUs differ in which conversions obey the modes, and in when they flush a result to zero.
template <Kernel kernel>
void in_default_modes(void* out, const void* left, const void* right, std::size_t count) {
    const DefaultFloatModes modes;
    kernel(out, left, right, count);
}

template <Operation op, class Layout>
Kernel computing_halves([[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
    if (set >= InstructionSet::avx2) return in_default_modes<avx2::Kernels::reduce<op, Layout>>;
#endif
    return in_default_modes<baseline::Kernels::reduce<op, Layout>>;
}

template <class Format>
Kernel for_half(Operation operation, InstructionSet set) {
    using Layout = InLanes<std::int16_t, 1, Format>;
    switch (operation) {
        case Operation::max: return in_lanes<Operation::max, Layout>(set);
        case Operation::min: return in_lanes<Operation::min, Layout>(set);
        case Operation::sum: return computing_halves<Operation::sum, Layout>(set);
        case Operation::prod: return computing_halves<Operation::prod, Layout>(set);
        default: return nullptr;
    }
}

template <class T>
constexpr bool fits_a_lane = std::is_same_v<T, float> || std::is_same_v<T, double>;

template <Operation op, class T, std::size_t parts>
Kernel on_reals([[maybe_unused]] InstructionSet set) {
    if constexpr (fits_a_lane<T>)
        return in_lanes<op, InLanes<T, parts>>(set);
    else if constexpr (op == Operation::prod && parts == 2)
        return multiply_complex_reals<T>;
    else
        return reduce_reals<op, T, parts>;
}

// Two parts make a complex number, which has no order.
template <class T, std::size_t parts = 1>
Kernel for_real(Operation operation, InstructionSet set) {
    if (operation == Operation::sum) return on_reals<Operation::sum, T, parts>(set);
    if (operation == Operation::prod) return on_reals<Operation::prod, T, parts>(set);
    if constexpr (parts == 1) {
        if (operation == Operation::max) return on_reals<Operation::max, T, 1>(set);
        if (operation == Operation::min) return on_reals<Operation::min, T, 1>(set);
    }
    return nullptr;
}

template <std::size_t parts>
Kernel for_float128([[maybe_unused]] Operation operation, [[maybe_unused]] InstructionSet set) {
#if __LDBL_MANT_DIG__ == 113
    return for_real<long double, parts>(operation, set);
#elif defined(__SIZEOF_FLOAT128__)
    return for_real<__float128, parts>(operation, set);
#else
    return nullptr;
#endif
}

template <Operation op, class Value, class Index>
Kernel on_pairs([[maybe_unused]] InstructionSet set) {
    if constexpr (sizeof(Value) == sizeof(Index))
        return in_lanes<op, InLanes<Index, 2, Value>>(set);
    else
        return reduce_pairs<op, Value>;
}

template <class Value, class Index = std::int32_t>
Kernel for_pair(Operation operation, InstructionSet set) {
    if (operation == Operation::maxloc) return on_pairs<Operation::maxloc, Value, Index>(set);
    if (operation == Operation::minloc) return on_pairs<Operation::minloc, Value, Index>(set);
    return nullptr;
}

struct ElementKernels {
    std::size_t size;
    Kernel (*find)(Operation, InstructionSet);
};

// In the order of Element.
constexpr ElementKernels by_element[] = {
    {1, for_integer<std::int8_t>},
    {1, for_integer<std::uint8_t>},
    {2, for_integer<std::int16_t>},
    {2, for_integer<std::uint16_t>},
    {4, for_integer<std::int32_t>},
    {4, for_integer<std::uint32_t>},
    {8, for_integer<std::int64_t>},
    {8, for_integer<std::uint64_t>},
    {2, for_half<Float16>},
    {2, for_half<Bfloat16>},
    {4, for_real<float>},
    {8, for_real<double>},
    {sizeof(long double), for_real<long double>},
    {16, for_float128<1>},
    {8, for_real<float, 2>},
    {16, for_real<double, 2>},
    {2 * sizeof(long double), for_real<long double, 2>},
    {32, for_float128<2>},
    {8, for_pair<float>},
    {12, for_pair<double>},
    {12, for_pair<std::int64_t>},
    {8, for_pair<std::int32_t>},
    {6, for_pair<std::int16_t>},
    {sizeof(long double) + 4, for_pair<long double>},
    {8, for_pair<float, float>},
    {16, for_pair<double, double>},
};
static_assert(std::extent_v<decltype(by_element)> ==
              static_cast<std::size_t>(Element::float64_float64) + 1);

InstructionSet detect_instruction_set() {
#ifdef __x86_64__
    // Clang's builtin does not know F16C. A hypervisor may hide it from a CPU that has AVX2.
    unsigned features = 0;
    unsigned other = 0;
    __get_cpuid(1, &other, &other, &features, &other);
    if ((features & bit_F16C) == 0) return InstructionSet::baseline;
    // These also check that the operating system saves the registers.
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return InstructionSet::avx512;
    if (__builtin_cpu_supports("avx2")) return InstructionSet::avx2;
#endif
    return InstructionSet::baseline;
}

}  // namespace
}  // namespace kernels

std::string_view name_of(InstructionSet instructions) {
    static constexpr std::string_view names[] = {"baseline", "avx2", "avx512"};
    return names[static_cast<std::size_t>(instructions)];
}

std::size_t size_of(Element element) {
    return kernels::by_element[static_cast<std::size_t>(element)].size;
}

InstructionSet best_instruction_set() {
    static const InstructionSet best = kernels::detect_instruction_set();
    return best;
}

Kernel find_kernel(Operation operation, Element element, InstructionSet instructions) {
    return kernels::by_element[static_cast<std::size_t>(element)].find(operation, instructions);
}

}  // namespace qpchain

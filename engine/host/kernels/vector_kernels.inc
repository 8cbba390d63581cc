// The kernels of one instruction set. kernels.cpp includes this once for each, inside a namespace
// that defines `register_bytes`, `has_nan` and `leave_wide_registers`.
//
// Each operation is written once on the compiler's vector types, so it is vector code at every
// optimisation level, and an element goes through the same formula in whichever lane it falls.
// A comparison of vectors gives a mask, and `mask ? a : b` chooses lane by lane.

// Through a class, since GCC loses an alias template's attribute when it deduces or substitutes.
template <class T>
struct VectorOf {
    using Type [[gnu::vector_size(register_bytes)]] = T;
};

template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
constexpr std::size_t lanes = register_bytes / sizeof(T);

template <class T>
using Bits = Vector<std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>>;

// Lane i of the result is lane `(i & keep) ^ flip` of `v`.
template <std::size_t keep, std::size_t flip, class V, std::size_t... i>
[[gnu::always_inline]] inline V shuffled(V v, std::index_sequence<i...>) {
    return V{v[(i & keep) ^ flip]...};
}

// For elements of two lanes: (x, y) becomes (x, x), (y, y) or (y, x).
template <class T>
[[gnu::always_inline]] inline Vector<T> firsts(Vector<T> v) {
    return shuffled<~1U, 0>(v, std::make_index_sequence<lanes<T>>());
}
template <class T>
[[gnu::always_inline]] inline Vector<T> seconds(Vector<T> v) {
    return shuffled<~1U, 1>(v, std::make_index_sequence<lanes<T>>());
}
template <class T>
[[gnu::always_inline]] inline Vector<T> swapped(Vector<T> v) {
    return shuffled<~0U, 1>(v, std::make_index_sequence<lanes<T>>());
}

template <class T, std::size_t... i>
[[gnu::always_inline]] inline Vector<T> alternating(T first, T second, std::index_sequence<i...>) {
    return Vector<T>{(i % 2 == 0 ? first : second)...};
}

// `result`, with the standard quiet NaN wherever `source` holds any NaN.
template <class T>
[[gnu::always_inline]] inline Vector<T> with_nans_of(Vector<T> source, Vector<T> result) {
    // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
    return source != source ? quiet_nan<T> : result;
}

template <Operation op, class T>
[[gnu::always_inline]] inline Vector<T> combine_integers(Vector<T> a, Vector<T> b) {
    if constexpr (op == Operation::max) return a > b ? a : b;
    if constexpr (op == Operation::min) return a < b ? a : b;
    if constexpr (op == Operation::sum) return a + b;
    if constexpr (op == Operation::prod) return a * b;
    if constexpr (op == Operation::band) return a & b;
    if constexpr (op == Operation::bor) return a | b;
    if constexpr (op == Operation::bxor) return a ^ b;
    if constexpr (op == Operation::land || op == Operation::lor || op == Operation::lxor) {
        // The top bit of x | -x is set unless x is 0. SSE2 could not compare 64-bit lanes.
        constexpr int top = 8 * sizeof(T) - 1;
        if constexpr (op == Operation::land) return ((a | -a) & (b | -b)) >> top;
        if constexpr (op == Operation::lor) return ((a | b) | -(a | b)) >> top;
        if constexpr (op == Operation::lxor) return ((a | -a) ^ (b | -b)) >> top;
    }
}

template <Operation op, class T>
[[gnu::always_inline]] inline Vector<T> combine_reals(Vector<T> a, Vector<T> b) {
    if constexpr (op == Operation::sum || op == Operation::prod) {
        const Vector<T> result = op == Operation::sum ? a + b : a * b;
        return with_nans_of<T>(result, result);
    } else {
        // The two orders disagree only on zeros of unlike sign, which the sign bits settle.
        const auto one = Bits<T>(op == Operation::max ? (a > b ? a : b) : (a < b ? a : b));
        const auto other = Bits<T>(op == Operation::max ? (b > a ? b : a) : (b < a ? b : a));
        const auto result = Vector<T>(op == Operation::max ? one & other : one | other);
        return with_nans_of<T>(a, with_nans_of<T>(b, result));
    }
}

#include "engine/host/kernels/half_kernels.inc"

// Right only where it gives no NaN.
template <class T>
[[gnu::always_inline]] inline Vector<T> multiply_complex(Vector<T> a, Vector<T> b) {
    const Vector<T> signs = alternating<T>(-1, 1, std::make_index_sequence<lanes<T>>());
    return firsts<T>(a) * b + seconds<T>(a) * swapped<T>(b) * signs;
}

// Integers that are ordered as the lanes are, and equal only if their bits are.
template <class T>
[[gnu::always_inline]] inline Bits<T> ordinals(Vector<T> v) {
    const auto bits = Bits<T>(v);
    if constexpr (std::is_integral_v<T>) return bits;
    using Ordinal = std::remove_cvref_t<decltype(bits[0])>;
    return bits < 0 ? bits ^ std::numeric_limits<Ordinal>::max() : bits;
}

// Chooses whole (value, index) pairs. The later a rule stands here, the more it counts.
template <Operation op, class Value, class Index>
[[gnu::always_inline]] inline Vector<Index> locate(Vector<Index> a, Vector<Index> b) {
    const auto value_a = firsts<Value>(Vector<Value>(a));
    const auto value_b = firsts<Value>(Vector<Value>(b));
    const auto index_a = ordinals<Index>(seconds<Index>(a));
    const auto index_b = ordinals<Index>(seconds<Index>(b));
    Vector<Index> best = Bits<Value>(value_a) > Bits<Value>(value_b) ? a : b;
    best = index_a < index_b ? a : best;
    best = index_b < index_a ? b : best;
    const Vector<Index> tied = best;
    best = value_a > value_b ? (op == Operation::maxloc ? a : b) : best;
    best = value_b > value_a ? (op == Operation::maxloc ? b : a) : best;
    if constexpr (std::is_floating_point_v<Value>) {
        // NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself.
        const Vector<Index> if_a_is_nan = value_b != value_b ? tied : a;
        best = value_b != value_b ? b : best;
        best = value_a != value_a ? if_a_is_nan : best;
        // NOLINTEND(misc-redundant-expression)
    }
    return best;
}

template <Operation op, class Layout, class T = typename Layout::Lane>
[[gnu::always_inline]] inline Vector<T> combine(Vector<T> a, Vector<T> b) {
    if constexpr (op == Operation::maxloc || op == Operation::minloc)
        return locate<op, typename Layout::Value, T>(a, b);
    else if constexpr (is_half<typename Layout::Value>)
        return combine_halves<op, typename Layout::Value>(a, b);
    else if constexpr (std::is_integral_v<T>)
        return combine_integers<op, T>(a, b);
    else if constexpr (op == Operation::prod && Layout::lanes == 2)
        return multiply_complex<T>(a, b);
    else
        return combine_reals<op, T>(a, b);
}

// One element in the first lanes. The zeros in the others raise no floating-point exception.
template <class Layout, class T = typename Layout::Lane>
[[gnu::always_inline]] inline Vector<T> load_element(const std::byte* from) {
    if constexpr (Layout::lanes == 1)
        return Vector<T>{load<T>(from)};
    else
        return Vector<T>{load<T>(from), load<T>(from + sizeof(T))};
}

// Stores the first `bytes` of x op y, which were loaded from `a` and `b`.
template <Operation op, class Layout, std::size_t bytes, class T = typename Layout::Lane>
[[gnu::always_inline]] inline void store_combined(std::byte* to, const std::byte* a,
                                                  const std::byte* b, Vector<T> x, Vector<T> y) {
    const Vector<T> result = combine<op, Layout>(x, y);
    if constexpr (op == Operation::prod && Layout::lanes == 2) {
        if (has_nan(result)) [[unlikely]] {
            leave_wide_registers();
            return multiply_complex_reals<T>(to, a, b, bytes / sizeof(Complex<T>));
        }
    }
    __builtin_memcpy(to, &result, bytes);
}

struct Kernels {
    // Not inlined: the wider sets call the baseline for the two ends of a buffer.
    template <Operation op, class Layout>
    [[gnu::noinline]] static void reduce(void* out, const void* left, const void* right,
                                         std::size_t count);
};

template <Operation op, class Layout>
void Kernels::reduce(void* out, const void* left, const void* right, std::size_t count) {
    using T = typename Layout::Lane;
    constexpr std::size_t size = sizeof(T) * Layout::lanes;
    constexpr bool wide = !std::is_same_v<Kernels, baseline::Kernels>;
    constexpr Kernel at_ends = baseline::Kernels::reduce<op, Layout>;
    auto* const to = static_cast<std::byte*>(out);
    const auto* const a = static_cast<const std::byte*>(left);
    const auto* const b = static_cast<const std::byte*>(right);
    const std::size_t bytes = count * size;
    std::size_t at = 0;

    if constexpr (wide) {
        if (bytes < register_bytes) return at_ends(out, left, right, count);
        // A store across two cache lines costs as much as two.
        const std::size_t head = -reinterpret_cast<std::uintptr_t>(out) % register_bytes / size;
        if (head != 0 && bytes >= 32 * register_bytes) {
            at_ends(out, left, right, head);
            at = head * size;
        }
    }
    for (; at + register_bytes <= bytes; at += register_bytes) {
        if (at + store_lookahead < bytes) prefetch_to_write(to + at + store_lookahead);
        Vector<T> x;
        Vector<T> y;
        __builtin_memcpy(&x, a + at, register_bytes);
        __builtin_memcpy(&y, b + at, register_bytes);
        store_combined<op, Layout, register_bytes>(to + at, a + at, b + at, x, y);
    }
    if constexpr (wide) {
        leave_wide_registers();
        if (at < bytes) at_ends(to + at, a + at, b + at, (bytes - at) / size);
    } else if constexpr (size < register_bytes) {
        for (; at < bytes; at += size) {
            store_combined<op, Layout, size>(to + at, a + at, b + at, load_element<Layout>(a + at),
                                             load_element<Layout>(b + at));
        }
    }
}

// Kernels for elements that fit no vector lane: extended reals, and pairs of unequal halves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "engine/host/kernels/kernels.hpp"

namespace qpchain::kernels {

template <class T>
constexpr T quiet_nan = static_cast<T>(std::numeric_limits<double>::quiet_NaN());

template <class T>
constexpr T infinity = static_cast<T>(std::numeric_limits<double>::infinity());

// The x87 format fills ten bytes of a long double.
template <class T>
constexpr std::size_t significant_bytes =
    std::is_same_v<T, long double>&& std::numeric_limits<long double>::digits == 64 ? 10
                                                                                    : sizeof(T);

template <class T>
[[gnu::always_inline]] inline T load(const std::byte* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
bool is_nan(T value) {
    return value != value;  // NOLINT(misc-redundant-expression): <cmath> lacks __float128.
}

// Stores a result with the standard NaN for any NaN, and zeros for padding.
template <class T>
void store_real(std::byte* to, T value) {
    if (is_nan(value)) value = quiet_nan<T>;
    std::memcpy(to, &value, significant_bytes<T>);
    std::memset(to + significant_bytes<T>, 0, sizeof(T) - significant_bytes<T>);
}

template <Operation op, class T>
T combine_scalars(T a, T b) {
    if constexpr (op == Operation::sum) return a + b;
    if constexpr (op == Operation::prod) return a * b;
    if (is_nan(a) || is_nan(b)) return quiet_nan<T>;
    // The sum of two zeros is -0 only if both are.
    if (a == 0 && b == 0) return op == Operation::max ? a + b : -(-a - b);
    return (op == Operation::max ? a > b : a < b) ? a : b;
}

// An element is `parts` reals that do not affect each other.
template <Operation op, class T, std::size_t parts = 1>
void reduce_reals(void* out, const void* left, const void* right, std::size_t count) {
    for (std::size_t at = 0; at < count * parts * sizeof(T); at += sizeof(T))
        store_real(static_cast<std::byte*>(out) + at,
                   combine_scalars<op>(load<T>(static_cast<const std::byte*>(left) + at),
                                       load<T>(static_cast<const std::byte*>(right) + at)));
}

template <class T>
struct Complex {
    T real;
    T imaginary;
};

template <class T>
Complex<T> plain_product(Complex<T> x, Complex<T> y) {
    return {x.real * y.real - x.imaginary * y.imaginary,
            x.real * y.imaginary + x.imaginary * y.real};
}

// 1 or -1 for an infinity, and otherwise 0.
template <class T>
T sign_if_infinite(T value) {
    return static_cast<T>((value == infinity<T>)-(value == -infinity<T>));
}

template <class T>
bool any_infinite(std::initializer_list<T> values) {
    return std::any_of(values.begin(), values.end(),
                       [](T value) { return sign_if_infinite(value) != 0; });
}

// Where a factor of an infinite product points: along its infinite parts if it has any.
template <class T>
Complex<T> direction_of(Complex<T> z) {
    if (any_infinite({z.real, z.imaginary}))
        return {sign_if_infinite(z.real), sign_if_infinite(z.imaginary)};
    return {is_nan(z.real) ? 0 : z.real, is_nan(z.imaginary) ? 0 : z.imaginary};
}

template <class T>
Complex<T> complex_product(Complex<T> x, Complex<T> y) {
    const Complex<T> plain = plain_product(x, y);
    if (!is_nan(plain.real) || !is_nan(plain.imaginary)) return plain;
    if (!any_infinite({x.real, x.imaginary, y.real, y.imaginary, x.real * y.real,
                       x.imaginary * y.imaginary, x.real * y.imaginary, x.imaginary * y.real})) {
        return plain;
    }
    const Complex<T> direction = plain_product(direction_of(x), direction_of(y));
    return {infinity<T> * direction.real, infinity<T> * direction.imaginary};
}

// Not inlined: the vector kernels call it for the rare products that hold a NaN.
template <class T>
[[gnu::noinline]] void multiply_complex_reals(void* out, const void* left, const void* right,
                                              std::size_t count) {
    for (std::size_t at = 0; at < count * 2 * sizeof(T); at += 2 * sizeof(T)) {
        const auto element_of = [at](const void* buffer) {
            const std::byte* const from = static_cast<const std::byte*>(buffer) + at;
            return Complex<T>{load<T>(from), load<T>(from + sizeof(T))};
        };
        const Complex<T> product = complex_product(element_of(left), element_of(right));
        store_real(static_cast<std::byte*>(out) + at, product.real);
        store_real(static_cast<std::byte*>(out) + at + sizeof(T), product.imaginary);
    }
}

template <Operation op, class Value>
bool is_better_pair(const std::byte* one, const std::byte* other) {
    const auto a = load<Value>(one);
    const auto b = load<Value>(other);
    if (is_nan(a) != is_nan(b)) return is_nan(a);
    if (a > b) return op == Operation::maxloc;
    if (a < b) return op == Operation::minloc;
    const auto index_a = load<std::int32_t>(one + sizeof(Value));
    const auto index_b = load<std::int32_t>(other + sizeof(Value));
    if (index_a != index_b) return index_a < index_b;
    // Unlike zeros or NaNs at one index: any choice will do that ignores the operands' order.
    return std::memcmp(one, other, significant_bytes<Value>) < 0;
}

template <Operation op, class Value>
void reduce_pairs(void* out, const void* left, const void* right, std::size_t count) {
    constexpr std::size_t size = sizeof(Value) + sizeof(std::int32_t);
    constexpr std::size_t used = significant_bytes<Value>;
    for (std::size_t at = 0; at < count * size; at += size) {
        const std::byte* const a = static_cast<const std::byte*>(left) + at;
        const std::byte* const b = static_cast<const std::byte*>(right) + at;
        std::byte best[size];
        std::memcpy(best, is_better_pair<op, Value>(a, b) ? a : b, size);
        std::memset(best + used, 0, sizeof(Value) - used);
        std::memcpy(static_cast<std::byte*>(out) + at, best, size);
    }
}

}  // namespace qpchain::kernels

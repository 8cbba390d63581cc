// Kernels for elements that fit no vector lane: extended reals, and pairs of unequal halves.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "chain/kernels/kernels.hpp"

namespace qpchain::kernels {

template <class T>
constexpr T quiet_nan = static_cast<T>(std::numeric_limits<double>::quiet_NaN());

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
void multiply_complex_reals(void* out, const void* left, const void* right, std::size_t count) {
    for (std::size_t at = 0; at < count * 2 * sizeof(T); at += 2 * sizeof(T)) {
        const T a = load<T>(static_cast<const std::byte*>(left) + at);
        const T b = load<T>(static_cast<const std::byte*>(left) + at + sizeof(T));
        const T c = load<T>(static_cast<const std::byte*>(right) + at);
        const T d = load<T>(static_cast<const std::byte*>(right) + at + sizeof(T));
        store_real(static_cast<std::byte*>(out) + at, a * c - b * d);
        store_real(static_cast<std::byte*>(out) + at + sizeof(T), a * d + b * c);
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

// Views of raw memory, and the conversions between them and wire structures.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace qpchain {

using Bytes = std::span<const std::byte>;
using Blob = std::vector<std::byte>;

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;
// The shortest of any processor, so the unit of layouts and the stride of prefetches. For keeping
// writers apart, see support/cpu.hpp.
inline constexpr std::size_t cache_line = 64;

// A structure with padding would send uninitialised bytes.
template <class T>
concept WireStruct = std::has_unique_object_representations_v<T>;

template <WireStruct T>
Bytes bytes_of(const T& value) {
    return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

inline Bytes bytes_of_text(std::string_view text) {
    return std::as_bytes(std::span(text));
}

inline std::string_view text_of(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline void append(Blob& blob, Bytes bytes) {
    if (bytes.empty()) return;
    const std::size_t at = blob.size();
    blob.resize(at + bytes.size());
    std::memcpy(blob.data() + at, bytes.data(), bytes.size());
}

template <WireStruct T>
Blob blob_of(const T& value) {
    Blob blob;
    append(blob, bytes_of(value));
    return blob;
}

// Takes a T off the front of `bytes`; nothing if there are too few.
template <WireStruct T>
std::optional<T> take(Bytes& bytes) {
    if (bytes.size() < sizeof(T)) return std::nullopt;
    T value;
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes = bytes.subspan(sizeof value);
    return value;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

// Folds `value` into a running hash, with the finaliser of SplitMix64.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
    std::uint64_t x = (hash ^ (hash >> 29)) * 0x9e3779b97f4a7c15 + value + 1;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

constexpr std::uint64_t hash_of(std::string_view text) {
    std::uint64_t hash = 0;
    for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
    return hash;
}

}  // namespace qpchain

// Building and taking apart the short strings in parameters and messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace qpchain {

// Concatenates strings and numbers.
template <class... Parts>
std::string cat(const Parts&... parts) {
    std::string text;
    const auto add = [&text]<class Part>(const Part& part) {
        if constexpr (std::is_arithmetic_v<Part> && !std::is_same_v<Part, char>) {
            text += std::to_string(part);
        } else {
            text += part;
        }
    };
    (add(parts), ...);
    return text;
}

template <class Range>
std::string join(const Range& parts, std::string_view separator = ", ") {
    std::string text;
    bool first = true;
    for (const auto& part : parts) {
        if (!first) text += separator;
        text += part;
        first = false;
    }
    return text;
}

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

// A plain decimal number.
std::optional<std::uint64_t> parse_number(std::string_view text);

// A number with an optional binary unit, in any letter case: 4096, 16k, 1M, 2 GiB.
std::optional<std::uint64_t> parse_bytes(std::string_view text);

// For people: "512 B", "16 KiB", "1.5 MiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace qpchain

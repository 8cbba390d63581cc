#pragma once

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <vector>

namespace qpchain {

using Table = std::vector<std::vector<std::string>>;

// Left-aligned columns. The last cell of a row may run on past those of longer rows.
inline std::string format_table(const Table& rows) {
    std::vector<std::size_t> widths;
    for (const auto& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t i = 0; i + 1 < row.size(); ++i)
            widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line;
        for (std::size_t i = 0; i < row.size(); ++i) {
            line += row[i];
            if (i + 1 < row.size() && widths[i] != 0)
                line.append(widths[i] - row[i].size() + 2, ' ');
        }
        text.append(line, 0, line.find_last_not_of(' ') + 1) += '\n';
    }
    return text;
}

inline std::string microseconds_text(double nanoseconds) {
    std::array<char, 64> text{};
    const int length = std::snprintf(text.data(), text.size(), "%.2f", nanoseconds / 1e3);
    return {text.data(), static_cast<std::size_t>(length)};
}

}  // namespace qpchain

// What a few noisy timings can be trusted to say.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace qpchain::tools {

inline std::string decimals(double number, int places) {
    char text[64];
    std::snprintf(text, sizeof text, "%.*f", places, number);
    return text;
}

// The lower of the two in the middle. `values` is not empty.
inline double median_of(std::vector<double> values) {
    std::ranges::sort(values);
    return values[(values.size() - 1) / 2];
}

// The geometric mean of paired ratios, and its 95% confidence interval.
struct Ratio {
    // With a single pair, the interval is endless.
    explicit Ratio(const std::vector<double>& ratios) : least(std::ranges::min(ratios)) {
        const auto count = static_cast<double>(ratios.size());
        double centre = 0;
        for (const double ratio : ratios) centre += std::log(ratio) / count;
        mean = std::exp(centre);
        if (ratios.size() < 2) return;
        double squares = 0;
        for (const double ratio : ratios) squares += std::pow(std::log(ratio) - centre, 2);
        // Student's t, a little on the safe side.
        const double freedom = count - 1;
        const double t = 1.96 + (2.37 + (2.8 + 5.6 / freedom) / freedom) / freedom;
        const double reach = t * std::sqrt(squares / freedom / count);
        low = std::exp(centre - reach);
        high = std::exp(centre + reach);
    }

    bool is_noise() const { return low <= 1 && high >= 1; }
    // "1.42 (1.31 to 1.55)"
    std::string text() const {
        return decimals(mean, 2) + " (" + decimals(low, 2) + " to " + decimals(high, 2) + ")";
    }

    double least;
    double mean = 1;
    double low = 0;
    double high = INFINITY;
};

}  // namespace qpchain::tools

#include "support/parameter.hpp"

namespace qpchain {

Parameter flag_parameter(std::string name, bool& value, std::string help) {
    return {std::move(name), value ? "1" : "0", std::move(help) + " (0, 1)",
            [&value](std::string_view text) {
                value = parse_choice(text, {"0", "1", "false", "true", "no", "yes"}) % 2 == 1;
                return std::string(value ? "1" : "0");
            }};
}

Parameter text_parameter(std::string name, std::string& value, std::string help) {
    return {std::move(name), value, std::move(help),
            [&value](std::string_view text) { return value = trim(text); }};
}

std::size_t parse_choice(std::string_view text, const std::vector<std::string_view>& names) {
    const std::string wanted = lower_case(trim(text));
    for (std::size_t i = 0; i < names.size(); ++i) {
        if (names[i] == wanted) return i;
    }
    throw Error("use one of " + join(names));
}

}  // namespace qpchain

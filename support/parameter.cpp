#include "support/parameter.hpp"

#include <unistd.h>

namespace qpchain {
namespace {

// The three kinds that Open MPI allows on a line of their own. One begins only after a blank.
std::string_view without_comment(std::string_view text) {
    for (std::size_t at = 0; at < text.size(); ++at) {
        const std::string_view rest = text.substr(at);
        const bool after_blank = at > 0 && (text[at - 1] == ' ' || text[at - 1] == '\t');
        if ((rest.starts_with('#') && (at == 0 || after_blank)) ||
            (after_blank && (rest.starts_with("//") || rest.starts_with("/*")))) {
            return trim(text.substr(0, at));
        }
    }
    return text;
}

}  // namespace

std::string_view bare_value(std::string_view text) {
    text = trim(text);
    // Open MPI gives the rest of such a file as the value.
    if (text.find('\r') != std::string_view::npos && text.find('\n') == std::string_view::npos)
        throw Error("the file ends its lines with CR alone; save it with Unix line ends");
    const bool is_quoted = text.starts_with('"') || text.starts_with('\'');
    if (!is_quoted && without_comment(text) == text) return text;
    if (access(std::string(text).c_str(), F_OK) == 0) return text;
    if (!is_quoted) return without_comment(text);

    const std::size_t end = text.find(text[0], 1);
    if (end == std::string_view::npos) throw Error("the closing quote is missing");
    if (!without_comment(text.substr(end + 1)).empty())
        throw Error("only a comment may follow the closing quote");
    return trim(text.substr(1, end - 1));
}

Parameter flag_parameter(std::string name, bool& value, std::string help) {
    return {std::move(name), value ? "1" : "0", std::move(help) + " (0, 1)",
            [&value](std::string_view text) {
                value = parse_choice(text, {"0", "1", "false", "true", "no", "yes"}) % 2 == 1;
                return std::string(value ? "1" : "0");
            }};
}

Parameter text_parameter(std::string name, std::string& value, std::string help) {
    return {std::move(name), value, std::move(help),
            [&value](std::string_view text) { return value = text; }};
}

std::size_t parse_choice(std::string_view text, const std::vector<std::string_view>& names) {
    const std::string wanted = lower_case(trim(text));
    for (std::size_t i = 0; i < names.size(); ++i) {
        if (names[i] == wanted) return i;
    }
    throw Error("use one of " + join(names));
}

}  // namespace qpchain

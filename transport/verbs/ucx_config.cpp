#include "transport/verbs/ucx_config.hpp"

#include <algorithm>
#include <cstdlib>

#include "support/text.hpp"
#include "transport/verbs/sysfs.hpp"

namespace qpchain::verbs {
namespace {

// `pattern` may hold one range of numbers in brackets.
bool matches_device_pattern(std::string_view pattern, std::string_view name) {
    const std::size_t open = pattern.find('[');
    const std::size_t close = pattern.find(']', open);
    if (close == std::string_view::npos) return pattern == name;
    const std::string_view before = pattern.substr(0, open);
    const std::string_view after = pattern.substr(close + 1);
    const auto limits = split(pattern.substr(open + 1, close - open - 1), '-');
    if (limits.size() != 2 || !name.starts_with(before)) return false;
    name.remove_prefix(before.size());
    if (!name.ends_with(after)) return false;
    name.remove_suffix(after.size());
    const auto first = parse_number(limits[0]);
    const auto number = parse_number(name);
    return first && first <= number && number <= parse_number(limits[1]);
}

}  // namespace

// In UCX's order, in which a later file overrides an earlier one.
UcxConfig::UcxConfig() {
    read_file("/etc/ucx");
    for (const char* variable : {"HOME", "UCX_CONFIG_DIR"}) {
        if (const char* folder = std::getenv(variable)) read_file(folder);
    }
    read_file(".");
}

void UcxConfig::read_file(const std::string& folder) {
    const std::string path = folder + "/ucx.conf";
    const std::string text = read_text_file(path);
    bool conditional = false;
    for (std::string_view line : split(text, '\n')) {
        if (line.starts_with('[')) conditional = false;
        line = line.substr(0, line.find(';'));
        const std::size_t equals = line.find('=');
        if (equals == std::string_view::npos || line.starts_with('#')) continue;
        const std::string name(trim(line.substr(0, equals)));
        const std::string value(trim(line.substr(equals + 1)));
        // The rest of such a section is for certain machines, which only UCX can recognise.
        conditional |= name == "CPU vendor" || name == "CPU model" || name == "Product name";
        if (!conditional) from_files_[name] = {value, cat(name, '=', value, " in ", path)};
    }
}

std::optional<UcxVariable> UcxConfig::value_of(const std::string& name) const {
    if (const char* value = std::getenv(name.c_str()))
        return UcxVariable{std::string(trim(value)), cat(name, '=', value)};
    if (const auto found = from_files_.find(name); found != from_files_.end()) return found->second;
    return std::nullopt;
}

std::optional<UcxVariable> UcxConfig::find(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
        if (auto variable = value_of(name)) return variable;
    }
    return std::nullopt;
}

bool allows_port(std::string_view list, const std::string& device, unsigned port) {
    const bool excludes = list.starts_with('^');
    if (excludes) list.remove_prefix(1);
    if (list.empty() || list == "all") return true;
    const std::string with_port = cat(device, ':', port);
    const auto names_port = [&](std::string_view entry) {
        return matches_device_pattern(entry, with_port) || matches_device_pattern(entry, device);
    };
    return std::ranges::any_of(split(list, ','), names_port) != excludes;
}

}  // namespace qpchain::verbs

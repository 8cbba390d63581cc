#include "tools/job_settings.hpp"

#include <algorithm>

#include "core/priority.hpp"
#include "tools/subcommands.hpp"

namespace qpchain::tools {

JobSettings::JobSettings(CommandLine& line) : line_(line) {
    // Only for the help: take_mca_arguments removes them first, as mpirun spells them.
    const auto refuse = [](std::string_view) { throw Error("write it in full, with no ="); };
    line.value("--mca NAME VALUE", "set a parameter, as for mpirun", refuse);
    line.value("--tune FILE", "read parameters from a file, as for mpirun", refuse);
}

std::optional<Words> JobSettings::parse_or_help(Words words, std::size_t most_operands) {
    const Words arguments = take_mca_arguments(words);
    std::optional<Words> operands = tools::parse_or_help(line_, words, most_operands);
    if (!operands) return std::nullopt;
    values_.emplace(arguments);
    apply_values();
    return operands;
}

void JobSettings::apply_values() {
    std::map<std::string, McaValue> left = values_->all();
    // Each is first tried apart, so that every invalid one is named, with its source.
    Settings trial;
    Words texts;
    Parameters parameters = declare_parameters(trial);
    parameters.push_back(priority_parameter(priority_));
    for (const Parameter& parameter : parameters) {
        texts.push_back(parameter.default_value);
        const auto found = left.extract(cat(parameter_prefix, parameter.name));
        if (!found) continue;
        const McaValue& value = found.mapped();
        try {
            given_.push_back({found.key(), parameter.parse(value.text), value.source});
            texts.back() = value.text;
        } catch (const Error& error) {
            invalid_.push_back(cat(found.key(), " = \"", value.text, "\" (from ", value.source,
                                   "): ", error.what()));
        }
    }
    texts.pop_back();
    try {
        qpchain::apply_values(settings_, texts);
    } catch (const Error& contradiction) {
        invalid_.emplace_back(contradiction.what());
    }
    for (const auto& [name, value] : left) {
        if (lower_case(name).starts_with(parameter_prefix))
            unknown_.push_back(cat(name, " (from ", value.source, ")"));
    }
}

void JobSettings::require_valid() const {
    if (!invalid_.empty()) throw Error(invalid_.front());
    if (!values_->faults().empty()) throw Error(values_->faults().front());
}

std::uint64_t shm_bytes_per_peer(const Settings& settings) {
    std::uint64_t bytes = 0;
    for (std::size_t index = 0; index < role_count; ++index) {
        const auto role = static_cast<Role>(index);
        bytes += shm_ring_bytes(settings.table.attributes_of(role, settings.table[role].per_peer));
    }
    return bytes;
}

}  // namespace qpchain::tools

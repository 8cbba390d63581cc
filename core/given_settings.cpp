#include "core/given_settings.hpp"

#include "core/environment.hpp"
#include "core/priority.hpp"

namespace qpchain {
namespace {

std::string parse_pass_on_bytes(PreloadOptions& options, std::string_view text) {
    std::string word = lower_case(text);
    options.pass_on_bytes = word == "none" ? PreloadOptions::no_limit : parse_bytes(text);
    if (!options.pass_on_bytes && word != "auto")
        throw Error("use auto, none, or a size such as 64k");
    return word;
}

Parameters declare_preload_parameters(PreloadOptions& options) {
    return {flag_parameter("host_buffers", options.host_buffers,
                           "The program passes no GPU buffer to a blocking collective"),
            {"pass_on_bytes", "auto",
             "Between nodes, a call of more bytes goes to the MPI library. auto is a limit only "
             "if a node has an RDMA device",
             [&options](std::string_view text) { return parse_pass_on_bytes(options, text); }}};
}

}  // namespace

GivenSettings::GivenSettings(const McaValues& values) {
    std::map<std::string, McaValue> left = values.all();
    // Returns the text to apply.
    const auto read = [&](const Parameter& parameter) {
        const auto found = left.extract(cat(parameter_prefix, parameter.name));
        if (!found) return parameter.default_value;
        const McaValue& value = found.mapped();
        try {
            given.push_back({found.key(), parameter.parse(value.text), value.source});
            return value.text;
        } catch (const Error& error) {
            invalid.push_back(cat(found.key(), " = \"", value.text, "\" (from ", value.source,
                                  "): ", error.what()));
            return parameter.default_value;
        }
    };

    // Each is first tried apart, so that every invalid one is named, with its source.
    Settings trial;
    std::vector<std::string> texts;
    for (const Parameter& parameter : declare_parameters(trial)) texts.push_back(read(parameter));
    read(priority_parameter(priority));
    for (const Parameter& parameter : declare_preload_parameters(preload)) read(parameter);
    try {
        agreed = apply_values(settings, texts);
    } catch (const Error& contradiction) {
        invalid.emplace_back(contradiction.what());
    }
    for (const auto& [name, value] : left) {
        if (lower_case(name).starts_with(parameter_prefix))
            unknown.push_back(cat(name, " (from ", value.source, ")"));
    }
}

void export_to_open_mpi(const McaValues& values, bool for_component) {
    std::map<std::string, McaValue> wanted = values.all();
    if (PreloadOptions unused; for_component) {
        for (const Parameter& parameter : declare_preload_parameters(unused))
            wanted.erase(cat(parameter_prefix, parameter.name));
    }
    for (const auto& [name, value] : wanted) {
        if (value.is_own) set_environment_variable(mca_variable_for(name), value.text);
    }
}

}  // namespace qpchain

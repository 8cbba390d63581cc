#include "component/unknown_parameters.hpp"

#include <unistd.h>

#include <set>

#include "component/ompi/parameter_files.h"
#include "component/ompi_library.hpp"

namespace qpchain {
namespace {

using ParameterNames = std::set<std::string>;

void add_names_in_environment(ParameterNames& names) {
    constexpr std::string_view prefix = "OMPI_MCA_";
    for (char** variable = environ; *variable != nullptr; ++variable) {
        const std::string_view text = *variable;
        if (text.starts_with(prefix))
            names.emplace(text.substr(0, text.find('=')).substr(prefix.size()));
    }
}

void add_names_in_files(ParameterNames& names) {
    // Open MPI's parser gives its callback no context.
    static ParameterNames* found = nullptr;
    found = &names;
    qpchain_ompi_visit_parameter_files([](const char* name, const char* /*value*/) noexcept {
        try {
            found->emplace(name);
        } catch (const std::bad_alloc&) {
            // It must not unwind through Open MPI, and only a warning is lost.
        }
    });
    found = nullptr;
}

}  // namespace

void warn_of_unknown_parameters(const Parameters& known) {
    ParameterNames names;
    add_names_in_environment(names);
    add_names_in_files(names);
    for (const Parameter& parameter : known) names.erase(cat(parameter_prefix, parameter.name));
    for (const std::string& name : names) {
        if (!lower_case(name).starts_with(parameter_prefix)) continue;
        print_line(cat("ignoring ", name,
                       ", which is not a parameter; see ompi_info --param coll qpchain --level 9"));
    }
}

}  // namespace qpchain

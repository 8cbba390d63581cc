// The settings that a job's parameters give, and all that is wrong with those parameters.
#pragma once

#include "core/mca_values.hpp"
#include "core/settings.hpp"

namespace qpchain {

// The parameters that only the preload library has.
struct PreloadOptions {
    static constexpr std::uint64_t no_limit = UINT64_MAX;

    bool host_buffers = false;
    // Nothing for `auto`.
    std::optional<std::uint64_t> pass_on_bytes;
};

struct GivenSettings {
    struct Given {
        std::string name;
        std::string value;  // in its canonical spelling
        std::string source;
    };

    explicit GivenSettings(const McaValues& values);

    // A parameter with an invalid value keeps its default.
    Settings settings;
    PreloadOptions preload;
    int priority = 0;
    // As apply_values returns it.
    std::string agreed;

    std::vector<Given> given;
    std::vector<std::string> invalid;
    // Names that look like qpchain's but are not, each with its source.
    std::vector<std::string> unknown;
};

// Gives Open MPI the values that are set only in qpchain's own variables and files. Its launcher
// then takes them to every node, and the component reads them.
void export_to_open_mpi(const McaValues& values, bool for_component);

}  // namespace qpchain

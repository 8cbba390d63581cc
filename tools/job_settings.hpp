// The settings that qpchain would have in a job started from here.
#pragma once

#include <optional>

#include "core/settings.hpp"
#include "tools/mca_values.hpp"

namespace qpchain::tools {

class JobSettings {
public:
    // Adds --mca and --tune to the command's options.
    explicit JobSettings(CommandLine& line);
    JobSettings(const JobSettings&) = delete;
    JobSettings& operator=(const JobSettings&) = delete;

    // As tools::parse_or_help, and then reads the parameters.
    std::optional<Words> parse_or_help(Words words, std::size_t most_operands);
    // Throws an Error for a value that would stop a job, or a file that cannot be read.
    void require_valid() const;

    // A parameter with an invalid value keeps its default.
    const Settings& settings() const { return settings_; }
    bool is_turned_off() const { return priority_ < 0; }
    const McaValues& values() const { return *values_; }
    // The name, value and source of each valid parameter that is set.
    const std::vector<Words>& given() const { return given_; }
    const Words& invalid() const { return invalid_; }
    // Names that look like qpchain's but are not. Open MPI ignores them silently.
    const Words& unknown() const { return unknown_; }

private:
    void apply_values();

    CommandLine& line_;
    Settings settings_;
    int priority_ = 0;
    std::optional<McaValues> values_;
    std::vector<Words> given_;
    Words invalid_;
    Words unknown_;
};

// What one end of a pair takes from the shared-memory folder, with every role connected.
std::uint64_t shm_bytes_per_peer(const Settings& settings);

}  // namespace qpchain::tools

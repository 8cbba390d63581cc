// The settings that qpchain would have in a job started from here.
#pragma once

#include <optional>

#include "core/given_settings.hpp"
#include "tools/command_line.hpp"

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

    const GivenSettings& given() const { return *given_; }
    const Settings& settings() const { return given_->settings; }
    const McaValues& values() const { return *values_; }

private:
    CommandLine& line_;
    std::optional<McaValues> values_;
    std::optional<GivenSettings> given_;
};

// The values in a job that the launcher starts from here with those arguments.
McaValues values_in_job(const Words& arguments);

// Moves each `--mca NAME VALUE` and `--tune FILE` from `words` to the result.
Words take_mca_arguments(Words& words);

// What one end of a pair takes from the shared-memory folder, with every role connected.
std::uint64_t shm_bytes_per_peer(const Settings& settings);

}  // namespace qpchain::tools

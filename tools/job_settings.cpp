#include "tools/job_settings.hpp"

#include "tools/installation.hpp"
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
    given_.emplace(values_.emplace(values_in_job(arguments)));
    return operands;
}

void JobSettings::require_valid() const {
    if (!given_->invalid.empty()) throw Error(given_->invalid.front());
    if (!values_->faults().empty()) throw Error(values_->faults().front());
}

McaValues values_in_job(const Words& arguments) {
    if (!built_for_open_mpi()) return McaValues({.has_open_mpi = false, .arguments = arguments});
    return McaValues({.site = open_mpi_configuration_directory(), .arguments = arguments});
}

Words take_mca_arguments(Words& words) {
    Words taken;
    for (auto word = words.begin(); word != words.end();) {
        const int length = is_mca_option(*word) ? 3 : is_option(*word, "tune") ? 2 : 0;
        if (words.end() - word < length)
            throw UsageError(*word + (length == 3 ? " needs a name and a value" : " needs a file"));
        taken.insert(taken.end(), word, word + length);
        word = length == 0 ? word + 1 : words.erase(word, word + length);
    }
    return taken;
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

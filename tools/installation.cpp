#include "tools/installation.hpp"

#include <mpi.h>  // only for the release numbers

#include <filesystem>

#include "tools/process.hpp"

namespace qpchain::tools {
namespace {

namespace fs = std::filesystem;

fs::path own_directory() {
    return fs::read_symlink("/proc/self/exe").parent_path();
}

bool is_there(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
}

// What follows `label` on the first line of a program's output that has it.
std::optional<std::string> output_after(std::string_view label, const Words& command) {
    const std::string output = capture(command).output;
    for (const std::string_view line : split(output, '\n'))
        if (const std::size_t at = line.find(label); at != std::string_view::npos)
            return std::string(trim(line.substr(at + label.size())));
    return std::nullopt;
}

}  // namespace

std::string component_directory() {
    const fs::path here = own_directory();
    const fs::path from_bin = fs::path(QPCHAIN_COMPONENT_DIR).lexically_relative(QPCHAIN_BIN_DIR);
    // As configured, bin may be a link to a folder from which `from_bin` leads elsewhere.
    std::error_code ignored;
    const fs::path installed = fs::equivalent(here, QPCHAIN_BIN_DIR, ignored)
                                   ? QPCHAIN_COMPONENT_DIR
                                   : (here / from_bin).lexically_normal();
    // Libtool builds into .libs.
    for (const fs::path& folder : {here / ".libs", installed})
        if (is_there(folder / component_file)) return folder;
    throw Error(cat("the component ", (installed / component_file).string(),
                    " is missing; run `make install` again, and keep bin and lib together"));
}

std::string bench_program() {
    std::string path = own_directory() / "qpchain-bench";
    if (!find_program(path)) throw Error(cat(path, " is missing; run `make install` again"));
    return path;
}

std::string mpirun_program() {
    if (const auto wanted = environment_variable("QPCHAIN_MPIRUN")) {
        if (const auto found = find_program(*wanted)) return *found;
        throw Error(cat("QPCHAIN_MPIRUN names ", *wanted, ", which is not a program"));
    }
    for (const char* const name : {QPCHAIN_CONFIGURED_MPIRUN, "mpirun.openmpi", "mpirun"})
        if (const auto found = find_program(name)) return *found;
    throw Error(cat("mpirun is not in PATH; install Open MPI ", built_for_release(),
                    " (Debian: openmpi-bin), load its module, or set QPCHAIN_MPIRUN"));
}

std::optional<std::string> open_mpi_configuration_directory() {
    if (auto folder = environment_variable("OPAL_SYSCONFDIR")) return folder;
    fs::path bin;
    try {
        bin = fs::canonical(mpirun_program()).parent_path();
    } catch (const Error&) {
        return std::nullopt;
    }
    // The usual places first, since ompi_info takes a quarter of a second to start.
    const fs::path prefix = environment_variable("OPAL_PREFIX").value_or(bin.parent_path());
    const fs::path usual = prefix == "/usr" ? "/etc/openmpi" : prefix / "etc";
    if (is_there(usual / "openmpi-mca-params.conf")) return usual;
    const auto ompi_info = find_program(bin / "ompi_info");
    if (!ompi_info) return std::nullopt;
    return output_after("path:sysconfdir:", {*ompi_info, "--path", "sysconfdir", "--parsable"});
}

std::string built_for_release() {
    return cat(OMPI_MAJOR_VERSION, ".", OMPI_MINOR_VERSION, ".", OMPI_RELEASE_VERSION);
}

std::optional<std::string> release_of(const std::string& mpirun) {
    // Called by another name than mpirun, Open MPI 4 says OpenRTE.
    for (const std::string_view label : {"(Open MPI)", "(OpenRTE)"})
        if (const auto release = output_after(label, {mpirun, "--version"}))
            return release->substr(0, release->find_first_not_of("0123456789."));
    return std::nullopt;
}

}  // namespace qpchain::tools

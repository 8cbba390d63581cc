#include "tools/installation.hpp"

#include <filesystem>

#include "qpchain_config.h"
#include "support/parameter.hpp"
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

fs::path library_directory() {
    const fs::path here = own_directory();
    const fs::path from_bin = fs::path(QPCHAIN_LIB_DIR).lexically_relative(QPCHAIN_BIN_DIR);
    // As configured, bin may be a link to a folder from which `from_bin` leads elsewhere.
    std::error_code ignored;
    return fs::equivalent(here, QPCHAIN_BIN_DIR, ignored) ? QPCHAIN_LIB_DIR
                                                          : (here / from_bin).lexically_normal();
}

// Those that configure chose, in order of preference, as installed.
std::vector<FrontEnd> built_front_ends() {
    return {
#ifdef QPCHAIN_HAVE_COMPONENT
        {true, library_directory() / "openmpi/mca_coll_qpchain.so"},
#endif
#ifdef QPCHAIN_HAVE_PRELOAD
        {false, library_directory() / "libqpchain-pmpi.so"},
#endif
    };
}

}  // namespace

FrontEnd installed_front_end() {
    std::vector<FrontEnd> candidates = built_front_ends();
    if (const auto wanted = environment_variable("QPCHAIN_FRONT_END")) {
        try {
            const bool is_component = parse_choice(*wanted, {"component", "preload"}) == 0;
            std::erase_if(candidates,
                          [&](const FrontEnd& each) { return each.is_component != is_component; });
            if (candidates.empty()) throw Error("this qpchain was built without it");
        } catch (const Error& error) {
            throw Error(cat("QPCHAIN_FRONT_END cannot be \"", *wanted, "\": ", error.what()));
        }
    }
    for (const FrontEnd& each : candidates) {
        // Libtool builds into .libs.
        const fs::path built = own_directory() / ".libs" / fs::path(each.file).filename();
        if (is_there(built)) return {each.is_component, built};
        if (is_there(each.file)) return each;
    }
    throw Error(cat(candidates[0].is_component ? "the component " : "the preload library ",
                    candidates[0].file,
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
    const char* const debian_name = built_for_open_mpi() ? "mpirun.openmpi" : "mpirun.mpich";
    for (const char* const name : {QPCHAIN_CONFIGURED_MPIRUN, debian_name, "mpirun", "mpiexec"})
        if (const auto found = find_program(name)) return *found;
    throw Error(cat("mpirun is not in PATH; install ", built_for(),
                    " (Debian: ", built_for_open_mpi() ? "openmpi-bin" : "mpich",
                    "), load its module, or set QPCHAIN_MPIRUN"));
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

bool built_for_open_mpi() {
    return built_for().starts_with("Open MPI ");
}

std::string built_for() {
    return QPCHAIN_MPI_LIBRARY;
}

std::optional<std::string> library_of(const std::string& mpirun) {
    // Called by another name than mpirun, Open MPI 4 says OpenRTE.
    for (const std::string_view label : {"(Open MPI)", "(OpenRTE)"})
        if (const auto release = output_after(label, {mpirun, "--version"}))
            return "Open MPI " + release->substr(0, release->find_first_not_of("0123456789."));
    if (const auto release = output_after("Version:", {mpirun, "--version"}); is_hydra(mpirun))
        return "MPICH " + release.value_or("of an unknown release");
    return std::nullopt;
}

bool is_hydra(const std::string& mpirun) {
    const std::string banner = capture({mpirun, "--version"}).output;
    return banner.find("HYDRA") != std::string::npos ||
           banner.find("Intel(R) MPI") != std::string::npos;
}

}  // namespace qpchain::tools

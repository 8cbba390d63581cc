// Where qpchain's other parts and Open MPI are. The parts are found from this executable's own
// place, so a prefix can be moved and a build tree needs no installing. What is missing throws an
// Error that says where it was looked for.
#pragma once

#include <optional>
#include <string>

namespace qpchain::tools {

inline constexpr std::string_view component_file = "mca_coll_qpchain.so";

std::string component_directory();
std::string bench_program();

// $QPCHAIN_MPIRUN, else the one that configure found, else the first in PATH.
std::string mpirun_program();
// The folder of openmpi-mca-params.conf.
std::optional<std::string> open_mpi_configuration_directory();

// Releases read "4.1.4". Nothing if the program is not Open MPI's.
std::string built_for_release();
std::optional<std::string> release_of(const std::string& mpirun);

}  // namespace qpchain::tools

// Where qpchain's other parts and MPI are. The parts are found from this executable's own
// place, so a prefix can be moved and a build tree needs no installing. What is missing throws an
// Error that says where it was looked for.
#pragma once

#include <optional>
#include <string>

namespace qpchain::tools {

struct FrontEnd {
    bool is_component = false;
    std::string file;
};

// The one that $QPCHAIN_FRONT_END names, else the component if it is there, else the preload
// library.
FrontEnd installed_front_end();
std::string bench_program();

// $QPCHAIN_MPIRUN, else the one that configure found, else the first in PATH.
std::string mpirun_program();
// The folder of openmpi-mca-params.conf.
std::optional<std::string> open_mpi_configuration_directory();

bool built_for_open_mpi();
// Both read "Open MPI 4.1.4" or "MPICH 4.0.2". Nothing if the program is of neither.
std::string built_for();
std::optional<std::string> library_of(const std::string& mpirun);
// Whether it is Hydra, the launcher of MPICH and of most libraries that derive from it.
bool is_hydra(const std::string& mpirun);

}  // namespace qpchain::tools

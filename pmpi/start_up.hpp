// What the preload library does around the MPI library's own MPI_Init.
#pragma once

#include <functional>

#include "pmpi/functions.h"

namespace qpchain::pmpi {

// Collective. Calls `init` and returns its result. Sets current_job, unless qpchain is turned off
// or the component is running. Ends the process if the job cannot run.
int start_up(const std::function<int()>& init) noexcept;

// For a call that finds no job. A program with only sessions has no moment at which all its ranks
// could start one, so if it asks for the report, one rank of its first communicator says that.
void explain_missing_job(MPI_Comm comm) noexcept;

}  // namespace qpchain::pmpi

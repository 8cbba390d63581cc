// What the preload library does around the MPI library's own MPI_Init.
#pragma once

#include <functional>

namespace qpchain::pmpi {

// Collective. Calls `init` and returns its result. Sets current_job, unless qpchain is turned off
// or the component is running. Ends the process if the job cannot run.
int start_up(const std::function<int()>& init) noexcept;

}  // namespace qpchain::pmpi

// What the preload library does around the MPI library's own MPI_Init.
#pragma once

namespace qpchain::pmpi {

// Either ends the process if the job cannot run.
void before_init() noexcept;
// Collective. Sets current_job, unless qpchain is turned off or the component is running.
void after_init() noexcept;

}  // namespace qpchain::pmpi

// What a collective component costs outside its collectives.
#pragma once

#include "bench/bench_options.hpp"

namespace qpchain::bench {

// Prints the time in MPI_Init, the time and memory for a communicator, and the CPU time of idle
// threads. MPI_Init and the threads belong to the whole job: compare them by running two jobs.
void report_costs(const Options& options, double init_seconds);

}  // namespace qpchain::bench

/* The names in Open MPI's parameter files. It keeps those that nobody registers to itself. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Reads the files again: the site's, the user's, and those of --tune and -am. */
void qpchain_ompi_visit_parameter_files(void (*visit)(const char* name, const char* value));

#ifdef __cplusplus
}
#endif

/* Stands in for a header that Debian leaves out, and that op.h includes for this one macro. It is
 * found only after Open MPI's own folders. */
#pragma once

#define OMPI_INT_2_FINT(value) (value)

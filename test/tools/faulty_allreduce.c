/* Preloaded to show that qpchain-bench notices a wrong float allreduce. FAULT says which. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
    static int calls;
    const char* fault = getenv("FAULT");
    if (fault == NULL || type != MPI_FLOAT) return PMPI_Allreduce(in, out, count, type, op, comm);
    ++calls;
    if (strcmp(fault, "stale") == 0 && calls > 1) return MPI_SUCCESS;
    const int status = PMPI_Allreduce(in, out, count, type, op, comm);
    if (strcmp(fault, "overrun") == 0) ((float*)out)[count] = 0;
    if (strcmp(fault, "once") == 0 && calls == 5) ((float*)out)[count - 1] += 1;
    if (strcmp(fault, "shifted") == 0)
        memmove(out, (float*)out + 1, (size_t)(count - 1) * sizeof(float));
    return status;
}

/* An exit handler that was registered before MPI_Init, as the destructor of a C++ global is, runs
 * after the component's own would. It makes the last collectives and finalizes. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

static void finish(void) {
    int rank = 0;
    int size = 0;
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_rank(copy, &rank);
    MPI_Comm_size(copy, &size);
    int sum = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, copy);
    MPI_Comm_free(&copy);
    MPI_Finalize();
    if (sum != size * (size + 1) / 2) _exit(EXIT_FAILURE);
}

int main(void) {
    if (atexit(finish) != 0) return EXIT_FAILURE;
    MPI_Init(NULL, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    return EXIT_SUCCESS;
}

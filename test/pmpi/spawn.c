/* Starts a copy of itself that runs without the preload library, and sums over both jobs. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
    MPI_Comm other = MPI_COMM_NULL;
    MPI_Comm both = MPI_COMM_NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    const int is_child = other != MPI_COMM_NULL;
    char* arguments[] = {"-u", "LD_PRELOAD", argv[0], NULL};
    if (!is_child) {
        MPI_Comm_spawn("env", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                       MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(other, is_child, &both);
    int ranks = 1;
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, both);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("%d ranks\n", ranks);
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&other);
    MPI_Finalize();
    return 0;
}

/* Two sessions, one after the other, with no MPI_Init. */
#include <mpi.h>
#include <stdio.h>

#if OMPI_MAJOR_VERSION >= 5
static int run_session(void) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "qpchain.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);

    int rank = 0;
    int size = 0;
    int sum = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Barrier(comm);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    if (rank == 0) printf("answer %d\n", sum);
    return sum == size * (size - 1) / 2 ? 0 : 1;
}

int main(void) {
    const int first = run_session();
    return first != 0 ? first : run_session();
}
#endif

/* profiled SCENE: a job of 4 ranks whose calls, and whose late rank, profile_test knows. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

enum { rounds = 4, delay_us = 100000 };

static int rank;
static char data[1 << 20];

static void sum(MPI_Comm comm) {
    int one = 1;
    int size = 0;
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(MPI_IN_PLACE, &one, 1, MPI_INT, MPI_SUM, comm);
    if (one != size) MPI_Abort(comm, 3);
}

static void delay(int late_rank) {
    if (rank == late_rank) usleep(delay_us);
}

/* Rank 2 keeps its row waiting, and the row's other rank is then late for its column. */
static void late_through_a_grid(void) {
    MPI_Comm row = MPI_COMM_NULL;
    MPI_Comm column = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &row);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &column);
    for (int round = 0; round < rounds; ++round) {
        delay(2);
        sum(row);
        sum(column);
    }
}

static void many_kinds_of_call(void) {
    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &half);
    MPI_Comm_set_name(half, rank < 2 ? "low" : "\"\\</text>&\n\033[2J\xff");
    for (int call = 0; call < 5000; ++call) sum(half);
    if (rank >= 2) MPI_Bcast(data, 3000, MPI_CHAR, 0, half);
    MPI_Comm_free(&half);

    MPI_Bcast(data, sizeof data, MPI_CHAR, 1, MPI_COMM_WORLD);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibcast(data, 100, MPI_CHAR, 0, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
}

static void many_communicators(void) {
    for (int made = 0; made < 1500; ++made) {
        MPI_Comm copy = MPI_COMM_NULL;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Scan(MPI_IN_PLACE, data, 1, MPI_INT, MPI_MAX, copy);
        MPI_Comm_free(&copy);
    }
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char* scene = argc > 1 ? argv[1] : "";
    sum(MPI_COMM_WORLD);
    if (strcmp(scene, "grid") == 0) late_through_a_grid();
    if (strcmp(scene, "kinds") == 0) many_kinds_of_call();
    if (strcmp(scene, "communicators") == 0) many_communicators();
    for (int round = 0; round < rounds && strcmp(scene, "late") == 0; ++round) {
        delay(3);
        MPI_Reduce(data, data + 8, 1, MPI_INT, MPI_MAX, 1, MPI_COMM_WORLD);
        MPI_Bcast(data, 8, MPI_CHAR, 1, MPI_COMM_WORLD);
        sum(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return strcmp(scene, "fail") == 0 ? 7 : 0;
}

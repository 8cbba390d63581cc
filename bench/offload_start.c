/* offload_start COLLECTIVE BYTES STARTS SPIN_SECONDS
 *
 * Starts one persistent collective again and again. In each round the last rank starts first and
 * then computes for SPIN_SECONDS. Rank 0 prints the median time from its own start to its end.
 * With no spin it also counts its instructions in MPI_Start, by single-stepping (x86-64 only). */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

static volatile sig_atomic_t instructions;

static void count_instruction(int signal) {
    (void)signal;
    instructions = instructions + 1;
}

static void start(MPI_Request* request, int is_counted) {
    const unsigned long long trap_flag = is_counted ? 0x100 : 0;
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | trap_flag);
    MPI_Start(request);
    __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~trap_flag);
}

static int by_value(const void* left, const void* right) {
    const double difference = *(const double*)left - *(const double*)right;
    return (difference > 0) - (difference < 0);
}

static MPI_Request make_request(const char* name, void* send, void* receive, int count, int root) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request made = MPI_REQUEST_NULL;
    if (strcmp(name, "barrier") == 0) {
        PERSISTENT(Barrier)(world, MPI_INFO_NULL, &made);
    } else if (strcmp(name, "bcast") == 0) {
        PERSISTENT(Bcast)(receive, count, MPI_INT, root, world, MPI_INFO_NULL, &made);
    } else if (strcmp(name, "allreduce") == 0) {
        PERSISTENT(Allreduce)(send, receive, count, MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &made);
    } else if (strcmp(name, "alltoall") == 0) {
        PERSISTENT(Alltoall)
        (send, count, MPI_INT, receive, count, MPI_INT, world, MPI_INFO_NULL, &made);
    } else {
        fprintf(stderr, "offload_start: name barrier, bcast, allreduce or alltoall\n");
        MPI_Abort(world, 2);
    }
    return made;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    const long starts = argc == 5 ? strtol(argv[3], NULL, 10) : 0;
    if (starts < 1) {
        fprintf(stderr, "usage: offload_start COLLECTIVE BYTES STARTS SPIN_SECONDS\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
        return 2;
    }
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const size_t bytes = strtoul(argv[2], NULL, 10);
    const double spin = strtod(argv[4], NULL);
    void* send = calloc((size_t)size, bytes + 1);
    void* receive = calloc((size_t)size, bytes + 1);
    double* times = calloc((size_t)starts, sizeof *times);
    const int last = size - 1;
    MPI_Request request = make_request(argv[1], send, receive, (int)(bytes / sizeof(int)), last);

    signal(SIGTRAP, count_instruction);
    /* Round -1 connects. */
    for (long round = -1; round < starts; round++) {
        /* Point-to-point, so that qpchain counts only the collective. */
        for (int other = 0; other < last; other++) {
            if (rank == other) MPI_Send(NULL, 0, MPI_INT, last, 0, MPI_COMM_WORLD);
            if (rank == last)
                MPI_Recv(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        if (rank != last) MPI_Recv(NULL, 0, MPI_INT, last, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        const double began = MPI_Wtime();
        start(&request, rank == 0 && spin == 0 && round >= 0);
        for (int other = 0; rank == last && other < last; other++)
            MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
        while (rank == last && round >= 0 && MPI_Wtime() < began + spin) {
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
        if (round >= 0) times[round] = MPI_Wtime() - began;
    }
    qsort(times, (size_t)starts, sizeof *times, by_value);
    if (rank == 0)
        printf("waited_ms=%.1f instructions=%d\n", 1e3 * times[starts / 2], instructions);
    MPI_Request_free(&request);
    free(times);
    free(receive);
    free(send);
    MPI_Finalize();
    return 0;
}

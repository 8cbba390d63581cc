/* gpu_sums RUNTIME RANK WHEN
 *
 * One rank loads a GPU runtime, `before` or `after` the first calls, and from then on has its
 * buffer in the memory of simulated_gpu.c. With `host` it loads it first, and stays on the host. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { longest = 100000 };

static int wrong_sums(MPI_Comm comm, int is_on_gpu) {
    static int host[longest];
    void* (*gpu_memory)(int) = dlsym(RTLD_DEFAULT, "simulated_gpu_memory");
    int rank = 0;
    int size = 0;
    int wrong = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    for (int count = 1; count <= longest; count *= 10) {
        int* words = is_on_gpu ? gpu_memory(1) : host;
        for (int i = 0; i < count; i++) words[i] = i + rank;
        if (is_on_gpu) gpu_memory(0);
        MPI_Allreduce(MPI_IN_PLACE, words, count, MPI_INT, MPI_SUM, comm);
        if (is_on_gpu) gpu_memory(1);
        for (int i = 0; i < count; i++) wrong += words[i] != i * size + size * (size - 1) / 2;
    }
    return wrong;
}

int main(int argc, char** argv) {
    if (argc != 4) return 2;
    int rank = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int has_gpu = rank == strtol(argv[2], NULL, 10);
    int wrong = strcmp(argv[3], "after") == 0 ? wrong_sums(MPI_COMM_WORLD, 0) : 0;
    if (has_gpu && dlopen(argv[1], RTLD_NOW) == NULL) return 2;

    const int is_on_gpu = has_gpu && strcmp(argv[3], "host") != 0;
    MPI_Comm later = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &later);
    wrong += wrong_sums(MPI_COMM_WORLD, is_on_gpu);
    wrong += wrong_sums(later, is_on_gpu);
    MPI_Comm_free(&later);
    printf("%d sums are wrong\n", wrong);
    MPI_Finalize();
    return wrong != 0;
}

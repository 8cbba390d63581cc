/* Times collectives from one instant, shared by all ranks, until the last rank returns. All ranks
 * must be on one machine, whose clock they share. Results are checked.
 *
 *   rounds COLLECTIVE:BYTES...
 *
 * BYTES is a vector, or one rank's block. Each line of output has the collective, the bytes, the
 * median time of the later calls and the time of the first, in milliseconds. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LATER_CALLS = 5, MOST_BYTES = 1 << 28 };

/* From GATHER on, a buffer holds a block for each rank. */
enum Kind {
    BARRIER,
    ALLREDUCE,
    BCAST,
    REDUCE,
    GATHER,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    SCATTER,
    REDUCE_SCATTER,
    KINDS
};
static const char* const names[KINDS] = {"barrier",   "allreduce", "bcast",         "reduce",
                                         "gather",    "allgather", "allgatherv",    "alltoall",
                                         "alltoallv", "scatter",   "reduce_scatter"};

struct Case {
    enum Kind kind;
    int count;
};

static int rank, size, *in, *out, *counts, *offsets;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void stop(const char* what, const char* detail) {
    fprintf(stderr, "rounds: %s %s\n", what, detail);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static int ints_of(struct Case each) {
    return each.kind >= GATHER ? each.count * size : each.count;
}

static struct Case parse(const char* text) {
    const size_t length = strcspn(text, ":");
    char* end = NULL;
    const long bytes = text[length] == ':' ? strtol(text + length + 1, &end, 10) : -1;
    int kind = 0;
    while (kind < KINDS &&
           (strlen(names[kind]) != length || strncmp(text, names[kind], length) != 0))
        kind++;
    if (kind == KINDS) stop("does not time the collective in", text);
    if (bytes < 0 || *end != '\0' || bytes > MOST_BYTES / (kind >= GATHER ? size : 1))
        stop("needs COLLECTIVE:BYTES, with buffers of at most 256 MiB, not", text);
    return (struct Case){(enum Kind)kind, (int)(bytes / (long)sizeof(int))};
}

static void call(struct Case each) {
    MPI_Comm world = MPI_COMM_WORLD;
    const int n = each.count;
    switch (each.kind) {
        case ALLREDUCE: MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, world); break;
        case BCAST: MPI_Bcast(rank == 0 ? in : out, n, MPI_INT, 0, world); break;
        case REDUCE: MPI_Reduce(in, out, n, MPI_INT, MPI_SUM, 0, world); break;
        case GATHER: MPI_Gather(in, n, MPI_INT, out, n, MPI_INT, 0, world); break;
        case ALLGATHER: MPI_Allgather(in, n, MPI_INT, out, n, MPI_INT, world); break;
        case ALLGATHERV:
            MPI_Allgatherv(in, n, MPI_INT, out, counts, offsets, MPI_INT, world);
            break;
        case ALLTOALL: MPI_Alltoall(in, n, MPI_INT, out, n, MPI_INT, world); break;
        case ALLTOALLV:
            MPI_Alltoallv(in, counts, offsets, MPI_INT, out, counts, offsets, MPI_INT, world);
            break;
        case SCATTER: MPI_Scatter(in, n, MPI_INT, out, n, MPI_INT, 0, world); break;
        case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, n, MPI_INT, MPI_SUM, world); break;
        default: MPI_Barrier(world);
    }
}

/* Every input element of rank r is r + 1. */
static bool is_right(struct Case each) {
    const enum Kind kind = each.kind;
    const bool has_blocks = kind >= GATHER && kind <= ALLTOALLV;
    const int same = kind == BCAST || kind == SCATTER ? 1 : size * (size + 1) / 2;
    if (rank == 0 ? kind == BCAST : kind == REDUCE || kind == GATHER) return true;
    for (int i = 0; i < (has_blocks ? ints_of(each) : each.count); i++) {
        if (out[i] != (has_blocks ? i / each.count + 1 : same)) return false;
    }
    return true;
}

/* Uses point-to-point only, so that it warms no collective up. */
static double greatest(double value) {
    MPI_Comm world = MPI_COMM_WORLD;
    if (rank > 0) {
        MPI_Sendrecv_replace(&value, 1, MPI_DOUBLE, 0, 0, 0, 0, world, MPI_STATUS_IGNORE);
        return value;
    }
    for (int peer = 1; peer < size; peer++) {
        double theirs = 0;
        MPI_Recv(&theirs, 1, MPI_DOUBLE, peer, 0, world, MPI_STATUS_IGNORE);
        if (theirs > value) value = theirs;
    }
    for (int peer = 1; peer < size; peer++) MPI_Send(&value, 1, MPI_DOUBLE, peer, 0, world);
    return value;
}

static double milliseconds(struct Case each) {
    for (int i = 0; i < ints_of(each); i++) out[i] = 0;
    greatest(0);
    const double start = greatest(now()) + 0.02;
    while (now() < start) nanosleep(&(struct timespec){0, (long)((start - now()) * 1e9)}, NULL);
    call(each);
    const double end = greatest(now());
    if (!is_right(each)) stop("got a wrong result from", names[each.kind]);
    return (end - start) * 1e3;
}

static int quickest_first(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static int* allocate(int ints) {
    int* memory = malloc((size_t)ints * sizeof(int));
    if (memory == NULL) stop("is out of", "memory");
    for (int i = 0; i < ints; i++) memory[i] = rank + 1;
    return memory;
}

int main(int argc, char** argv) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int most_ints = 1;
    for (int i = 1; i < argc; i++) {
        const int ints = ints_of(parse(argv[i]));
        if (ints > most_ints) most_ints = ints;
    }
    in = allocate(most_ints);
    out = allocate(most_ints);
    counts = allocate(size);
    offsets = allocate(size);

    for (int i = 1; i < argc; i++) {
        const struct Case each = parse(argv[i]);
        for (int peer = 0; peer < size; peer++) {
            counts[peer] = each.count;
            offsets[peer] = peer * each.count;
        }
        const double first = milliseconds(each);
        double times[LATER_CALLS];
        for (int trial = 0; trial < LATER_CALLS; trial++) times[trial] = milliseconds(each);
        qsort(times, LATER_CALLS, sizeof *times, quickest_first);
        if (rank == 0) {
            printf("%-15s %9d %9.3f %9.3f\n", names[each.kind], each.count * (int)sizeof(int),
                   times[LATER_CALLS / 2], first);
        }
    }
    MPI_Finalize();
    return 0;
}

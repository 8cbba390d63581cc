/* The two-rank yardstick: MPI_Barrier and float MPI_Allreduce against a bare shared-memory loop
 * that does the same job with no library around it. The two sides alternate inside one job, so
 * the ratio survives a noisy machine. Dividing one library's ratio by another's compares them.
 *
 * It is one file of plain MPI, so that any library's mpicc can build it:
 *
 *   mpicc -O3 -march=native yardstick.c -o yardstick && mpirun -n 2 ./yardstick
 *
 * Prints: bytes (0 is the barrier), MPI microseconds, bare microseconds, median ratio. */
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096, LINES = 16, LINE_FLOATS = 14, SLOTS = 8, SLOT_FLOATS = 8192, TRIALS = 15 };
enum { MAX_FLOATS = 4 << 20 };

typedef struct {
    _Alignas(128) _Atomic uint64_t sequence;
    float payload[LINE_FLOATS];
} Line;

typedef struct {
    Line lines[LINES];
    Line filled;
    float slots[SLOTS][SLOT_FLOATS];
} Outbox;

static Outbox *mine, *theirs;
static uint64_t lines_sent, slots_sent;

static void post(Line* line, uint64_t sequence) {
    atomic_store_explicit(&line->sequence, sequence, memory_order_release);
}

static void await(Line* line, uint64_t sequence) {
    while (atomic_load_explicit(&line->sequence, memory_order_acquire) < sequence) {
    }
}

/* A slow bare loop would flatter every library, so where the flags do not name the CPU, this is
 * still vectorised for it. */
#ifndef __clang__
#pragma GCC optimize("O3")
#if defined(__x86_64__) && !defined(__AVX2__)
__attribute__((target_clones("avx2", "default")))
#endif
#endif
static void
add(float* restrict out, const float* restrict a, const float* restrict b, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = a[i] + b[i];
}

static void bare_small(const float* in, float* out, size_t n) {
    size_t at = ++lines_sent % LINES;
    memcpy(mine->lines[at].payload, in, n * sizeof *in);
    post(&mine->lines[at], lines_sent);
    await(&theirs->lines[at], lines_sent);
    add(out, in, theirs->lines[at].payload, n);
}

static size_t piece_length(size_t n, size_t piece) {
    size_t left = n - piece * SLOT_FLOATS;
    return left < SLOT_FLOATS ? left : SLOT_FLOATS;
}

/* Sends piece i while summing piece i - 1, so neither rank gets more than a few slots ahead. */
static void bare_large(const float* in, float* out, size_t n) {
    size_t pieces = (n + SLOT_FLOATS - 1) / SLOT_FLOATS;
    for (size_t i = 0; i <= pieces; i++) {
        if (i < pieces) {
            memcpy(mine->slots[(slots_sent + i) % SLOTS], in + i * SLOT_FLOATS,
                   piece_length(n, i) * sizeof *in);
            post(&mine->filled, slots_sent + i + 1);
        }
        if (i > 0) {
            size_t at = (i - 1) * SLOT_FLOATS;
            await(&theirs->filled, slots_sent + i);
            add(out + at, in + at, theirs->slots[(slots_sent + i - 1) % SLOTS],
                piece_length(n, i - 1));
        }
    }
    slots_sent += pieces;
}

static void with_mpi(const float* in, float* out, size_t n) {
    if (n == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    else
        MPI_Allreduce(in, out, (int)n, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static double seconds_per_call(void (*call)(const float*, float*, size_t), const float* in,
                               float* out, size_t n) {
    int calls = n <= 256 ? 20000 : n <= 65536 ? 500 : n <= 262144 ? 100 : 10;
    memset(out, 0, n * sizeof *out);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < calls; i++) call(in, out, n);
    double seconds = (MPI_Wtime() - start) / calls;
    for (size_t i = 0; i < n; i++) {
        if (out[i] != 2 * (float)(i % 7) + 1) {
            fprintf(stderr, "wrong sum at element %zu of %zu\n", i, n);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    return seconds;
}

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static double median(double* values) {
    qsort(values, TRIALS, sizeof *values, ascending);
    return values[TRIALS / 2];
}

static Outbox* outbox_of(MPI_Win window, int rank) {
    MPI_Aint size;
    int unit;
    char* base;
    MPI_Win_shared_query(window, rank, &size, &unit, &base);
    return (Outbox*)(((uintptr_t)base + PAGE - 1) & ~(uintptr_t)(PAGE - 1));
}

int main(void) {
    int rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2) {
        fprintf(stderr, "the yardstick needs exactly two ranks\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    MPI_Win window;
    void* base;
    MPI_Win_allocate_shared(sizeof(Outbox) + PAGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base,
                            &window);
    mine = outbox_of(window, rank);
    theirs = outbox_of(window, 1 - rank);
    memset(mine, 0, sizeof *mine);

    float* in = aligned_alloc(PAGE, MAX_FLOATS * sizeof *in);
    float* out = aligned_alloc(PAGE, MAX_FLOATS * sizeof *out);
    if (in == NULL || out == NULL) abort();
    for (size_t i = 0; i < MAX_FLOATS; i++) in[i] = (float)(i % 7) + (float)rank;

    const size_t counts[] = {0, 2, 256, 4096, 65536, 262144, MAX_FLOATS};
    for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
        size_t n = counts[c];
        double mpi[TRIALS], bare[TRIALS], ratio[TRIALS];
        for (int t = 0; t < TRIALS; t++) {
            mpi[t] = seconds_per_call(with_mpi, in, out, n);
            bare[t] = seconds_per_call(n <= LINE_FLOATS ? bare_small : bare_large, in, out, n);
            ratio[t] = mpi[t] / bare[t];
        }
        if (rank == 0)
            printf("%9zu %10.3f %10.3f %6.2f\n", n * sizeof *in, median(mpi) * 1e6,
                   median(bare) * 1e6, median(ratio));
    }
    free(in);
    free(out);
    MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}

/* What a front end tells the core. It is C, so that C glue can fill it in with no further copy. */
#pragma once

#include <stdbool.h> /* NOLINT(modernize-deprecated-headers) */
#include <stddef.h>  /* NOLINT(modernize-deprecated-headers) */
#include <stdint.h>  /* NOLINT(modernize-deprecated-headers) */

/* A datatype or an operation, in the MPI library's own terms. A predefined one never changes. */
typedef uintptr_t qpchain_handle; /* NOLINT(modernize-use-using) */

/* In the order of qpchain::Collective. */
enum qpchain_collective {
    qpchain_barrier,
    qpchain_bcast,
    qpchain_reduce,
    qpchain_allreduce,
    qpchain_gather,
    qpchain_gatherv,
    qpchain_scatter,
    qpchain_scatterv,
    qpchain_allgather,
    qpchain_allgatherv,
    qpchain_alltoall,
    qpchain_alltoallv,
    qpchain_alltoallw,
    qpchain_reduce_scatter,
    qpchain_reduce_scatter_block,
    qpchain_scan,
    qpchain_exscan,
    qpchain_neighbor_allgather,
    qpchain_neighbor_allgatherv,
    qpchain_neighbor_alltoall,
    qpchain_neighbor_alltoallv,
    qpchain_neighbor_alltoallw,
};

/* In the order of qpchain::Form. */
enum qpchain_form { qpchain_blocking, qpchain_nonblocking, qpchain_persistent };

/* What a front end passes for MPI_IN_PLACE. */
enum { qpchain_in_place_address = 1 };

/* A nonblocking call with label 0 matches the others of its collective in the order of their
 * starts. So do those with this label, among themselves. Any higher label is for one call alone. */
enum { qpchain_side_label = 1 };

/* The arrays of a vector collective's buffer. Those that the call does not have are null. Each has
 * two widths, of which a call has one. Displacements are in extents, but in bytes beside `types`.
 */
struct qpchain_blocks {
    const int* counts;
    const size_t* wide_counts;
    const int* displacements;
    const ptrdiff_t* wide_displacements;
    const qpchain_handle* types;
};

static inline size_t qpchain_count_at(const struct qpchain_blocks* blocks, size_t index) {
    return blocks->counts ? (size_t)blocks->counts[index] : blocks->wide_counts[index];
}

/* Null and 0 where MPI ignores an argument on this rank. */
struct qpchain_buffer {
    const void* address;
    qpchain_handle type;
    const struct qpchain_blocks* blocks;
    ptrdiff_t count;
};

struct qpchain_arguments {
    enum qpchain_collective collective;
    int root;
    qpchain_handle op; /* 0 unless the call reduces */
    struct qpchain_buffer send;
    struct qpchain_buffer receive;
};

/* Programs pass anything where MPI ignores an argument, so a front end calls this before it looks
 * at one. `collective` is a constant in each caller, which leaves at most two tests. */
__attribute__((always_inline)) static inline void qpchain_drop_ignored(
    struct qpchain_arguments* arguments, int rank) {
    /* NOLINTBEGIN(modernize-use-nullptr) */
    const struct qpchain_buffer unused = {NULL, 0, NULL, 0};
    const struct qpchain_buffer in_place = {(const void*)qpchain_in_place_address, 0, NULL, 0};
    /* NOLINTEND(modernize-use-nullptr) */
    const bool is_root = rank == arguments->root;
    const bool sends_in_place = arguments->send.address == in_place.address;
    switch (arguments->collective) {
        case qpchain_exscan:
            if (rank == 0 && !sends_in_place) arguments->receive = unused;
            break;
        case qpchain_reduce:
            if (!is_root) arguments->receive = unused;
            break;
        case qpchain_scatter:
        case qpchain_scatterv:
            if (!is_root) arguments->send = unused;
            if (arguments->receive.address == in_place.address) arguments->receive = in_place;
            break;
        case qpchain_gather:
        case qpchain_gatherv:
            if (!is_root) arguments->receive = unused;
            __attribute__((fallthrough));
        case qpchain_allgather:
        case qpchain_allgatherv:
        case qpchain_alltoall:
        case qpchain_alltoallv:
        case qpchain_alltoallw:
            if (sends_in_place) arguments->send = in_place;
            break;
        default: break;
    }
}

struct qpchain_process {
    uint32_t rank;
    uint32_t job_size;
    uint32_t local_size;
    uint32_t local_rank;
    bool concurrent_callers;
    bool oversubscribed;
    const char* node_directory;
};

struct qpchain_type_layout {
    size_t size;
    ptrdiff_t extent;
    ptrdiff_t true_lower_bound;
    ptrdiff_t true_extent;
    bool contiguous; /* one element's bytes lie side by side, in order */
    bool predefined;
    bool converts_only_whole; /* the library cannot unpack just any range of it */
};

/* The MPI functions that the preload library defines, as tables. */
#pragma once

#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

/* clang-format off */

/* ROW(name, Name, how many parameters the blocking form has, how Arguments takes them) */
#define QPCHAIN_COLLECTIVES_WITH_DATA(ROW) \
    ROW(bcast, Bcast, 5, broadcast) \
    ROW(reduce, Reduce, 7, reduction_to_root) \
    ROW(allreduce, Allreduce, 6, reduction) \
    ROW(gather, Gather, 8, even_with_root) \
    ROW(gatherv, Gatherv, 9, gather_v_to_root) \
    ROW(scatter, Scatter, 8, even_with_root) \
    ROW(scatterv, Scatterv, 9, scatter_v) \
    ROW(allgather, Allgather, 7, even) \
    ROW(allgatherv, Allgatherv, 8, gather_v) \
    ROW(alltoall, Alltoall, 7, even) \
    ROW(alltoallv, Alltoallv, 9, exchange) \
    ROW(alltoallw, Alltoallw, 9, exchange) \
    ROW(reduce_scatter, Reduce_scatter, 6, reduction_to_blocks) \
    ROW(reduce_scatter_block, Reduce_scatter_block, 6, reduction) \
    ROW(scan, Scan, 6, reduction) \
    ROW(exscan, Exscan, 6, reduction) \
    ROW(neighbor_allgather, Neighbor_allgather, 7, even) \
    ROW(neighbor_allgatherv, Neighbor_allgatherv, 8, gather_v) \
    ROW(neighbor_alltoall, Neighbor_alltoall, 7, even) \
    ROW(neighbor_alltoallv, Neighbor_alltoallv, 9, exchange) \
    ROW(neighbor_alltoallw, Neighbor_alltoallw, 9, exchange)
#define QPCHAIN_COLLECTIVES(ROW) ROW(barrier, Barrier, 1, no_data) QPCHAIN_COLLECTIVES_WITH_DATA(ROW)

/* Those with a large-count form, whose name ends in _c. */
#if MPI_VERSION >= 4
#define QPCHAIN_LARGE_COUNT_COLLECTIVES(ROW) QPCHAIN_COLLECTIVES_WITH_DATA(ROW)
#else
#define QPCHAIN_LARGE_COUNT_COLLECTIVES(ROW)
#endif

/* F(the persistent form's name, ...), if the library has it. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define QPCHAIN_PERSISTENT(F, Name, suffix, ...) F(MPI_##Name##_init##suffix, __VA_ARGS__)
#elif defined OMPI_HAVE_MPI_EXT_PCOLLREQ
#define QPCHAIN_PERSISTENT(F, Name, suffix, ...) F(MPIX_##Name##_init##suffix, __VA_ARGS__)
#else
#define QPCHAIN_PERSISTENT(F, Name, suffix, ...)
#endif

/* ROW(name, Name, how many parameters), for the others that take the same in C and Fortran. */
#define QPCHAIN_COMM_FUNCTIONS(ROW) \
    ROW(comm_dup_with_info, Comm_dup_with_info, 3, ) \
    ROW(comm_set_info, Comm_set_info, 2, ) \
    ROW(comm_free, Comm_free, 1, ) \
    ROW(comm_disconnect, Comm_disconnect, 1, )

/* The Fortran functions that go straight to PMPI_, and so must be defined here too: all of Open
 * MPI's, and those in MPICH's mpi_f08 that take no buffer. */
#ifdef OPEN_MPI
#define QPCHAIN_FORTRAN_FUNCTIONS(ROW) QPCHAIN_COLLECTIVES(ROW) QPCHAIN_COMM_FUNCTIONS(ROW)
#define QPCHAIN_FORTRAN_NAMES(F, name, ...) F(mpi_##name##_, __VA_ARGS__) F(mpi_##name##_f08_, __VA_ARGS__)
#else
#define QPCHAIN_FORTRAN_FUNCTIONS(ROW) ROW(barrier, Barrier, 1, ) QPCHAIN_COMM_FUNCTIONS(ROW)
#define QPCHAIN_FORTRAN_NAMES(F, name, ...) F(mpi_##name##_f08_, __VA_ARGS__)
#endif

/* F(x, 0), F(x, 1) and so on, for a parameter list or an argument list. */
#define QPCHAIN_LIST_1(F, x) F(x, 0)
#define QPCHAIN_LIST_2(F, x) QPCHAIN_LIST_1(F, x), F(x, 1)
#define QPCHAIN_LIST_3(F, x) QPCHAIN_LIST_2(F, x), F(x, 2)
#define QPCHAIN_LIST_4(F, x) QPCHAIN_LIST_3(F, x), F(x, 3)
#define QPCHAIN_LIST_5(F, x) QPCHAIN_LIST_4(F, x), F(x, 4)
#define QPCHAIN_LIST_6(F, x) QPCHAIN_LIST_5(F, x), F(x, 5)
#define QPCHAIN_LIST_7(F, x) QPCHAIN_LIST_6(F, x), F(x, 6)
#define QPCHAIN_LIST_8(F, x) QPCHAIN_LIST_7(F, x), F(x, 7)
#define QPCHAIN_LIST_9(F, x) QPCHAIN_LIST_8(F, x), F(x, 8)
#define QPCHAIN_ARGUMENT(unused, index) argument##index
#define QPCHAIN_ARGUMENTS(count) QPCHAIN_LIST_##count(QPCHAIN_ARGUMENT, )

/* clang-format on */

#define QPCHAIN_EXPORT __attribute__((visibility("default")))

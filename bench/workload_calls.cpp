// The 66 MPI calls. The three forms of a collective differ only in their last arguments.
#include "bench/workload.hpp"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define FORMS(blocking, nonblocking) MPI_##blocking, MPI_##nonblocking, MPI_##blocking##_init
#else
#include <mpi-ext.h>
#define FORMS(blocking, nonblocking) MPI_##blocking, MPI_##nonblocking, MPIX_##blocking##_init
#endif

namespace qpchain::bench {

void Workload::start() {
    if (benchmark_.form == Form::persistent)
        MPI_Start(&buffers_[current_].request);
    else
        issue(buffers_[current_]);
}

void Workload::wait() {
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): start() made the call.
    if (benchmark_.form != Form::blocking) MPI_Wait(&buffers_[current_].request, MPI_STATUS_IGNORE);
}

void Workload::issue(Buffers& buffers) {
    const auto call = [&](auto blocking, auto nonblocking, auto persistent, auto... arguments) {
        switch (benchmark_.form) {
            case Form::blocking: blocking(arguments..., comm_); break;
            case Form::nonblocking: nonblocking(arguments..., comm_, &buffers.request); break;
            case Form::persistent: persistent(arguments..., comm_, MPI_INFO_NULL, &buffers.request);
        }
    };
    const void* const in = in_place_ ? MPI_IN_PLACE : buffers.send.get();
    void* const out = buffers.receive.get();
    // A scatter's root leaves out its receive buffer instead.
    const void* const whole = buffers.send.get();
    void* const share = in_place_ ? MPI_IN_PLACE : out;
    const int n = count_;
    const int root = options_.root;
    const int* const counts = counts_.data();
    const int* const at = displacements_.data();
    const int* const bytes_at = byte_displacements_.data();
    const MPI_Aint* const address_at = address_displacements_.data();
    const MPI_Datatype* const types = types_.data();

    using C = Collective;
    switch (benchmark_.collective) {
        case C::barrier: return call(FORMS(Barrier, Ibarrier));
        case C::bcast: return call(FORMS(Bcast, Ibcast), out, n, type_, root);
        case C::reduce: return call(FORMS(Reduce, Ireduce), in, out, n, type_, MPI_SUM, root);
        case C::allreduce: return call(FORMS(Allreduce, Iallreduce), in, out, n, type_, MPI_SUM);
        case C::gather: return call(FORMS(Gather, Igather), in, n, type_, out, n, type_, root);
        case C::gatherv:
            return call(FORMS(Gatherv, Igatherv), in, n, type_, out, counts, at, type_, root);
        case C::scatter:
            return call(FORMS(Scatter, Iscatter), whole, n, type_, share, n, type_, root);
        case C::scatterv:
            return call(FORMS(Scatterv, Iscatterv), whole, counts, at, type_, share, n, type_,
                        root);
        case C::allgather: return call(FORMS(Allgather, Iallgather), in, n, type_, out, n, type_);
        case C::allgatherv:
            return call(FORMS(Allgatherv, Iallgatherv), in, n, type_, out, counts, at, type_);
        case C::alltoall: return call(FORMS(Alltoall, Ialltoall), in, n, type_, out, n, type_);
        case C::alltoallv:
            return call(FORMS(Alltoallv, Ialltoallv), in, counts, at, type_, out, counts, at,
                        type_);
        case C::alltoallw:
            return call(FORMS(Alltoallw, Ialltoallw), in, counts, bytes_at, types, out, counts,
                        bytes_at, types);
        case C::reduce_scatter:
            return call(FORMS(Reduce_scatter, Ireduce_scatter), in, out, counts, type_, MPI_SUM);
        case C::reduce_scatter_block:
            return call(FORMS(Reduce_scatter_block, Ireduce_scatter_block), in, out, n, type_,
                        MPI_SUM);
        case C::scan: return call(FORMS(Scan, Iscan), in, out, n, type_, MPI_SUM);
        case C::exscan: return call(FORMS(Exscan, Iexscan), in, out, n, type_, MPI_SUM);
        case C::neighbor_allgather:
            return call(FORMS(Neighbor_allgather, Ineighbor_allgather), in, n, type_, out, n,
                        type_);
        case C::neighbor_allgatherv:
            return call(FORMS(Neighbor_allgatherv, Ineighbor_allgatherv), in, n, type_, out, counts,
                        at, type_);
        case C::neighbor_alltoall:
            return call(FORMS(Neighbor_alltoall, Ineighbor_alltoall), in, n, type_, out, n, type_);
        case C::neighbor_alltoallv:
            return call(FORMS(Neighbor_alltoallv, Ineighbor_alltoallv), in, counts, at, type_, out,
                        counts, at, type_);
        case C::neighbor_alltoallw:
            return call(FORMS(Neighbor_alltoallw, Ineighbor_alltoallw), in, counts, address_at,
                        types, out, counts, address_at, types);
    }
}

}  // namespace qpchain::bench

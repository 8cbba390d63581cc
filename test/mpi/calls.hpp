// The 66 collective functions, by collective and form. Cases call through here, so that the runner
// can check that qpchain's report accounts for every call they made.
#pragma once

#include <mpi.h>

#include <array>
#include <string>

#include "chain/collective.hpp"

// Persistent collectives are an extension before Open MPI 5.
#if defined OPEN_MPI && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define QPCHAIN_INIT(Name) MPIX_##Name##_init
#else
#define QPCHAIN_INIT(Name) MPI_##Name##_init
#endif

#if MPI_VERSION >= 4
#define QPCHAIN_LARGE(name, Name) \
    Forms(Collective::name, MPI_##Name##_c, MPI_I##name##_c, MPI_##Name##_init_c, nullptr)
#else
#define QPCHAIN_LARGE(name, Name) nullptr
#endif

#define QPCHAIN_FORMS(name, Name)                                                              \
    inline constexpr Forms name(Collective::name, MPI_##Name, MPI_I##name, QPCHAIN_INIT(Name), \
                                QPCHAIN_LARGE(name, Name))

namespace qpchain::mpi_test {

// With --blocking, all three are the blocking form.
inline std::array all_forms{Form::blocking, Form::nonblocking, Form::persistent};

void count_call(Collective collective, Form form);
// " allreduce=12 ibcast=3"
std::string calls_made();

template <class Blocking, class Nonblocking, class Persistent, class Large>
class Forms {
public:
    constexpr Forms(Collective collective, Blocking* blocking, Nonblocking* nonblocking,
                    Persistent* persistent, Large large_forms)
        : large(large_forms),
          collective_(collective),
          blocking_(blocking),
          nonblocking_(nonblocking),
          persistent_(persistent) {}

    // Takes the arguments of the blocking form. The call is not counted, and a persistent request
    // is not started.
    template <class... Arguments>
    int issue(Form form, MPI_Request* request, const Arguments&... arguments) const {
        switch (form) {
            case Form::blocking: return blocking_(arguments...);
            case Form::nonblocking: return nonblocking_(arguments..., request);
            case Form::persistent: return persistent_(arguments..., MPI_INFO_NULL, request);
        }
        return MPI_ERR_ARG;
    }

    // Runs the call to its end in any form, and returns the first error.
    template <class... Arguments>
    int run(Form form, Arguments... arguments) const {
        count_call(collective_, form);
        return attempt(form, arguments...);
    }

    // The same, for a call that qpchain may refuse, and then leaves out of its report.
    template <class... Arguments>
    int attempt(Form form, Arguments... arguments) const {
        MPI_Request request = MPI_REQUEST_NULL;
        int error = issue(form, &request, arguments...);
        if (form == Form::blocking || error != MPI_SUCCESS) return error;
        if (form == Form::persistent) error = MPI_Start(&request);
        if (error == MPI_SUCCESS) error = MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
        return error;
    }

    template <class... Arguments>
    int operator()(Arguments... arguments) const {
        return run(Form::blocking, arguments...);
    }

    // The nonblocking form.
    template <class... Arguments>
    MPI_Request start(Arguments... arguments) const {
        count_call(collective_, Form::nonblocking);
        MPI_Request request = MPI_REQUEST_NULL;
        nonblocking_(arguments..., &request);
        return request;
    }

    // The same three for large counts, or null if there are none.
    Large large;

private:
    Collective collective_;
    Blocking* blocking_;
    Nonblocking* nonblocking_;
    Persistent* persistent_;
};

inline constexpr Forms barrier(Collective::barrier, MPI_Barrier, MPI_Ibarrier,
                               QPCHAIN_INIT(Barrier), nullptr);
QPCHAIN_FORMS(bcast, Bcast);
QPCHAIN_FORMS(reduce, Reduce);
QPCHAIN_FORMS(allreduce, Allreduce);
QPCHAIN_FORMS(gather, Gather);
QPCHAIN_FORMS(gatherv, Gatherv);
QPCHAIN_FORMS(scatter, Scatter);
QPCHAIN_FORMS(scatterv, Scatterv);
QPCHAIN_FORMS(allgather, Allgather);
QPCHAIN_FORMS(allgatherv, Allgatherv);
QPCHAIN_FORMS(alltoall, Alltoall);
QPCHAIN_FORMS(alltoallv, Alltoallv);
QPCHAIN_FORMS(alltoallw, Alltoallw);
QPCHAIN_FORMS(reduce_scatter, Reduce_scatter);
QPCHAIN_FORMS(reduce_scatter_block, Reduce_scatter_block);
QPCHAIN_FORMS(scan, Scan);
QPCHAIN_FORMS(exscan, Exscan);
QPCHAIN_FORMS(neighbor_allgather, Neighbor_allgather);
QPCHAIN_FORMS(neighbor_allgatherv, Neighbor_allgatherv);
QPCHAIN_FORMS(neighbor_alltoall, Neighbor_alltoall);
QPCHAIN_FORMS(neighbor_alltoallv, Neighbor_alltoallv);
QPCHAIN_FORMS(neighbor_alltoallw, Neighbor_alltoallw);

}  // namespace qpchain::mpi_test

#undef QPCHAIN_FORMS
#undef QPCHAIN_INIT
#undef QPCHAIN_LARGE

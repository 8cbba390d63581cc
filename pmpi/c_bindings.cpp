// The C functions, with the parameter types that the library's own header gives them.
#include "pmpi/job.hpp"
#include "pmpi/signature.hpp"
#include "pmpi/start_up.hpp"

namespace qpchain::pmpi {
namespace {

[[gnu::always_inline]] inline int try_to_run(Arguments& arguments, qpchain_collective collective,
                                             MPI_Comm comm) noexcept {
    if (current_job == nullptr) [[unlikely]] {
        explain_missing_job(comm);
        return passed_on;
    }
    return or_abort([&]() __attribute__((always_inline)) {
        AttachedComm* attached = current_job->communicators.find(comm);
        if (attached != nullptr) [[likely]]
            return attached->call(arguments, collective);
        if (CommTable::is_being_freed(comm))
            current_job->count_fallback(collective, Form::blocking, "being_freed");
        return static_cast<int>(passed_on);
    });
}

// A started call must advance while its rank waits in the MPI library, where qpchain cannot run.
void count_started_call(qpchain_collective collective, Form form) noexcept {
    if (current_job == nullptr) return;
    or_abort([&] {
        current_job->count_fallback(collective, form,
                                    form == Form::persistent ? "persistent" : "nonblocking");
    });
}

// A library may drop the keys that it does not know, so they are read on their way in.
void read_info(MPI_Comm comm, MPI_Info info, bool is_new) noexcept {
    if (current_job == nullptr || info == MPI_INFO_NULL) return;
    or_abort([&] {
        if (AttachedComm* attached = current_job->communicators.find(comm))
            attached->read_info(info, is_new);
    });
}

int free_with(int (*end)(MPI_Comm*), MPI_Comm* comm) {
    return current_job != nullptr ? current_job->communicators.free(comm, end) : end(comm);
}

}  // namespace
}  // namespace qpchain::pmpi

// clang-format off
#define TYPED(function, index) qpchain::pmpi::ParameterOf<decltype(P##function), index> argument##index
#define PARAMETERS(function, count) QPCHAIN_LIST_##count(TYPED, function)

#define BLOCKING(function, name, count, kind) \
    QPCHAIN_EXPORT int function(PARAMETERS(function, count)) { \
        qpchain::pmpi::Arguments arguments(qpchain_##name); \
        MPI_Comm comm = arguments.kind(QPCHAIN_ARGUMENTS(count)); \
        const int result = qpchain::pmpi::try_to_run(arguments, qpchain_##name, comm); \
        if (result > qpchain::pmpi::passed_on) return result; \
        const int library_result = P##function(QPCHAIN_ARGUMENTS(count)); \
        if (result == qpchain::pmpi::passed_down) qpchain::Profiler::end_passed_call(); \
        return library_result; \
    }
#define NONBLOCKING(function, name, count) \
    QPCHAIN_EXPORT int function(PARAMETERS(function, count), MPI_Request* request) { \
        qpchain::pmpi::count_started_call(qpchain_##name, qpchain::Form::nonblocking); \
        return P##function(QPCHAIN_ARGUMENTS(count), request); \
    }
#define PERSISTENT(function, name, count) \
    QPCHAIN_EXPORT int function(PARAMETERS(function, count), MPI_Info info, MPI_Request* request) { \
        qpchain::pmpi::count_started_call(qpchain_##name, qpchain::Form::persistent); \
        return P##function(QPCHAIN_ARGUMENTS(count), info, request); \
    }
#define ALL_FORMS(name, Name, count, kind, suffix) \
    BLOCKING(MPI_##Name##suffix, name, count, kind) \
    NONBLOCKING(MPI_I##name##suffix, name, count) \
    QPCHAIN_PERSISTENT(PERSISTENT, Name, suffix, name, count)
#define USUAL_COUNTS(name, Name, count, kind) ALL_FORMS(name, Name, count, kind, )
#define LARGE_COUNTS(name, Name, count, kind) ALL_FORMS(name, Name, count, kind, _c)
// clang-format on

extern "C" {

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
QPCHAIN_COLLECTIVES(USUAL_COUNTS)
QPCHAIN_LARGE_COUNT_COLLECTIVES(LARGE_COUNTS)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

QPCHAIN_EXPORT int MPI_Init(int* argc, char*** argv) {
    return qpchain::pmpi::start_up([&] { return PMPI_Init(argc, argv); });
}

QPCHAIN_EXPORT int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
    return qpchain::pmpi::start_up(
        [&] { return PMPI_Init_thread(argc, argv, required, provided); });
}

QPCHAIN_EXPORT int MPI_Comm_dup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm* newcomm) {
    const int result = PMPI_Comm_dup_with_info(comm, info, newcomm);
    if (result == MPI_SUCCESS) qpchain::pmpi::read_info(*newcomm, info, true);
    return result;
}

QPCHAIN_EXPORT int MPI_Comm_set_info(MPI_Comm comm, MPI_Info info) {
    const int result = PMPI_Comm_set_info(comm, info);
    if (result == MPI_SUCCESS) qpchain::pmpi::read_info(comm, info, false);
    return result;
}

QPCHAIN_EXPORT int MPI_Comm_free(MPI_Comm* comm) {
    return qpchain::pmpi::free_with(PMPI_Comm_free, comm);
}

QPCHAIN_EXPORT int MPI_Comm_disconnect(MPI_Comm* comm) {
    return qpchain::pmpi::free_with(PMPI_Comm_disconnect, comm);
}

}  // extern "C"

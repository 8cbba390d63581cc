// The Fortran functions that would bypass the C ones. Each converts its arguments and calls C.
//
// All arguments come by address. A handle of mpi_f08 is a structure around the integer that mpif.h
// uses, and there the last argument, for the error code, is null if the caller has left it out.
#include "pmpi/admission.hpp"
#include "pmpi/job.hpp"

#ifdef OPEN_MPI
// The common blocks whose addresses stand for Fortran's MPI_BOTTOM and MPI_IN_PLACE. A library that
// was built without Fortran may lack them.
extern "C" __attribute__((weak)) QPCHAIN_EXPORT int mpi_fortran_bottom_, mpi_fortran_in_place_;
#endif

namespace qpchain::pmpi {
namespace {

static_assert(std::is_same_v<MPI_Fint, int>, "arrays of counts are passed on as they are");

MPI_Fint& integer_at(void* argument) {
    return *static_cast<MPI_Fint*>(argument);
}

// Holds the C value of a parameter for the length of a call.
template <class Parameter>
struct Converted {
    // An array of counts or displacements.
    explicit Converted(void* argument) : value(static_cast<Parameter>(argument)) {}

    Parameter value;
};

template <>
struct Converted<MPI_Comm*> {
    explicit Converted(void* argument) : result(integer_at(argument)) {}
    Converted(const Converted&) = delete;
    Converted& operator=(const Converted&) = delete;
    ~Converted() { result = PMPI_Comm_c2f(made); }

    MPI_Fint& result;
    MPI_Comm made = MPI_COMM_NULL;
    MPI_Comm* value = &made;
};

#ifdef OPEN_MPI
template <class Parameter, Parameter (*convert)(MPI_Fint)>
struct ConvertedHandle {
    explicit ConvertedHandle(void* argument) : value(convert(integer_at(argument))) {}

    Parameter value;
};

template <>
struct Converted<MPI_Comm> : ConvertedHandle<MPI_Comm, PMPI_Comm_f2c> {
    using ConvertedHandle::ConvertedHandle;
};
template <>
struct Converted<MPI_Datatype> : ConvertedHandle<MPI_Datatype, PMPI_Type_f2c> {
    using ConvertedHandle::ConvertedHandle;
};
template <>
struct Converted<MPI_Op> : ConvertedHandle<MPI_Op, PMPI_Op_f2c> {
    using ConvertedHandle::ConvertedHandle;
};
template <>
struct Converted<MPI_Info> : ConvertedHandle<MPI_Info, PMPI_Info_f2c> {
    using ConvertedHandle::ConvertedHandle;
};

template <>
struct Converted<void*> {
    explicit Converted(void* argument)
        : value(argument == &mpi_fortran_in_place_ && argument != nullptr ? MPI_IN_PLACE
                : argument == &mpi_fortran_bottom_                        ? MPI_BOTTOM
                                                                          : argument) {}

    void* value;
};
template <>
struct Converted<const void*> : Converted<void*> {
    using Converted<void*>::Converted;
};
#endif

// In MPICH, handles are these same integers.
template <>
struct Converted<int> {
    explicit Converted(void* argument) : value(integer_at(argument)) {}

    int value;
};

template <class... Parameters, class... Addresses>
int call_c(int (*function)(Parameters...), Addresses... arguments) {
    return function(Converted<Parameters>(arguments).value...);
}

// For the two that free a communicator, and so read the handle that they then write.
int call_c(int (*function)(MPI_Comm*), void* fortran_comm) {
    Converted<MPI_Comm*> comm(fortran_comm);
    comm.made = Converted<MPI_Comm>(fortran_comm).value;
    return function(comm.value);
}

#ifdef OPEN_MPI
std::vector<MPI_Datatype> converted_types(const void* types, std::size_t count) {
    // With one to spare, since the library refuses a null array.
    std::vector<MPI_Datatype> converted(count + 1, MPI_DATATYPE_NULL);
    std::transform(static_cast<const MPI_Fint*>(types), static_cast<const MPI_Fint*>(types) + count,
                   converted.begin(), PMPI_Type_f2c);
    return converted;
}

// How many blocks an all-to-all sends and receives. None if the library will refuse it.
std::pair<std::size_t, std::size_t> blocks_of(MPI_Comm comm, bool among_neighbours) {
    if (comm == nullptr || comm == MPI_COMM_NULL) return {};
    if (among_neighbours) {
        const Neighbours neighbours = Neighbours::of(comm).value_or(Neighbours());
        return {neighbours.destinations.size(), neighbours.sources.size()};
    }
    int size = size_of(comm);
    if (is_inter(comm)) PMPI_Comm_remote_size(comm, &size);
    return {size, size};
}

// For the two collectives with arrays of types, whose lengths no argument gives.
template <class Offset>
int call_c(int (*function)(const void*, const int*, const Offset*, const MPI_Datatype*, void*,
                           const int*, const Offset*, const MPI_Datatype*, MPI_Comm),
           void* in, void* in_counts, void* in_offsets, void* in_types, void* out, void* out_counts,
           void* out_offsets, void* out_types, void* fortran_comm) {
    MPI_Comm comm = Converted<MPI_Comm>(fortran_comm).value;
    const void* source = Converted<void*>(in).value;
    const auto types = or_abort([&] {
        const auto [sent, received] = blocks_of(comm, std::is_same_v<Offset, MPI_Aint>);
        return std::pair(converted_types(in_types, source == MPI_IN_PLACE ? 0 : sent),
                         converted_types(out_types, received));
    });
    return function(source, static_cast<const int*>(in_counts),
                    static_cast<const Offset*>(in_offsets), types.first.data(),
                    Converted<void*>(out).value, static_cast<const int*>(out_counts),
                    static_cast<const Offset*>(out_offsets), types.second.data(), comm);
}
#endif

void set_error(MPI_Fint* error, int code) {
    if (error != nullptr) *error = code;
}

}  // namespace
}  // namespace qpchain::pmpi

// clang-format off
#define BY_ADDRESS(unused, index) void* argument##index  // NOLINT(bugprone-macro-parentheses)
#define CONVERTING(symbol, Name, count) \
    QPCHAIN_EXPORT void symbol(QPCHAIN_LIST_##count(BY_ADDRESS, ), MPI_Fint* error) { \
        qpchain::pmpi::set_error(error, qpchain::pmpi::call_c(MPI_##Name, QPCHAIN_ARGUMENTS(count))); \
    }
#define ALL_NAMES(name, Name, count, kind) QPCHAIN_FORTRAN_NAMES(CONVERTING, name, Name, count)
#define INIT(symbol, unused) \
    QPCHAIN_EXPORT void symbol(MPI_Fint* error) { \
        qpchain::pmpi::set_error(error, MPI_Init(nullptr, nullptr)); \
    }
#define INIT_THREAD(symbol, unused) \
    QPCHAIN_EXPORT void symbol(const MPI_Fint* required, MPI_Fint* provided, MPI_Fint* error) { \
        qpchain::pmpi::set_error(error, MPI_Init_thread(nullptr, nullptr, *required, provided)); \
    }

extern "C" {
QPCHAIN_FORTRAN_FUNCTIONS(ALL_NAMES)
QPCHAIN_FORTRAN_NAMES(INIT, init, )
QPCHAIN_FORTRAN_NAMES(INIT_THREAD, init_thread, )
}
// clang-format on

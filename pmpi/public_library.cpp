#include "pmpi/public_library.hpp"

#include <sched.h>

#include "pmpi/packing.hpp"

namespace qpchain::pmpi {

void abort_job() {
    // MPICH's launcher drops what it has not yet read of a job's output.
    constexpr useconds_t time_for_output = 200'000;
    usleep(time_for_output);
    PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    _exit(EXIT_FAILURE);
}

bool PublicLibrary::is_valid(MPI_Datatype type) const {
    // The library checks a send to nobody as it does any other.
    static constexpr char nothing = 0;
    return type != MPI_DATATYPE_NULL && handle_of(type) != 0 &&
           PMPI_Send(&nothing, 1, type, MPI_PROC_NULL, oob_tag, comm_) == MPI_SUCCESS;
}

void PublicLibrary::progress() {
    channel_.want_progress();
    // MPICH never yields by itself.
    if (process().oversubscribed) sched_yield();
}

void PublicLibrary::stop_job(const std::string& cause) {
    print_in_turn(process().rank, cause);
    abort_job();
}

std::optional<Element> PublicLibrary::element_of(qpchain_handle type) const {
    const NumberType* number = numbers_.find_alike(object_of<MPI_Datatype>(type));
    return number != nullptr ? number->element : std::nullopt;
}

std::unique_ptr<Convertor> PublicLibrary::open_convertor(Direction direction, const void* address,
                                                         std::size_t /*count*/,
                                                         qpchain_handle type) {
    return std::make_unique<RangePacker>(direction, address, object_of<MPI_Datatype>(type),
                                         layout_of(type), comm_);
}

bool PublicLibrary::commutes(qpchain_handle op) const {
    int is_commutative = 1;
    if (operation_of(op) == Operation::user)
        PMPI_Op_commutative(object_of<MPI_Op>(op), &is_commutative);
    return is_commutative != 0;
}

// The engine reduces a fragment at a time, so the count fits an int.
void PublicLibrary::reduce(qpchain_handle op, const void* in, void* inout, std::size_t count,
                           qpchain_handle type) {
    require_success(PMPI_Reduce_local(in, inout, static_cast<int>(count),
                                      object_of<MPI_Datatype>(type), object_of<MPI_Op>(op)),
                    "apply an operation");
}

}  // namespace qpchain::pmpi

// How a datatype lies in memory, as far as MPI's public functions tell.
#pragma once

#include "pmpi/handles.hpp"

namespace qpchain::pmpi {

// How a valid type was made.
struct Envelope {
    explicit Envelope(MPI_Datatype type) {
#if MPI_VERSION >= 4
        PMPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner);
#else
        PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
#endif
    }

    // Fortran's parameterised types are predefined too, though they have no name.
    bool is_derived() const {
        return combiner != MPI_COMBINER_NAMED && combiner != MPI_COMBINER_F90_REAL &&
               combiner != MPI_COMBINER_F90_COMPLEX && combiner != MPI_COMBINER_F90_INTEGER;
    }

    using Length = std::conditional_t<MPI_VERSION >= 4, MPI_Count, int>;
    Length integers = 0;
    Length addresses = 0;
    Length counts = 0;
    Length types = 0;
    int combiner = MPI_COMBINER_NAMED;
};

class Layouts {
public:
    Layouts();
    Layouts(const Layouts&) = delete;
    Layouts& operator=(const Layouts&) = delete;
    ~Layouts();

    // Of a valid type, or of a handle of 0, which has no size. Any thread may ask.
    qpchain_type_layout of(MPI_Datatype type) const;

private:
    // Of an attribute that remembers whether a derived type is contiguous.
    int key_ = MPI_KEYVAL_INVALID;
};

}  // namespace qpchain::pmpi

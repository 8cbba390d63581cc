// MPI's predefined operations, and the predefined types that they apply to.
#pragma once

#include <optional>
#include <vector>

#include "engine/host/kernels/kernels.hpp"
#include "pmpi/handles.hpp"

namespace qpchain::pmpi {

// `none` for a handle that no collective takes, such as MPI_OP_NULL or MPI_REPLACE.
Operation operation_of(MPI_Op op);

struct NumberType {
    bool allows(Operation operation) const {
        return (operations >> static_cast<unsigned>(operation) & 1) != 0;
    }

    MPI_Datatype type;
    // Nothing where the library must do the arithmetic.
    std::optional<Element> element;
    unsigned operations;  // a bit for each
};

class NumberTypes {
public:
    // After MPI_Init.
    NumberTypes();

    // Null if it is not one of them.
    const NumberType* find(MPI_Datatype type) const {
        for (const NumberType& each : types_) {
            if (each.type == type) return &each;
        }
        return nullptr;
    }
    // For a valid type. It also knows those of MPI_Type_create_f90_real and its kin.
    const NumberType* find_alike(MPI_Datatype type) const;

private:
    std::vector<NumberType> types_;
};

}  // namespace qpchain::pmpi

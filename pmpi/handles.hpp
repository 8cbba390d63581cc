// MPI's handles, which are integers in one library and pointers in another, and its error codes.
#pragma once

#include <type_traits>

#include "core/arguments.h"
#include "pmpi/functions.h"
#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::pmpi {

template <class Object>
qpchain_handle handle_of(Object object) {
    if constexpr (std::is_pointer_v<Object>) {
        return reinterpret_cast<qpchain_handle>(object);
    } else {
        return static_cast<std::make_unsigned_t<Object>>(object);
    }
}

template <class Object>
Object object_of(qpchain_handle handle) {
    if constexpr (std::is_pointer_v<Object>) {
        return reinterpret_cast<Object>(handle);  // NOLINT(performance-no-int-to-ptr)
    } else {
        return static_cast<Object>(handle);
    }
}

// Frees a handle with `free` when it goes out of scope.
template <class Object, int (*free)(Object*)>
class Owned {
public:
    // `make` is an MPI function whose last parameter takes the new handle.
    template <class Make, class... Inputs>
    Owned(const char* what, Make make, Inputs... inputs);
    Owned(const Owned&) = delete;
    Owned& operator=(const Owned&) = delete;
    ~Owned() { free(&object_); }

    operator Object() const { return object_; }

private:
    Object object_{};
};

using OwnedComm = Owned<MPI_Comm, PMPI_Comm_free>;
using OwnedGroup = Owned<MPI_Group, PMPI_Group_free>;
using OwnedType = Owned<MPI_Datatype, PMPI_Type_free>;

// Throws an Error unless `code` is MPI_SUCCESS. `what` follows "cannot".
inline void require_success(int code, const char* what) {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    PMPI_Error_string(code, text, &length);
    throw Error(cat("the MPI library cannot ", what, ": ", text));
}

template <class Object, int (*free)(Object*)>
template <class Make, class... Inputs>
Owned<Object, free>::Owned(const char* what, Make make, Inputs... inputs) {
    require_success(make(inputs..., &object_), what);
}

inline int rank_in(MPI_Comm comm) {
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    return rank;
}

inline int size_of(MPI_Comm comm) {
    int size = 0;
    PMPI_Comm_size(comm, &size);
    return size;
}

inline bool is_inter(MPI_Comm comm) {
    int flag = 0;
    PMPI_Comm_test_inter(comm, &flag);
    return flag != 0;
}

}  // namespace qpchain::pmpi

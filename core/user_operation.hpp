// An operation that has no kernel, so that the MPI library must apply it. A user's function expects
// elements laid out as their datatype says, so packed ones that lie otherwise are unpacked for it.
#pragma once

#include "core/mpi_library.hpp"
#include "support/pages.hpp"

namespace qpchain {

class UserOperation {
public:
    explicit UserOperation(MpiLibrary& library) : library_(library) {}

    void bind(qpchain_handle op, qpchain_handle type);
    // Keeps both alive until clear().
    void retain();
    void clear();
    bool is_bound() const { return op_ != 0; }

    // As a Kernel. Calls on different threads may overlap.
    void reduce(std::byte* out, const std::byte* left, const std::byte* right,
                std::size_t count) const;

private:
    void convert(Direction direction, const void* address, std::byte* packed,
                 std::size_t count) const;
    std::byte* lay_out(Pages& memory, const std::byte* packed, std::size_t count) const;

    MpiLibrary& library_;
    qpchain_handle op_ = 0;
    qpchain_handle type_ = 0;
    qpchain_type_layout layout_{};
    bool retained_ = false;
};

}  // namespace qpchain

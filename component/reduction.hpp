// How a call's operation is applied: by a kernel if there is one, otherwise by Open MPI.
#pragma once

#include "component/glue.h"
#include "engine/host/host.hpp"
#include "engine/host/kernels/kernels.hpp"
#include "support/pages.hpp"

namespace qpchain {

// Null unless both are predefined and the kernels know them.
Kernel kernel_for(Operation operation, ompi_datatype_t* type, std::size_t type_bytes);

// A user's function expects elements laid out as their datatype says, so packed ones that lie
// otherwise are unpacked for it.
class UserOperation final : public HostReducer {
public:
    void bind(ompi_op_t* op, ompi_datatype_t* type);
    // Keeps both alive until clear().
    void retain();
    void clear();
    bool is_bound() const { return op_ != nullptr; }

    void reduce(std::byte* out, const std::byte* left, const std::byte* right,
                std::size_t count) override;

private:
    std::byte* lay_out(Pages& memory, const std::byte* packed, std::size_t count) const;

    ompi_op_t* op_ = nullptr;
    ompi_datatype_t* type_ = nullptr;
    qpchain_type_layout layout_{};
    bool retained_ = false;
    Pages left_;
    Pages right_;
};

}  // namespace qpchain

// From a call's MPI arguments to its shape, and to the memory that its chain works on.
#pragma once

#include "chain/engine/plan.hpp"
#include "component/reduction.hpp"
#include "component/user_buffer.hpp"

namespace qpchain {

inline bool is_in_place(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) == qpchain_in_place_address;
}

bool is_neighbourhood(Collective collective);

// All that a plan depends on.
struct Shape {
    Call call;
    CallTraits traits;

    bool operator==(const Shape& other) const {
        return traits.kernel == other.traits.kernel && traits.operation == other.traits.operation &&
               call == other.call;
    }
    // Open MPI drops a call that moves nothing on ranks whose count is 0, but not on those whose
    // type is empty. So no rank may count such a call in a stream.
    bool may_be_dropped(Form form) const;
};

class Binding {
public:
    // Fills in the shape, whose call already has its rank, size, topology and any neighbours.
    void bind(const qpchain_arguments& arguments, Shape& shape);
    // For a call that outlasts its arguments.
    void retain_objects();
    void clear();

    // The chain can use the caller's addresses as they are, whenever it gets these counts and
    // types.
    bool is_plain() const {
        return send_.is_plain() && receive_.is_plain() && !operation_.is_bound();
    }

    Operands before_call() {
        send_.pack();
        if (reads_receive_) receive_.pack();
        return {send_.base(), receive_.base(), operation_.is_bound() ? &operation_ : nullptr};
    }
    void after_call() const {
        if (writes_receive_) receive_.unpack();
    }

private:
    void bind_reduction(const qpchain_arguments& arguments, Shape& shape);
    void bind_rooted(const qpchain_arguments& arguments, Call& call);
    void bind_to_all(const qpchain_arguments& arguments, Call& call);
    void bind_neighbourhood(const qpchain_arguments& arguments, Call& call);

    UserBuffer send_;
    UserBuffer receive_;
    UserOperation operation_;
    bool reads_receive_ = false;
    bool writes_receive_ = false;
};

}  // namespace qpchain

// One call of any collective in any form, with its own buffers and the knowledge of what MPI says
// they must hold afterwards. Every argument that MPI says is ignored is passed as an unusable one.
#pragma once

#include "test/mpi/buffer.hpp"
#include "test/mpi/calls.hpp"
#include "test/mpi/group.hpp"

namespace qpchain::mpi_test {

// The same on every rank.
struct Shape {
    Collective collective = Collective::allreduce;
    Form form = Form::blocking;
    // In one block. The vector collectives send between none and three times as many.
    int words = 1;
    // Taken modulo the size of the communicator.
    int root = 0;
    // Has no effect on a collective that has no such form.
    bool in_place = false;
    Fold fold = Fold::sum;
    // Nonzero selects derived datatypes: this layout in a reduction, and otherwise one that differs
    // between ranks and between sending and receiving. `words` must then suit any layout.
    std::size_t layout = 0;
    // Through the functions that end in _c.
    bool large_counts = false;
};

// Counts through the collectives, and starts again after the last.
Collective nth_collective(std::size_t index);
bool is_reduction(Collective collective);
bool has_in_place_form(Collective collective);

class Trial {
public:
    // Creates the request of a persistent call.
    Trial(const Group& group, const Shape& shape);
    ~Trial();

    // Writes new input, without starting.
    void refill();
    // Writes new input and starts. A blocking call also ends here.
    void start();
    // Waits, and verifies.
    void finish();
    void verify() const;
    // Since the latest refill.
    bool is_untouched() const {
        return send_.is_as_filled(round_) && receive_.is_as_filled(round_);
    }
    void run() {
        start();
        finish();
    }

    MPI_Request& request() { return request_; }
    void free_types_and_operation() { handles_.free(); }

private:
    void lay_out();
    void issue();

    const Group& group_;
    Shape shape_;
    Handles handles_;
    MPI_Op operation_ = MPI_OP_NULL;
    Buffer send_;
    Buffer receive_;
    // Where the blocks of a reduce_scatter are described.
    const Buffer* input_ = &send_;
    MPI_Request request_ = MPI_REQUEST_NULL;
    int round_ = 0;
};

}  // namespace qpchain::mpi_test

// Queue pairs over the MPI library's point-to-point layer: the transport that always exists.
#pragma once

#include <memory>

#include "transport/pml/oob_queue.hpp"

namespace qpchain {

std::unique_ptr<Transport> open_pml_transport(OobQueue& oob);

}  // namespace qpchain

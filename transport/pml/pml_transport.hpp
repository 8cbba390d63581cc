// Queue pairs over the host's point-to-point layer: the transport that always exists.
#pragma once

#include <memory>

#include "transport/pml/mailbox.hpp"

namespace qpchain {

std::unique_ptr<Transport> open_pml_transport(Mailbox& mailbox);

}  // namespace qpchain

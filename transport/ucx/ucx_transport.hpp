// Queue pairs over UCP, for any network that UCX reaches.
#pragma once

#include <memory>
#include <string>

#include "support/parameter.hpp"
#include "transport/transport.hpp"

namespace qpchain {

struct UcxOptions {
    std::string devices;  // as in UCX_NET_DEVICES; empty leaves the choice to UCX
};

void declare_parameters(UcxOptions& options, Parameters& parameters);

// Throws an Error that says why if UCX is not built in or has no usable device.
std::unique_ptr<Transport> open_ucx_transport(const UcxOptions& options);

}  // namespace qpchain

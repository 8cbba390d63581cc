// The part of the transport that is built with or without UCX.
#include "qpchain_config.h"
#include "transport/ucx/ucx_transport.hpp"

namespace qpchain {

void declare_parameters(UcxOptions& options, Parameters& parameters) {
    parameters.push_back(text_parameter(
        "ucx_devices", options.devices,
        "Network devices for the ucx transport, as in UCX_NET_DEVICES (mlx5_0:1,eth0); empty "
        "leaves the choice to UCX"));
    parameters.push_back(choice_parameter(
        "ucx_writes", options.writes, {"auto", "message"},
        "How the ucx transport moves large buffers; auto uses RDMA where there is any"));
}

#ifndef QPCHAIN_HAVE_UCX
std::unique_ptr<Transport> open_ucx_transport(const UcxOptions& /*options*/,
                                              MemoryWatcher* /*watcher*/) {
    throw Error("qpchain was built without UCX");
}
#endif

}  // namespace qpchain

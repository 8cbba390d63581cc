#include "support/error.hpp"
#include "transport/ucx/ucx_transport.hpp"

namespace qpchain {

std::unique_ptr<Transport> open_ucx_transport(const UcxOptions& /*options*/,
                                              MemoryWatcher* /*watcher*/) {
    throw Error("qpchain was built without UCX");
}

}  // namespace qpchain

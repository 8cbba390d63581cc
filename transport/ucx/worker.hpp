// A UCP context and its one worker. They are qpchain's own, so Open MPI's UCX PML is not disturbed.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "transport/ucx/library.hpp"
#include "transport/ucx/ucx_transport.hpp"

namespace qpchain::ucx {

template <class Object, auto destroy>
struct Destroyer {
    void operator()(Object* object) const { (library.*destroy)(object); }
};

template <class Object, auto destroy>
using Owned = std::unique_ptr<Object, Destroyer<Object, destroy>>;

// "ucp_ep_create: Destination is unreachable"
std::string describe_failure(const char* call, ucs_status_t status);

// While it lives, UCX learns of unmapped pages from a watcher instead of patching munmap itself.
class ReleaseForwarder {
public:
    explicit ReleaseForwarder(MemoryWatcher* watcher);
    ReleaseForwarder(const ReleaseForwarder&) = delete;
    ReleaseForwarder& operator=(const ReleaseForwarder&) = delete;
    ~ReleaseForwarder();

private:
    MemoryWatcher* watcher_ = nullptr;
};

// Needs load_library first.
class Worker {
public:
    Worker(const UcxOptions& options, MemoryWatcher* watcher);

    ucp_context_h context() const { return context_.get(); }
    ucp_worker_h handle() const { return worker_.get(); }
    // Such as "tcp/eth0" and "rc_mlx5/mlx5_0:1".
    const std::vector<std::string>& resources() const { return resources_; }
    // Whether a device writes remote memory itself. Elsewhere UCP imitates a put with messages.
    bool has_rdma() const;
    std::size_t tcp_devices() const;
    Blob address() const;
    int wake_descriptor() const { return wake_descriptor_; }

    bool progress() const { return library.ucp_worker_progress(handle()) != 0; }
    // Makes progress until `done`, or gives up after about `milliseconds`.
    void progress_until(const std::function<bool()>& done, unsigned milliseconds) const;

private:
    void open_context(const UcxOptions& options);
    void open_worker();

    ReleaseForwarder releases_;
    Owned<ucp_context, &Library::ucp_cleanup> context_;
    Owned<ucp_worker, &Library::ucp_worker_destroy> worker_;
    std::vector<std::string> resources_;
    int wake_descriptor_ = -1;
};

}  // namespace qpchain::ucx

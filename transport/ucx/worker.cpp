#include "transport/ucx/worker.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "support/error.hpp"
#include "support/text.hpp"

namespace qpchain::ucx {
namespace {

void check(const char* call, ucs_status_t status) {
    if (status != UCS_OK) throw Error(describe_failure(call, status));
}

// UCP 1.13 tells which transports it opened only in print, as lines like
// "# resource 0 : md 0 dev 0 flags -- tcp/lo".
std::vector<std::string> list_resources(ucp_context_h context) {
    char* text = nullptr;
    std::size_t bytes = 0;
    FILE* stream = open_memstream(&text, &bytes);
    if (!stream) throw system_failure("open_memstream");
    library.ucp_context_print_info(context, stream);
    std::fclose(stream);
    const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
    std::vector<std::string> resources;
    for (const std::string_view line : split({text, bytes}, '\n')) {
        const std::string_view name = line.substr(line.rfind(' ') + 1);
        if (line.find(" resource ") != std::string_view::npos && !name.ends_with("/memory") &&
            !name.starts_with("self/")) {
            resources.emplace_back(name);
        }
    }
    return resources;
}

// A pair comes here from verbs when the node's budget of queue pairs is spent, and UCX would make
// more on the same card. The MPI library has connected to the peer already, for the handshake.
void refuse_queue_pairs(const std::vector<std::string>& resources) {
    for (const std::string& name : resources) {
        if (name.starts_with("rc_") || name.starts_with("dc_") || name.starts_with("ud_")) {
            throw Error(cat("UCX would make queue pairs of its own on ", name,
                            "; to override, list ucx in ", parameter_prefix, "transports"));
        }
    }
}

}  // namespace

std::string describe_failure(const char* call, ucs_status_t status) {
    return cat(call, ": ", library.ucs_status_string(status));
}

ReleaseForwarder::ReleaseForwarder(MemoryWatcher* watcher) {
    const auto forward = [](void* /*context*/, const void* address, std::size_t bytes) {
        library.ucm_vm_munmap(const_cast<void*>(address), bytes);
    };
    if (!watcher || !watcher->watch(forward, this)) return;
    watcher_ = watcher;
    library.ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
}

ReleaseForwarder::~ReleaseForwarder() {
    if (!watcher_) return;
    library.ucm_unset_external_event(UCM_EVENT_VM_UNMAPPED);
    watcher_->unwatch(this);
}

Worker::Worker(const UcxOptions& options, MemoryWatcher* watcher) : releases_(watcher) {
    try {
        open_context(options);
    } catch (const Error& error) {
        if (options.devices.empty()) throw;
        throw UnsupportedRequest(
            cat(parameter_prefix, "ucx_devices=", options.devices, ": ", error.what()));
    }
    if (options.by_default && options.devices.empty()) refuse_queue_pairs(resources_);
    open_worker();
}

void Worker::open_context(const UcxOptions& options) {
    ucp_config_t* read = nullptr;
    check("ucp_config_read", library.ucp_config_read(nullptr, nullptr, &read));
    const Owned<ucp_config_t, &Library::ucp_config_release> config(read);
    if (!options.devices.empty()) {
        check("ucp_config_modify",
              library.ucp_config_modify(read, "NET_DEVICES", options.devices.c_str()));
    }
    // Within a node qpchain has its own transport, so UCX need not make shared segments.
    if (!std::getenv("UCX_TLS"))
        check("ucp_config_modify", library.ucp_config_modify(read, "TLS", "^sm"));

    ucp_params_t params{};
    params.field_mask =
        UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
    params.name = "qpchain";
    // In a large job UCX then prefers transports that need no queue pair for each peer.
    params.estimated_num_eps = options.job_size;
    ucp_context_h made = nullptr;
    check("ucp_init", library.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, read, &made));
    context_.reset(made);
    resources_ = list_resources(made);
    if (resources_.empty()) throw Error("UCX has no usable network device");
}

void Worker::open_worker() {
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h made = nullptr;
    check("ucp_worker_create", library.ucp_worker_create(context(), &params, &made));
    worker_.reset(made);
    check("ucp_worker_get_efd", library.ucp_worker_get_efd(made, &wake_descriptor_));
}

bool Worker::has_rdma() const {
    return std::any_of(resources_.begin(), resources_.end(), [](const std::string& name) {
        return name.starts_with("rc_") || name.starts_with("dc_") || name.starts_with("ugni_rdma");
    });
}

std::size_t Worker::tcp_devices() const {
    return std::count_if(resources_.begin(), resources_.end(),
                         [](const std::string& name) { return name.starts_with("tcp/"); });
}

Blob Worker::address() const {
    ucp_worker_attr_t attributes{};
    attributes.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS;
    attributes.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY;
    check("ucp_worker_query", library.ucp_worker_query(handle(), &attributes));
    const auto release = [this](ucp_address_t* it) {
        library.ucp_worker_release_address(handle(), it);
    };
    const std::unique_ptr<ucp_address_t, decltype(release)> owner(attributes.address, release);
    const auto* first = reinterpret_cast<const std::byte*>(attributes.address);
    return {first, first + attributes.address_length};
}

void Worker::progress_until(const std::function<bool()>& done, unsigned milliseconds) const {
    constexpr unsigned nap_us = 100;
    for (unsigned naps = milliseconds * 1000 / nap_us; !done() && naps > 0; --naps) {
        if (!progress()) usleep(nap_us);
    }
}

}  // namespace qpchain::ucx

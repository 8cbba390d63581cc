// UCX's functions, found at run time.
//
// qpchain does not link UCX, because loading it installs signal handlers and patches the C library.
// A process that has no use for the ucx transport never loads it.
#pragma once

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>

// clang-format off
#define QPCHAIN_UCX_FUNCTIONS(X) \
    X(ucm_set_external_event) X(ucm_unset_external_event) X(ucm_vm_munmap) \
    X(ucs_status_string) X(ucp_get_version) X(ucp_get_version_string) \
    X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release) \
    X(ucp_init_version) X(ucp_context_print_info) X(ucp_cleanup) \
    X(ucp_worker_create) X(ucp_worker_query) X(ucp_worker_release_address) X(ucp_worker_destroy) \
    X(ucp_worker_set_am_recv_handler) X(ucp_worker_progress) X(ucp_worker_get_efd) \
    X(ucp_worker_arm) \
    X(ucp_ep_create) X(ucp_ep_flush_nbx) X(ucp_ep_close_nbx) \
    X(ucp_am_send_nbx) X(ucp_put_nbx) X(ucp_request_free) \
    X(ucp_mem_map) X(ucp_mem_unmap) \
    X(ucp_rkey_pack) X(ucp_rkey_buffer_release) X(ucp_ep_rkey_unpack) X(ucp_rkey_destroy)
// clang-format on

namespace qpchain::ucx {

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared.
#define QPCHAIN_DECLARE(name) decltype(&::name) name;
    QPCHAIN_UCX_FUNCTIONS(QPCHAIN_DECLARE)
#undef QPCHAIN_DECLARE
};

// Valid once load_library has returned. It has no destructor, and UCX is never unloaded, so exit
// handlers may use it.
inline constinit Library library{};

// Loads UCX with its signal handlers and its memory hooks turned off. If the process has UCX
// already, that stays as it is. Throws an Error if UCX is missing or too old.
void load_library();

}  // namespace qpchain::ucx

/* What Open MPI's runtime does for qpchain: who runs where, and memory release hooks. */
#include "component/ompi/internals.h"

#include "opal/mca/memory/base/base.h"
#include "opal/memoryhooks/memory.h"
#include "opal/runtime/opal_progress.h"

struct qpchain_process qpchain_this_process(bool concurrent_callers) {
    return (struct qpchain_process){.rank = OMPI_PROC_MY_NAME->vpid,
                                    .job_size = ompi_process_info.num_procs,
                                    .local_size = (uint32_t)ompi_process_info.num_local_peers + 1,
                                    .local_rank = ompi_process_info.my_local_rank,
                                    .concurrent_callers = concurrent_callers,
                                    .oversubscribed = qpchain_series_oversubscribed(),
                                    .node_directory = ompi_process_info.job_session_dir};
}

void qpchain_ompi_progress(void) {
    opal_progress();
}

void qpchain_ompi_abort(void) {
    ompi_rte_abort(1, NULL);
}

bool qpchain_within_job(ompi_communicator_t* comm) {
    for (int rank = 0; rank < ompi_comm_size(comm); rank++) {
        if (ompi_group_get_proc_name(comm->c_local_group, rank).jobid != OMPI_PROC_MY_NAME->jobid)
            return false;
    }
    return true;
}

bool qpchain_ompi_errors_are_fatal(ompi_communicator_t* comm) {
    return comm->error_handler == MPI_ERRORS_ARE_FATAL;
}

uint32_t qpchain_ompi_process_of(ompi_communicator_t* comm, int rank) {
    return ompi_group_get_proc_name(comm->c_local_group, rank).vpid;
}

bool qpchain_ompi_memory_is_watched(void) {
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    return (opal_mem_hooks_support_level() & needed) == needed;
}

bool qpchain_ompi_watch_memory(qpchain_release_hook hook) {
    /* Never closed: that would take the patches away from Open MPI's own caches too. */
    (void)mca_base_framework_open(&opal_memory_base_framework, 0);
    return qpchain_ompi_memory_is_watched() &&
           opal_mem_hooks_register_release(hook, NULL) == OPAL_SUCCESS;
}

void qpchain_ompi_unwatch_memory(qpchain_release_hook hook) {
    opal_mem_hooks_unregister_release(hook);
}

void qpchain_ompi_announce_release(void* address, size_t length) {
    opal_mem_hooks_release_hook(address, length, true);
}

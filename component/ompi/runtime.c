/* What Open MPI's runtime does for qpchain: who runs where, letters, and memory release hooks. */
#include "component/ompi/internals.h"

#include "ompi/mca/pml/pml.h"
#include "ompi/mca/rte/rte.h"
#include "ompi/runtime/params.h"
#include "opal/mca/memory/base/base.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/memoryhooks/memory.h"
#include "opal/runtime/opal_progress.h"

extern bool ompi_mpi_yield_when_idle;

/* All letters travel on MPI_COMM_WORLD, which outlives the communicators that cause them. */
static int letter_tag;

struct qpchain_process qpchain_this_process(bool concurrent_callers) {
    return (struct qpchain_process){.rank = OMPI_PROC_MY_NAME->vpid,
                                    .job_size = ompi_process_info.num_procs,
                                    .local_size = (uint32_t)ompi_process_info.num_local_peers + 1,
                                    .concurrent_callers = concurrent_callers,
                                    .oversubscribed = ompi_mpi_yield_when_idle,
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

uint32_t qpchain_ompi_process_of(ompi_communicator_t* comm, int rank) {
    return ompi_group_get_proc_name(comm->c_local_group, rank).vpid;
}

/* Only what the launcher gave every process at the start: asking for more could block. */
static bool look_up(uint32_t process, const char* key, void* value, opal_data_type_t type) {
    opal_process_name_t name = {.jobid = OMPI_PROC_MY_NAME->jobid, .vpid = process};
    int result = OPAL_ERROR;
    OPAL_MODEX_RECV_VALUE_OPTIONAL(result, key, &name, value, type);
    return result == OPAL_SUCCESS;
}

static char* look_up_text(uint32_t process, const char* key) {
    char* text = NULL;
    return look_up(process, key, (void*)&text, OPAL_STRING) ? text : NULL;
}

char* qpchain_ompi_host_of(uint32_t process) {
    return look_up_text(process, OPAL_PMIX_HOSTNAME);
}

char* qpchain_ompi_locality_of(uint32_t process) {
    return look_up_text(process, OPAL_PMIX_LOCALITY_STRING);
}

void qpchain_open_post(ompi_communicator_t* world) {
    letter_tag = ompi_coll_base_nbc_reserve_tags(world, 1);
}

ompi_request_t* qpchain_ompi_post_send(uint32_t process, const void* bytes, size_t length) {
    ompi_request_t* request = NULL;
    const int result =
        MCA_PML_CALL(isend(bytes, length, MPI_BYTE, (int)process, letter_tag,
                           MCA_PML_BASE_SEND_STANDARD, &ompi_mpi_comm_world.comm, &request));
    return result == OMPI_SUCCESS ? request : NULL;
}

ompi_request_t* qpchain_ompi_post_receive(void* bytes, size_t capacity) {
    ompi_request_t* request = NULL;
    const int result = MCA_PML_CALL(irecv(bytes, capacity, MPI_BYTE, MPI_ANY_SOURCE, letter_tag,
                                          &ompi_mpi_comm_world.comm, &request));
    return result == OMPI_SUCCESS ? request : NULL;
}

bool qpchain_ompi_test(ompi_request_t* request, struct qpchain_letter_status* status) {
    if (!REQUEST_COMPLETE(request)) return false;
    /* Another thread's progress may have filled the buffer and the status. */
    opal_atomic_rmb();
    *status =
        (struct qpchain_letter_status){.process = (uint32_t)request->req_status.MPI_SOURCE,
                                       .length = request->req_status._ucount,
                                       .failed = request->req_status.MPI_ERROR != MPI_SUCCESS};
    ompi_request_free(&request);
    return true;
}

void qpchain_ompi_withdraw(ompi_request_t* request) {
    if (!REQUEST_COMPLETE(request)) ompi_request_cancel(request);
    ompi_request_free(&request);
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

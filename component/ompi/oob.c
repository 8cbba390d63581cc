/* OOB messages between the processes of the job, on a communicator of qpchain's own.
 *
 * MPI_COMM_WORLD would not do: sessions need not have one, and an application may promise that no
 * wildcard receive is posted on it. Making a communicator in the usual way needs the whole job, so
 * each process makes this one by itself, under an index that all know beforehand. The PML keeps
 * OOB messages that arrive before that. Open MPI frees it at the end, as it does the application's.
 */
#include "component/ompi/internals.h"

#include <pthread.h>

#include "ompi/mca/pml/pml.h"
#include "opal/runtime/opal_progress.h"

enum {
    /* Still free when a process selects collectives for its first communicator, and within the
     * range of every PML. */
    oob_index = 63,
    /* Negative, as those of collectives are, so that monitoring counts OOB messages as internal. */
    oob_tag = MCA_COLL_BASE_TAG_NONBLOCKING_BASE,
};

static ompi_communicator_t* oob_comm = NULL;

static void close_oob_after_sessions(void* unused) {
    (void)unused;
    qpchain_close_oob();
}

static bool open_oob(void) {
    oob_comm = qpchain_series_job_communicator(oob_index);
    if (oob_comm == NULL ||
        !opal_pointer_array_test_and_set_item(&ompi_mpi_communicators, oob_index, oob_comm) ||
        MCA_PML_CALL(add_comm(oob_comm)) != OMPI_SUCCESS) {
        return false;
    }
    OMPI_COMM_SET_PML_ADDED(oob_comm);
    qpchain_series_at_last_session(close_oob_after_sessions);
    return qpchain_idup_open() && opal_progress_register(qpchain_progress) == OPAL_SUCCESS;
}

bool qpchain_open_oob(void) {
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&opening);
    const bool is_open = oob_comm != NULL || open_oob();
    pthread_mutex_unlock(&opening);
    return is_open;
}

void qpchain_close_oob(void) {
    if (oob_comm == NULL) return;
    qpchain_job_write_profile();
    if (!QPCHAIN_FINALIZE_WAITS) qpchain_job_disconnect();
    opal_progress_unregister(qpchain_progress);
    qpchain_job_shut_down();
    qpchain_idup_close();
    oob_comm = NULL;
}

ompi_request_t* qpchain_ompi_post_send(uint32_t process, const void* bytes, size_t length) {
    ompi_request_t* request = NULL;
    const int result = MCA_PML_CALL(isend(bytes, length, MPI_BYTE, (int)process, oob_tag,
                                          MCA_PML_BASE_SEND_STANDARD, oob_comm, &request));
    return result == OMPI_SUCCESS ? request : NULL;
}

ompi_request_t* qpchain_ompi_post_receive(void* bytes, size_t capacity) {
    ompi_request_t* request = NULL;
    const int result =
        MCA_PML_CALL(irecv(bytes, capacity, MPI_BYTE, MPI_ANY_SOURCE, oob_tag, oob_comm, &request));
    return result == OMPI_SUCCESS ? request : NULL;
}

ompi_request_t* qpchain_ompi_post_tagged(bool sends, uint32_t process, uint32_t tag, void* bytes,
                                         size_t length) {
    ompi_request_t* request = NULL;
    const int peer = (int)process;
    const int own_tag = oob_tag - 1 - (int)tag;
    const int result =
        sends ? MCA_PML_CALL(isend(bytes, length, MPI_BYTE, peer, own_tag,
                                   MCA_PML_BASE_SEND_SYNCHRONOUS, oob_comm, &request))
              : MCA_PML_CALL(irecv(bytes, length, MPI_BYTE, peer, own_tag, oob_comm, &request));
    return result == OMPI_SUCCESS ? request : NULL;
}

void qpchain_ompi_cancel(ompi_request_t* request) {
    if (!REQUEST_COMPLETE(request)) ompi_request_cancel(request);
}

bool qpchain_ompi_test(ompi_request_t* request, struct qpchain_oob_status* status) {
    if (!REQUEST_COMPLETE(request)) return false;
    /* Another thread's progress may have filled the buffer and the status. */
    opal_atomic_rmb();
    *status = (struct qpchain_oob_status){.process = (uint32_t)request->req_status.MPI_SOURCE,
                                          .length = request->req_status._ucount,
                                          .failed = request->req_status.MPI_ERROR != MPI_SUCCESS};
    ompi_request_free(&request);
    return true;
}

void qpchain_ompi_withdraw(ompi_request_t* request) {
    qpchain_ompi_cancel(request);
    ompi_request_free(&request);
}

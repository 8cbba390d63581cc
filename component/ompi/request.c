/* Nonblocking and persistent collectives as ordinary MPI requests. */
#include "component/ompi/internals.h"

#include "ompi/info/info.h"
#include "opal/class/opal_free_list.h"

struct qpchain_request {
    /* The MPI bindings cast every collective request to this, and write into it. */
    ompi_coll_base_nbc_request_t super;
    struct qpchain_pending_call* call;
    ompi_communicator_t* comm;
};
typedef struct qpchain_request qpchain_request;

static opal_free_list_t requests;

static void give_back(qpchain_request* request) {
    ompi_request_t* base = &request->super.super;
    ompi_communicator_t* comm = request->comm;
    if (base->req_persistent) qpchain_release_persistent(request->call);
    /* Open MPI frees a failed request and then calls its communicator's error handler, so that
     * communicator is left for finalize to free. */
    const bool needed = base->req_status.MPI_ERROR != MPI_SUCCESS &&
                        ((opal_object_t*)comm)->obj_reference_count == 1;
    qpchain_series_free_arrays(&request->super);
    OMPI_REQUEST_FINI(base);
    opal_free_list_return(&requests, &base->super);
    if (!needed) OBJ_RELEASE(comm);
}

static int free_request(ompi_request_t** handle) {
    if (!REQUEST_COMPLETE(*handle)) return MPI_ERR_REQUEST;
    give_back((qpchain_request*)*handle);
    *handle = MPI_REQUEST_NULL;
    return MPI_SUCCESS;
}

static int cancel_request(ompi_request_t* request, int complete) {
    (void)request;
    (void)complete;
    return MPI_ERR_REQUEST;
}

static void activate(ompi_request_t* request) {
    request->req_type = OMPI_REQUEST_COLL;
    request->req_status = ompi_status_empty;
    request->req_complete = REQUEST_PENDING;
    request->req_state = OMPI_REQUEST_ACTIVE;
}

static int start_requests(size_t count, ompi_request_t** handles) {
    for (size_t i = 0; i < count; i++) {
        if (!REQUEST_COMPLETE(handles[i])) return MPI_ERR_REQUEST;
        activate(handles[i]);
        const int error = qpchain_start_persistent(((qpchain_request*)handles[i])->call);
        /* MPI_Start does not call the error handler; the wait that follows does. */
        if (error != MPI_SUCCESS) qpchain_ompi_complete(handles[i], error);
    }
    return MPI_SUCCESS;
}

static void construct_request(qpchain_request* request) {
    request->call = NULL;
    request->super.super.req_start = start_requests;
    request->super.super.req_free = free_request;
    request->super.super.req_cancel = cancel_request;
}

static void destruct_request(qpchain_request* request) {
    if (request->call != NULL) qpchain_pending_call_destroy(request->call);
}

static OBJ_CLASS_INSTANCE(qpchain_request, ompi_coll_base_nbc_request_t, construct_request,
                          destruct_request);

int qpchain_requests_open(void) {
    OBJ_CONSTRUCT(&requests, opal_free_list_t);
    return opal_free_list_init(&requests, sizeof(qpchain_request), opal_cache_line_size,
                               OBJ_CLASS(qpchain_request), 0, 0, 0, -1, 16, NULL, 0, NULL, NULL,
                               NULL);
}

void qpchain_requests_close(void) {
    OBJ_DESTRUCT(&requests);
}

static qpchain_request* take_request(ompi_communicator_t* comm, bool persistent) {
    qpchain_request* request = (qpchain_request*)opal_free_list_get(&requests);
    if (request == NULL) return NULL;
    ompi_request_t* base = &request->super.super;
    if (request->call == NULL) request->call = qpchain_pending_call_create(base);
    if (request->call == NULL) {
        opal_free_list_return(&requests, &base->super);
        return NULL;
    }
    OMPI_REQUEST_INIT(base, persistent);
    memset(&request->super.data, 0, sizeof request->super.data);
    base->req_type = OMPI_REQUEST_COLL;
    base->req_status = ompi_status_empty;
    /* Until it completes, the request shows an empty communicator. The alltoallw bindings would
     * otherwise count its types by the neighbours of any communicator with a topology, and read
     * past the caller's arrays. The pending call keeps the types alive itself. */
    base->req_mpi_object.comm = &ompi_mpi_comm_null.comm;
    request->comm = comm;
    OBJ_RETAIN(comm);
    return request;
}

static int hand_over(qpchain_request* request, int error, ompi_request_t** handle) {
    if (error == MPI_SUCCESS) {
        *handle = &request->super.super;
    } else {
        give_back(request);
    }
    return error;
}

int qpchain_request_start(qpchain_module* module, ompi_communicator_t* comm,
                          const struct qpchain_arguments* arguments, ompi_request_t** handle) {
    qpchain_request* request = take_request(comm, false);
    if (request == NULL) return MPI_ERR_NO_MEM;
    request->super.super.req_state = OMPI_REQUEST_ACTIVE;
    const uint64_t label = qpchain_idup_label(module, comm, arguments);
    return hand_over(request, qpchain_start(request->call, module->communicator, arguments, label),
                     handle);
}

int qpchain_request_prepare(qpchain_module* module, ompi_communicator_t* comm,
                            const struct qpchain_arguments* arguments, struct ompi_info_t* info,
                            ompi_request_t** handle) {
    qpchain_request* request = take_request(comm, true);
    if (request == NULL) return MPI_ERR_NO_MEM;
    const bool reproducible =
        info != NULL && qpchain_info_says(&info->super, "qpchain_reproducible", false);
    return hand_over(
        request,
        qpchain_prepare_persistent(request->call, module->communicator, arguments, reproducible),
        handle);
}

void qpchain_ompi_complete(ompi_request_t* request, int error) {
    if (error != MPI_SUCCESS) {
        /* Only for this type does Open MPI call the handler of the request's own communicator. */
        request->req_type = OMPI_REQUEST_PML;
        request->req_mpi_object.comm = ((qpchain_request*)request)->comm;
    }
    request->req_status.MPI_ERROR = error;
    /* Release: a thread that sees the request complete must see its data and status. Open MPI 4.1
     * has no fence here. */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    ompi_request_complete(request, true);
}

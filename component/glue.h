/* The boundary between the C files in ompi/, which alone include Open MPI's internal headers, and
 * the C++ around the core. `qpchain_ompi_*` is C; the other functions are C++, throw nothing, and
 * return MPI error codes. */
#pragma once

#include "core/arguments.h"

#ifdef __cplusplus
extern "C" {
#endif

struct ompi_communicator_t;
struct ompi_datatype_t;
struct ompi_op_t;
struct ompi_request_t;

struct qpchain_communicator;
struct qpchain_convertor;
struct qpchain_pending_call;

/* ---- Calls ---- */

/* In place of an error code: the call is for the component below, and nothing has been done. */
enum { qpchain_passed_down = -1000 };

int qpchain_run(struct qpchain_communicator* communicator,
                const struct qpchain_arguments* arguments);

/* A pending call lives as long as its request, and serves one call after another. */
struct qpchain_pending_call* qpchain_pending_call_create(struct ompi_request_t* request);
void qpchain_pending_call_destroy(struct qpchain_pending_call* call);
int qpchain_start(struct qpchain_pending_call* call, struct qpchain_communicator* communicator,
                  const struct qpchain_arguments* arguments, uint64_t label);
int qpchain_prepare_persistent(struct qpchain_pending_call* call,
                               struct qpchain_communicator* communicator,
                               const struct qpchain_arguments* arguments, bool reproducible);
int qpchain_start_persistent(struct qpchain_pending_call* call);
void qpchain_release_persistent(struct qpchain_pending_call* call);
void qpchain_ompi_complete(struct ompi_request_t* request, int error);

/* ---- The job ---- */

/* Registers a parameter with Open MPI, which copies the texts. `*value` holds the default, and then
 * Open MPI's value until the component is unloaded. Negative if it fails. */
int qpchain_ompi_register(const char* name, const char* help, char** value);

enum qpchain_counter {
    qpchain_calls,
    qpchain_bytes,
    qpchain_credit_stalls,
    qpchain_cache_hits,
};

/* False if Open MPI refuses one. */
bool qpchain_register_parameters(void);
int qpchain_priority(void);
/* Makes a file that may become the node's board, and returns its address as text for the node's
 * other processes. Null if there is none. */
const char* qpchain_make_board_file(void);
void qpchain_close_board_file(void);
int qpchain_job_begin(const struct qpchain_process* process);
/* Stops the job if those two have met a malformed parameter. */
void qpchain_stop_if_misconfigured(void);
/* Collective on the job. */
void qpchain_job_write_profile(void);
/* After a blocking call that was passed down has returned `result`, which this returns. */
int qpchain_end_passed_call(int result);
/* Returns when every process that this one has had OOB messages with has called it too. */
void qpchain_job_disconnect(void);
/* While the PML is still open. */
void qpchain_job_shut_down(void);
void qpchain_job_end(void);
int qpchain_progress(void);
unsigned long long qpchain_read_counter(enum qpchain_counter counter);
bool qpchain_reports(void);
/* Whether any rule names the algorithm `library`. */
bool qpchain_passes_calls_down(void);
void qpchain_count_fallback(enum qpchain_collective collective, enum qpchain_form form,
                            const char* reason);

void qpchain_ompi_progress(void);
void qpchain_ompi_abort(void);
/* These return a string to free, or null if the launcher does not say. */
char* qpchain_ompi_host_of(uint32_t process);
char* qpchain_ompi_locality_of(uint32_t process);
char* qpchain_ompi_board_of(uint32_t process);
/* 0 if the process has not loaded qpchain, or has turned it off. */
uint32_t qpchain_ompi_pid_of(uint32_t process);

/* OOB messages between any two processes of the job. Posting returns null if it fails. */
struct ompi_request_t* qpchain_ompi_post_send(uint32_t process, const void* bytes, size_t length);
struct ompi_request_t* qpchain_ompi_post_receive(void* bytes, size_t capacity);
/* Data between two buffers. The send is synchronous, and tags count from 0. */
struct ompi_request_t* qpchain_ompi_post_tagged(bool sends, uint32_t process, uint32_t tag,
                                                void* bytes, size_t length);
/* The request still has to be tested. */
void qpchain_ompi_cancel(struct ompi_request_t* request);
struct qpchain_oob_status {
    uint32_t process;
    size_t length;
    bool failed;
};
/* Frees the request if it has finished. */
bool qpchain_ompi_test(struct ompi_request_t* request, struct qpchain_oob_status* status);
/* Frees the request. Its buffer must still outlive the PML. */
void qpchain_ompi_withdraw(struct ompi_request_t* request);

typedef void (*qpchain_release_hook)(void* address, size_t length, void* unused, bool from_alloc);
bool qpchain_ompi_watch_memory(qpchain_release_hook hook);
void qpchain_ompi_unwatch_memory(qpchain_release_hook hook);
bool qpchain_ompi_memory_is_watched(void);
/* Calls every hook, as Open MPI does when it sees a release itself. */
void qpchain_ompi_announce_release(void* address, size_t length);

/* ---- Communicators ---- */

struct qpchain_membership {
    struct ompi_communicator_t* handle;
    const char* name;
    const void* group;
    uint64_t context;
    int rank;
    int size;
};

/* Whether a communicator of qpchain's has this very group object. */
bool qpchain_knows_group(const void* group);
/* Null if memory has run out. */
struct qpchain_communicator* qpchain_communicator_create(
    const struct qpchain_membership* membership);
void qpchain_communicator_destroy(struct qpchain_communicator* communicator);
void qpchain_set_reproducible(struct qpchain_communicator* communicator, bool reproducible);

bool qpchain_ompi_errors_are_fatal(struct ompi_communicator_t* communicator);
uint32_t qpchain_ompi_process_of(struct ompi_communicator_t* communicator, int rank);

struct qpchain_neighbourhood {
    int sources;
    int destinations;
    bool cartesian;
};
struct qpchain_neighbourhood qpchain_ompi_neighbourhood(struct ompi_communicator_t* communicator);
/* Negative for MPI_PROC_NULL. */
int qpchain_ompi_neighbour(struct ompi_communicator_t* communicator, bool source, int index);

/* ---- Datatypes and operations ---- */

enum qpchain_number_kind {
    qpchain_not_a_number,
    qpchain_signed,
    qpchain_unsigned,
    qpchain_real,
    qpchain_complex,
    qpchain_quad_real,
    qpchain_quad_complex,
    qpchain_real_and_int,
    qpchain_signed_and_int,
    qpchain_real_and_real,
};

/* In the order of qpchain::Operation. */
enum qpchain_operation {
    qpchain_no_operation,
    qpchain_max,
    qpchain_min,
    qpchain_sum,
    qpchain_prod,
    qpchain_land,
    qpchain_band,
    qpchain_lor,
    qpchain_bor,
    qpchain_lxor,
    qpchain_bxor,
    qpchain_maxloc,
    qpchain_minloc,
    qpchain_user,
};

struct qpchain_type_layout qpchain_ompi_layout_of(struct ompi_datatype_t* type);
enum qpchain_number_kind qpchain_ompi_number_kind_of(struct ompi_datatype_t* type);
enum qpchain_operation qpchain_ompi_operation_of(struct ompi_op_t* op);
bool qpchain_ompi_commutes(struct ompi_op_t* op);
/* inout = in op inout */
void qpchain_ompi_reduce(struct ompi_op_t* op, const void* in, void* inout, size_t count,
                         struct ompi_datatype_t* type);
/* As qpchain::Convertor; it also reaches device memory. Null if memory has run out. */
struct qpchain_convertor* qpchain_ompi_convertor_create(bool packs, const void* address,
                                                        size_t count, struct ompi_datatype_t* type);
void qpchain_ompi_convertor_destroy(struct qpchain_convertor* convertor);
bool qpchain_ompi_convert(struct qpchain_convertor* convertor, size_t offset, void* packed,
                          size_t bytes);
/* Whether this Open MPI accepts device buffers at all, and whether an address is in one. */
bool qpchain_ompi_has_devices(void);
bool qpchain_ompi_on_device(const void* address);
/* A datatype or an operation. */
void qpchain_ompi_retain(void* object);
void qpchain_ompi_release(void* object);

#ifdef __cplusplus
}
#endif

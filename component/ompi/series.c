/* The same few services, once for Open MPI 4.1 and once for 5.0 and 6.0. */
#include "component/ompi/internals.h"

#include <unistd.h>

#include "ompi/runtime/params.h"

#define PID_KEY "qpchain.pid"
#define LOCALITY_KEY "qpchain.locality"
#define BOARD_KEY "qpchain.board"

#if OMPI_MAJOR_VERSION == 4

#include "opal/mca/pmix/pmix.h"
#if OPAL_CUDA_SUPPORT
#include "opal/datatype/opal_datatype_cuda.h"
#include "opal/runtime/opal_params.h"

#pragma weak opal_cuda_check_bufs
#endif

extern bool ompi_mpi_yield_when_idle;

bool qpchain_series_tolerates_faults(void) {
    return false;
}

bool qpchain_series_oversubscribed(void) {
    return ompi_mpi_yield_when_idle;
}

uint64_t qpchain_series_context_of(const ompi_communicator_t* comm) {
    return comm->c_contextid;
}

ompi_communicator_t* qpchain_series_job_communicator(uint32_t index) {
    ompi_communicator_t* world = &ompi_mpi_comm_world.comm;
    ompi_communicator_t* comm = NULL;
    if (ompi_comm_set(&comm, world, 0, NULL, 0, NULL, NULL, MPI_ERRORS_RETURN, false,
                      world->c_local_group, NULL) != OMPI_SUCCESS) {
        return NULL;
    }
    comm->c_contextid = index;
    return comm;
}

void qpchain_series_at_last_session(void (*hook)(void*)) {
    (void)hook;
}

/* Only what the launcher gave every process at the start: asking for more could block. */
/* NOLINTNEXTLINE(readability-function-size): Open MPI's macro */
static char* look_up(uint32_t process, const char* key) {
    opal_process_name_t name = {.jobid = OMPI_PROC_MY_NAME->jobid, .vpid = process};
    char* text = NULL;
    char** storage = &text;
    int result = OPAL_ERROR;
    OPAL_MODEX_RECV_VALUE_OPTIONAL(result, key, &name, storage, OPAL_STRING);
    return result == OPAL_SUCCESS ? text : NULL;
}

char* qpchain_ompi_host_of(uint32_t process) {
    return look_up(process, OPAL_PMIX_HOSTNAME);
}

static char* own_locality(void) {
    return look_up(OMPI_PROC_MY_NAME->vpid, OPAL_PMIX_LOCALITY_STRING);
}

/* mpirun gives every process the localities of its node. Under srun, each works out only its own,
 * so qpchain publishes it; all of a node must see the same. */
/* NOLINTNEXTLINE(readability-function-size): Open MPI's macro */
char* qpchain_ompi_locality_of(uint32_t process) {
    char* text = look_up(process, OPAL_PMIX_LOCALITY_STRING);
    if (text != NULL) return text;
    char* own = own_locality();
    if (own == NULL) return NULL;
    free(own);
    opal_process_name_t name = {.jobid = OMPI_PROC_MY_NAME->jobid, .vpid = process};
    char** storage = &text;
    int result = OPAL_ERROR;
    OPAL_MODEX_RECV_VALUE(result, LOCALITY_KEY, &name, storage, OPAL_STRING);
    return result == OPAL_SUCCESS ? text : NULL;
}

/* NOLINTNEXTLINE(readability-function-size): Open MPI's macro */
int qpchain_series_publish_process(void) {
    uint32_t pid = (uint32_t)getpid();
    int result = OPAL_ERROR;
    OPAL_MODEX_SEND_VALUE(result, OPAL_PMIX_GLOBAL, PID_KEY, &pid, OPAL_UINT32);
    if (result != OPAL_SUCCESS) return result;
    char* locality = own_locality();
    OPAL_MODEX_SEND_VALUE(result, OPAL_PMIX_LOCAL, LOCALITY_KEY, locality ? locality : "",
                          OPAL_STRING);
    free(locality);
    return result;
}

/* NOLINTNEXTLINE(readability-function-size): Open MPI's macro */
uint32_t qpchain_ompi_pid_of(uint32_t process) {
    opal_process_name_t name = {.jobid = OMPI_PROC_MY_NAME->jobid, .vpid = process};
    uint32_t pid = 0;
    uint32_t* storage = &pid;
    int result = OPAL_ERROR;
    OPAL_MODEX_RECV_VALUE(result, PID_KEY, &name, &storage, OPAL_UINT32);
    return result == OPAL_SUCCESS ? pid : 0;
}

/* NOLINTNEXTLINE(readability-function-size): Open MPI's macro */
int qpchain_series_publish_board(const char* address) {
    int result = OPAL_ERROR;
    OPAL_MODEX_SEND_VALUE(result, OPAL_PMIX_LOCAL, BOARD_KEY, (char*)address, OPAL_STRING);
    return result;
}

/* NOLINTNEXTLINE(readability-function-size): Open MPI's macro */
char* qpchain_ompi_board_of(uint32_t process) {
    opal_process_name_t name = {.jobid = OMPI_PROC_MY_NAME->jobid, .vpid = process};
    char* text = NULL;
    char** storage = &text;
    int result = OPAL_ERROR;
    OPAL_MODEX_RECV_VALUE_IMMEDIATE(result, BOARD_KEY, &name, storage, OPAL_STRING);
    return result == OPAL_SUCCESS ? text : NULL;
}

#if OPAL_CUDA_SUPPORT
bool qpchain_ompi_has_devices(void) {
    return opal_cuda_support;
}

bool qpchain_ompi_on_device(const void* address) {
    return opal_cuda_check_bufs((char*)address, (char*)address);
}
#else
bool qpchain_ompi_has_devices(void) {
    return false;
}

bool qpchain_ompi_on_device(const void* address) {
    (void)address;
    return false;
}
#endif

void qpchain_series_use_device(opal_convertor_t* convertor) {
    convertor->flags |= CONVERTOR_CUDA;
}

#else

#include "ompi/instance/instance.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"
#include "opal/runtime/opal.h"

bool qpchain_series_tolerates_faults(void) {
#if OPAL_ENABLE_FT_MPI
    return ompi_ftmpi_enabled;
#else
    return false;
#endif
}

bool qpchain_series_oversubscribed(void) {
    return ompi_mpi_yield_when_idle || ompi_mpi_oversubscribed;
}

/* c_index differs between ranks in a communicator made from a group. There the base is a 32-bit
 * number from the launcher; elsewhere it is 0. */
uint64_t qpchain_series_context_of(const ompi_communicator_t* comm) {
    return (comm->c_contextid.cid_base << 32) ^ comm->c_contextid.cid_sub.u64;
}

ompi_communicator_t* qpchain_series_job_communicator(uint32_t index) {
    ompi_group_t* group = NULL;
    ompi_communicator_t* comm = NULL;
    if (ompi_group_from_pset(NULL, "mpi://WORLD", &group) != OMPI_SUCCESS) return NULL;
    const int result =
        ompi_comm_set(&comm, NULL, 0, NULL, 0, NULL, NULL, MPI_ERRORS_RETURN, group, NULL, 0);
    OBJ_RELEASE(group);
    if (result != OMPI_SUCCESS) return NULL;
    comm->c_index = index;
    comm->c_contextid = (ompi_comm_extended_cid_t){.cid_sub.u64 = index};
    comm->c_flags |= OMPI_COMM_GLOBAL_INDEX;
    return comm;
}

/* Cleanups run last first, and the PML's and the communicators' are already registered. */
void qpchain_series_at_last_session(void (*hook)(void*)) {
    opal_finalize_append_cleanup(hook, "qpchain", NULL);
}

/* As above, but straight from PMIx: Open MPI forgets the job's name before the cleanups run. */
static char* look_up(uint32_t process, const char* key, const char* without_waiting) {
    pmix_proc_t name = opal_process_info.myprocid;
    name.rank = process;
    const bool yes = true;
    pmix_info_t optional;
    pmix_value_t* value = NULL;
    char* text = NULL;
    PMIX_INFO_LOAD(&optional, without_waiting, &yes, PMIX_BOOL);
    if (PMIx_Get(&name, key, &optional, 1, &value) == PMIX_SUCCESS && value->type == PMIX_STRING &&
        value->data.string != NULL) {
        text = strdup(value->data.string);
    }
    PMIX_INFO_DESTRUCT(&optional);
    if (value != NULL) PMIX_VALUE_RELEASE(value);
    return text;
}

char* qpchain_ompi_host_of(uint32_t process) {
    return look_up(process, PMIX_HOSTNAME, PMIX_OPTIONAL);
}

char* qpchain_ompi_locality_of(uint32_t process) {
    return look_up(process, PMIX_LOCALITY_STRING, PMIX_OPTIONAL);
}

char* qpchain_ompi_board_of(uint32_t process) {
    return look_up(process, BOARD_KEY, PMIX_IMMEDIATE);
}

int qpchain_series_publish_board(const char* address) {
    pmix_value_t text = {.type = PMIX_STRING, .data.string = (char*)address};
    return PMIx_Put(PMIX_LOCAL, BOARD_KEY, &text) == PMIX_SUCCESS ? OMPI_SUCCESS : OMPI_ERROR;
}

int qpchain_series_publish_process(void) {
    pmix_value_t pid = {.type = PMIX_UINT32, .data.uint32 = (uint32_t)getpid()};
    return PMIx_Put(PMIX_GLOBAL, PID_KEY, &pid) == PMIX_SUCCESS ? OMPI_SUCCESS : OMPI_ERROR;
}

uint32_t qpchain_ompi_pid_of(uint32_t process) {
    pmix_proc_t name = opal_process_info.myprocid;
    name.rank = process;
    pmix_value_t* value = NULL;
    /* PMIx waits for a key to be published, even by a process that has long sent all that it will.
     * After one miss the job stops, so there is no need to wait again. */
    static int seconds = 20;
    pmix_info_t timeout;
    PMIX_INFO_LOAD(&timeout, PMIX_TIMEOUT, &seconds, PMIX_INT);
    const bool found = PMIx_Get(&name, PID_KEY, &timeout, 1, &value) == PMIX_SUCCESS;
    PMIX_INFO_DESTRUCT(&timeout);
    if (!found) seconds = 1;
    const uint32_t pid = found && value->type == PMIX_UINT32 ? value->data.uint32 : 0;
    if (value != NULL) PMIX_VALUE_RELEASE(value);
    return pid;
}

bool qpchain_ompi_has_devices(void) {
    const mca_base_component_t* chosen = &opal_accelerator_base_selected_component.base_version;
    return strcmp(chosen->mca_component_name, "null") != 0;
}

/* Open MPI's own routines also take an address that cannot be checked for the host's. */
bool qpchain_ompi_on_device(const void* address) {
    int device = 0;
    uint64_t flags = 0;
    return opal_accelerator.check_addr(address, &device, &flags) > 0;
}

void qpchain_series_use_device(opal_convertor_t* convertor) {
    convertor->flags |= CONVERTOR_ACCELERATOR;
}

#endif

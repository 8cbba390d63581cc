/* The component: its parameters, its performance variables and its life. */
#include "qpchain_config.h"

#include "component/ompi/internals.h"

#include "opal/mca/base/mca_base_pvar.h"

/* Open MPI breaks ties in no stated order, and this is also qpchain's default. */
enum { priority_of_coll_self = 75 };

static int priority = -1;
static bool job_begun = false;

static int register_parameters(void);
static int open_component(void);
static int close_component(void);
static int init_query(bool progress_threads, bool mpi_threads);
static mca_coll_base_module_t* comm_query(ompi_communicator_t* comm, int* chosen_priority);

__attribute__((visibility("default")))
const mca_coll_base_component_t mca_coll_qpchain_component = {
    .collm_version =
        {
            QPCHAIN_COLL_VERSION,
            .mca_component_name = "qpchain",
            MCA_BASE_MAKE_VERSION(component, QPCHAIN_MAJOR, QPCHAIN_MINOR, QPCHAIN_PATCH),
            .mca_open_component = open_component,
            .mca_close_component = close_component,
            .mca_register_component_params = register_parameters,
        },
    .collm_init_query = init_query,
    .collm_comm_query = comm_query,
};

static const struct variable {
    const char* name;
    const char* help;
    enum qpchain_counter counter;
} variables[] = {
    {"calls", "Collectives that this rank has started", qpchain_calls},
    {"bytes", "Bytes that this rank's chains have sent", qpchain_bytes},
    {"credit_stalls", "Sends that had to wait for a credit, for run-ahead or for room",
     qpchain_credit_stalls},
    {"cache_hits", "Calls that found their chain already built", qpchain_cache_hits},
};

static int read_variable(const mca_base_pvar_t* pvar, void* value, void* bound_object) {
    (void)bound_object;
    *(unsigned long long*)value =
        qpchain_read_counter(((const struct variable*)pvar->ctx)->counter);
    return OMPI_SUCCESS;
}

/* For what every process finds alike before Open MPI has told it its rank. */
static bool speaks_for_the_job(void) {
    static bool has_spoken = false;
    const char* rank = getenv("PMIX_RANK");
    if (rank == NULL) rank = getenv("SLURM_PROCID");
    const bool speaks = !has_spoken && (rank == NULL || strcmp(rank, "0") == 0);
    has_spoken = true;
    return speaks;
}

/* Structures change even between patch releases, so this touches none of them. */
static bool is_own_release(void) {
    char banner[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    char own[32];
    int length = 0;
    PMPI_Get_library_version(banner, &length);
    const char* running = banner + strcspn(banner, "0123456789");
    length = (int)strspn(running, "0123456789.");
    if (snprintf(own, sizeof own, "%d.%d.%d", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                 OMPI_RELEASE_VERSION) == length &&
        strncmp(own, running, (size_t)length) == 0) {
        return true;
    }
    if (speaks_for_the_job()) {
        fprintf(stderr,
                "qpchain: not used: it was built for Open MPI %s, and this is %.*s; build it again "
                "with --with-ompi=PREFIX of this release\n",
                own, length, running);
    }
    return false;
}

/* All are strings, so that one parser gives one kind of message for them all. */
int qpchain_ompi_register(const char* name, const char* help, char** value) {
    return mca_base_component_var_register(&mca_coll_qpchain_component.collm_version, name, help,
                                           MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_2,
                                           MCA_BASE_VAR_SCOPE_READONLY, value);
}

/* The first call that Open MPI makes. */
static int register_parameters(void) {
    if (!is_own_release()) return OMPI_ERR_NOT_AVAILABLE;
    const mca_base_component_t* component = &mca_coll_qpchain_component.collm_version;

    int result = qpchain_register_parameters() ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
    for (size_t i = 0; i < sizeof variables / sizeof *variables && result >= 0; i++) {
        result = mca_base_component_pvar_register(
            component, variables[i].name, variables[i].help, OPAL_INFO_LVL_2,
            MCA_BASE_PVAR_CLASS_COUNTER, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
            MCA_BASE_VAR_BIND_NO_OBJECT,
            MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_variable, NULL, NULL,
            (void*)&variables[i]);
    }
    return result < 0 ? result : OMPI_SUCCESS;
}

/* The last moment to publish anything: Open MPI's exchange among all processes comes next. */
static int open_component(void) {
    priority = qpchain_priority();
    if (priority < 0) return OMPI_SUCCESS;
    const char* board = ompi_process_info.num_local_peers > 0 ? qpchain_make_board_file() : NULL;
    const int result = board == NULL ? OMPI_SUCCESS : qpchain_series_publish_board(board);
    return result == OMPI_SUCCESS ? qpchain_series_publish_process() : result;
}

static int init_query(bool progress_threads, bool mpi_threads) {
    (void)progress_threads;
    /* A session that asks for MPI_THREAD_MULTIPLE shows only in the second. */
    const struct qpchain_process process =
        qpchain_this_process(mpi_threads || opal_using_threads());
    if (priority < 0) return OMPI_ERR_NOT_AVAILABLE;
    /* Open MPI would not tell a chain that waits for a failed process. */
    if (qpchain_series_tolerates_faults()) {
        if (speaks_for_the_job())
            fputs("qpchain: not used: it does not work with ULFM (--with-ft)\n", stderr);
        return OMPI_ERR_NOT_AVAILABLE;
    }
    /* Carrying on without qpchain here, while the other ranks use it, would hang the job. */
    if (qpchain_job_begin(&process) != MPI_SUCCESS || qpchain_requests_open() != OMPI_SUCCESS) {
        fputs("qpchain: out of memory in MPI_Init\n", stderr);
        qpchain_ompi_abort();
    }
    job_begun = true;
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t* comm_query(ompi_communicator_t* comm, int* chosen_priority) {
    /* No sooner: mpirun 4.1 may crash or hang if a rank aborts while others are in MPI_Init's
     * fence. */
    qpchain_stop_if_misconfigured();
    if (!qpchain_open_oob()) {
        fputs("qpchain: cannot make its own communicator\n", stderr);
        qpchain_ompi_abort();
    }
    *chosen_priority =
        priority + (ompi_comm_size(comm) == 1 && priority == priority_of_coll_self ? 1 : 0);
    return qpchain_module_for(comm);
}

static int close_component(void) {
    if (job_begun) {
        qpchain_requests_close();
        qpchain_job_end();
        job_begun = false;
    }
    /* It is made before it is known whether a job will begin. */
    qpchain_close_board_file();
    return OMPI_SUCCESS;
}

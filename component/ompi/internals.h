/* What the C files share, and Open MPI's internal headers. */
#pragma once

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/coll/base/base.h"
#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/mca/coll/coll.h"

#include "component/glue.h"
#include "component/ompi/series.h"

struct qpchain_module {
    mca_coll_base_module_t super;
    struct qpchain_communicator* communicator;
    bool is_world;
    /* Any thread's progress may change these. See idup.c. */
    uint64_t idups;
    unsigned pending_duplicates;
    /* Set only on a communicator whose calls are counted and passed down. */
    const char* fallback_reason;
    /* Set there too, wherever a rule may name the algorithm `library`, and where it must be put
     * back. */
    mca_coll_base_comm_coll_t* below;
};
typedef struct qpchain_module qpchain_module;
OBJ_CLASS_DECLARATION(qpchain_module);

/* module.c */
mca_coll_base_module_t* qpchain_module_for(ompi_communicator_t* comm);
bool qpchain_info_says(opal_info_t* info, const char* key, bool otherwise);

/* idup.c. The first two return false if they fail. */
bool qpchain_idup_open(void);
bool qpchain_idup_watch(qpchain_module* module, ompi_communicator_t* comm);
void qpchain_idup_close(void);
/* For every communicator, when its collectives are selected. */
void qpchain_idup_note_made(ompi_communicator_t* comm);
/* The label for a nonblocking call. Each allreduce that MPI_Comm_idup makes has one of its own. */
uint64_t qpchain_idup_label(qpchain_module* module, ompi_communicator_t* comm,
                            const struct qpchain_arguments* arguments);

/* entry_points.c. For when a module is enabled, and disabled. */
void qpchain_install_chains(qpchain_module* module, ompi_communicator_t* comm);
/* Only for the calls that the components below provide. */
void qpchain_install_fallbacks(qpchain_module* module, ompi_communicator_t* comm);
void qpchain_restore_functions(qpchain_module* module, ompi_communicator_t* comm);

/* request.c */
int qpchain_requests_open(void);
void qpchain_requests_close(void);
int qpchain_request_start(qpchain_module* module, ompi_communicator_t* comm,
                          const struct qpchain_arguments* arguments, ompi_request_t** handle);
int qpchain_request_prepare(qpchain_module* module, ompi_communicator_t* comm,
                            const struct qpchain_arguments* arguments, struct ompi_info_t* info,
                            ompi_request_t** handle);

/* oob.c. Both may be called again. Opening sends nothing, and returns false if it fails. */
bool qpchain_open_oob(void);
void qpchain_close_oob(void);

/* runtime.c */
struct qpchain_process qpchain_this_process(bool concurrent_callers);
/* False if the communicator holds processes of another job. */
bool qpchain_within_job(ompi_communicator_t* comm);

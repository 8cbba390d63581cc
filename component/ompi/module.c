/* A module joins one communicator to qpchain. */
#include "component/ompi/internals.h"

#include "ompi/mca/topo/base/base.h"
#include "opal/util/info_subscriber.h"

static void construct_module(qpchain_module* module) {
    module->communicator = NULL;
    module->is_world = false;
    module->idups = 0;
    module->pending_duplicates = 0;
    module->fallback_reason = NULL;
    module->below = NULL;
}

static void destruct_module(qpchain_module* module) {
    /* Finalize frees MPI_COMM_WORLD after all ranks have arrived, and before it closes the PML. */
    if (module->is_world) qpchain_close_oob();
    if (module->communicator != NULL) qpchain_communicator_destroy(module->communicator);
    free(module->below);
}

OBJ_CLASS_INSTANCE(qpchain_module, mca_coll_base_module_t, construct_module, destruct_module);

bool qpchain_info_says(opal_info_t* info, const char* key, bool otherwise) {
    bool value = otherwise;
    int found = 0;
    if (info != NULL) opal_info_get_bool(info, (char*)key, &value, &found);
    return found ? value : otherwise;
}

static int enable_chains(mca_coll_base_module_t* base, ompi_communicator_t* comm);

#define REPRODUCIBLE_KEY "qpchain_reproducible"
/* The default that we subscribe with. Open MPI 4.1 cannot take a null one. */
#define NOT_SET "(not set)"

static qpchain_info_text* hear_reproducible(opal_infosubscriber_t* subscriber,
                                            qpchain_info_text* key, qpchain_info_text* value) {
    (void)key;
    /* Null keeps the key out of MPI_Comm_get_info. */
    if (strcmp(value, NOT_SET) == 0) return NULL;
    const bool reproducible = opal_str_to_bool(value);
    mca_coll_base_avail_coll_t* enabled = NULL;
    OPAL_LIST_FOREACH(enabled, ((ompi_communicator_t*)subscriber)->c_coll->module_list,
                      mca_coll_base_avail_coll_t) {
        if (enabled->ac_module->coll_module_enable == enable_chains) {
            qpchain_set_reproducible(((qpchain_module*)enabled->ac_module)->communicator,
                                     reproducible);
        }
    }
    return reproducible ? "true" : "false";
}

static void subscribe_to_info(qpchain_module* module, ompi_communicator_t* comm) {
    opal_info_t** info = &comm->super.s_info;
    qpchain_set_reproducible(module->communicator,
                             qpchain_info_says(*info, REPRODUCIBLE_KEY, false));
    opal_infosubscribe_subscribe(&comm->super, REPRODUCIBLE_KEY, NOT_SET, hear_reproducible);
#ifdef OPAL_INFO_SAVE_PREFIX
    /* Open MPI 4.1 keeps the default under this name, and shows it as if the user had set it. */
    if (qpchain_info_says(*info, REPRODUCIBLE_KEY, true) !=
        qpchain_info_says(*info, REPRODUCIBLE_KEY, false)) {
        opal_info_delete(*info, OPAL_INFO_SAVE_PREFIX REPRODUCIBLE_KEY);
    }
#endif
}

/* The communicator's list of modules keeps those below alive. */
static bool save_those_below(qpchain_module* module, const ompi_communicator_t* comm) {
    module->below = malloc(sizeof *module->below);
    if (module->below != NULL) *module->below = *comm->c_coll;
    return module->below != NULL;
}

/* This may run inside a progress callback, so it sends nothing and waits for nothing. */
static int enable_chains(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
    qpchain_module* module = (qpchain_module*)base;
    const struct qpchain_membership membership = {.handle = comm,
                                                  .name = comm->c_name,
                                                  .group = comm->c_local_group,
                                                  .context = qpchain_series_context_of(comm),
                                                  .rank = ompi_comm_rank(comm),
                                                  .size = ompi_comm_size(comm)};
    module->communicator = qpchain_communicator_create(&membership);
    if (module->communicator == NULL || !qpchain_idup_watch(module, comm) ||
        ((QPCHAIN_MODULES_RESTORE || qpchain_passes_calls_down()) &&
         !save_those_below(module, comm))) {
        /* Declining on this rank alone would hang the others. */
        fputs("qpchain: out of memory for a new communicator\n", stderr);
        qpchain_ompi_abort();
    }
    subscribe_to_info(module, comm);
    qpchain_install_chains(module, comm);
    module->is_world = comm == &ompi_mpi_comm_world.comm;
    return OMPI_SUCCESS;
}

static int enable_fallbacks(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
    qpchain_module* module = (qpchain_module*)base;
    if (!save_those_below(module, comm)) return OMPI_ERR_OUT_OF_RESOURCE;
    qpchain_install_fallbacks(module, comm);
    return OMPI_SUCCESS;
}

static int disable_module(mca_coll_base_module_t* base, ompi_communicator_t* comm) {
    qpchain_restore_functions((qpchain_module*)base, comm);
    return OMPI_SUCCESS;
}

/* Each reason is the same on all ranks. */
static const char* reason_to_pass_down(ompi_communicator_t* comm) {
    if (OMPI_COMM_IS_INTER(comm)) return "intercommunicator";
    /* A duplicate shares its parent's group, whose ranks need no second look. */
    if (!qpchain_knows_group(comm->c_local_group) && !qpchain_within_job(comm))
        return "several_jobs";
    return NULL;
}

mca_coll_base_module_t* qpchain_module_for(ompi_communicator_t* comm) {
    qpchain_idup_note_made(comm);
    if (!qpchain_info_says(comm->super.s_info, "qpchain_enable", true)) return NULL;
    const char* reason = reason_to_pass_down(comm);
    /* Unless they are to be counted, such calls are best left alone altogether. */
    if (reason != NULL && !qpchain_reports()) return NULL;

    qpchain_module* module = OBJ_NEW(qpchain_module);
    if (module == NULL) return NULL;
    module->fallback_reason = reason;
    module->super.coll_module_enable = reason == NULL ? enable_chains : enable_fallbacks;
    if (QPCHAIN_MODULES_RESTORE) module->super.coll_module_disable = disable_module;
    return &module->super;
}

struct qpchain_neighbourhood qpchain_ompi_neighbourhood(ompi_communicator_t* comm) {
    struct qpchain_neighbourhood neighbourhood = {.cartesian = OMPI_COMM_IS_CART(comm)};
    mca_topo_base_neighbor_count(comm, &neighbourhood.sources, &neighbourhood.destinations);
    return neighbourhood;
}

int qpchain_ompi_neighbour(ompi_communicator_t* comm, bool source, int index) {
    const mca_topo_base_comm_cgd_union_2_2_0_t* topology = &comm->c_topo->mtc;
    if (OMPI_COMM_IS_CART(comm)) {
        int lower = MPI_PROC_NULL;
        int upper = MPI_PROC_NULL;
        mca_topo_base_cart_shift(comm, index / 2, 1, &lower, &upper);
        return index % 2 == 0 ? lower : upper;
    }
    if (OMPI_COMM_IS_GRAPH(comm)) {
        const int rank = ompi_comm_rank(comm);
        return topology->graph->edges[(rank == 0 ? 0 : topology->graph->index[rank - 1]) + index];
    }
    return source ? topology->dist_graph->in[index] : topology->dist_graph->out[index];
}

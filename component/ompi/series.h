/* Everything in which Open MPI 4.1, 5.0 and 6.0 differ for qpchain is here or in series.c. */
#pragma once

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/mca/coll/coll.h"
#include "opal/datatype/opal_convertor.h"

/* To decline in another release, the component must first load there. So every symbol that only
 * one series has is weak, in all the C files. */
#if OMPI_MAJOR_VERSION == 4

#include "ompi/mca/rte/rte.h"

#pragma weak ompi_group_get_proc_ptr_raw
#pragma weak opal_pmix
#pragma weak opal_value_load
#pragma weak opal_value_t_class
#pragma weak opal_value_unload
#pragma weak orte_process_info

#define QPCHAIN_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
/* MPI_Finalize waits for all processes before it takes anything apart. */
#define QPCHAIN_FINALIZE_WAITS true
typedef char qpchain_info_text;
/* One more parameter of an attribute's copy function. */
#define QPCHAIN_NEW_COMMUNICATOR , __attribute__((unused)) MPI_Comm new_communicator

#else

#include "ompi/runtime/ompi_rte.h"

#pragma weak ompi_ftmpi_enabled
#pragma weak ompi_group_from_pset
#pragma weak ompi_mpi_oversubscribed
#pragma weak opal_accelerator
#pragma weak opal_accelerator_base_selected_component
#pragma weak opal_finalize_append_cleanup

#if OMPI_MAJOR_VERSION == 5
#define QPCHAIN_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#else
#define QPCHAIN_COLL_VERSION MCA_COLL_BASE_VERSION_3_0_0
#endif
/* MPI_Session_finalize does not. */
#define QPCHAIN_FINALIZE_WAITS false
typedef const char qpchain_info_text;
#define QPCHAIN_NEW_COMMUNICATOR

#endif

/* The types of a collective's arguments, and macros that put its arrays in a struct qpchain_blocks.
 * Then, how a function gets into a communicator's table. */
#if OMPI_MAJOR_VERSION < 6

typedef int qpchain_series_count;
typedef const int* qpchain_series_counts;
typedef const int* qpchain_series_displacements;
typedef const MPI_Aint* qpchain_series_addresses;
#define QPCHAIN_COUNTS(array) .counts = (array)
#define QPCHAIN_DISPLACEMENTS(array) .displacements = (array)
#define QPCHAIN_ADDRESSES(array) .wide_displacements = (array)

/* The framework copies a module's functions once it is enabled, and later drops them itself. */
#define QPCHAIN_MODULES_RESTORE false
#define QPCHAIN_INSTALL(module, comm, name, function) \
    ((void)(comm), (module)->super.coll_##name = (function))
#define QPCHAIN_RESTORE(module, comm, name) ((void)(module), (void)(comm))

#else

/* An array is a pointer with a mark that says how wide its numbers are. */
typedef size_t qpchain_series_count;
typedef ompi_count_array_t qpchain_series_counts;
typedef ompi_disp_array_t qpchain_series_displacements;
typedef ompi_disp_array_t qpchain_series_addresses;
#define QPCHAIN_EITHER_WIDTH(field, kind, array)                                          \
    .field = ompi_##kind##_array_is_64bit(array) ? NULL : ompi_##kind##_array_ptr(array), \
    .wide_##field = ompi_##kind##_array_is_64bit(array) ? ompi_##kind##_array_ptr(array) : NULL
#define QPCHAIN_COUNTS(array) QPCHAIN_EITHER_WIDTH(counts, count, array)
#define QPCHAIN_DISPLACEMENTS(array) QPCHAIN_EITHER_WIDTH(displacements, disp, array)
#define QPCHAIN_ADDRESSES QPCHAIN_DISPLACEMENTS

/* A module writes the table itself. Modules are disabled from the highest down, and each puts back
 * what it replaced. */
#define QPCHAIN_MODULES_RESTORE true
#define QPCHAIN_INSTALL(module, comm, name, function) \
    MCA_COLL_INSTALL_API(comm, name, function, &(module)->super, "qpchain")
#define QPCHAIN_RESTORE(module, comm, name)                        \
    if ((comm)->c_coll->coll_##name##_module == &(module)->super)  \
    MCA_COLL_INSTALL_API(comm, name, (module)->below->coll_##name, \
                         (module)->below->coll_##name##_module, "qpchain")

#endif

/* What else a communicator must have. qpchain takes these from Open MPI if it is the only module.
 */
#if OMPI_MAJOR_VERSION >= 6 && OPAL_ENABLE_FT_MPI
#pragma weak ompi_coll_base_agree_noft
#pragma weak ompi_coll_base_iagree_noft
#define QPCHAIN_BASE_FUNCTIONS(DO)               \
    DO(reduce_local, mca_coll_base_reduce_local) \
    DO(agree, ompi_coll_base_agree_noft) DO(iagree, ompi_coll_base_iagree_noft)
#else
#define QPCHAIN_BASE_FUNCTIONS(DO) DO(reduce_local, mca_coll_base_reduce_local)
#endif

bool qpchain_series_tolerates_faults(void);
bool qpchain_series_oversubscribed(void);

/* For qpchain_ompi_pid_of and qpchain_ompi_locality_of in the other processes. */
int qpchain_series_publish_process(void);
/* Likewise, for qpchain_ompi_board_of. */
int qpchain_series_publish_board(const char* address);

/* The same on all ranks of the communicator. */
uint64_t qpchain_series_context_of(const ompi_communicator_t* comm);

/* A communicator over the whole job, with no collectives, unknown to the PML so far. It takes
 * `index` without asking the other processes. Null if memory has run out. */
ompi_communicator_t* qpchain_series_job_communicator(uint32_t index);

/* Calls `hook` when the last session ends, while the PML is open. Without sessions it does not. */
void qpchain_series_at_last_session(void (*hook)(void*));

/* Makes a prepared convertor copy with the device's routines. */
void qpchain_series_use_device(opal_convertor_t* convertor);

/* Frees the arrays that the Fortran bindings have left in a request. */
static inline void qpchain_series_free_arrays(ompi_coll_base_nbc_request_t* request) {
#ifdef OMPI_REQ_NB_RELEASE_ARRAYS
    /* Pointers in 5.0, and integers in 6.0. */
    for (int i = 0; i < OMPI_REQ_NB_RELEASE_ARRAYS && request->data.release_arrays[i]; i++)
        free((void*)request->data.release_arrays[i]);
#else
    (void)request;
#endif
}

/* The 22 collectives in their three forms, generated from one table. A row gives the collective,
 * its parameters, their names, and how they fill in struct qpchain_arguments. */
#include "component/ompi/internals.h"

#include "ompi/mca/coll/base/coll_base_functions.h"

typedef struct ompi_datatype_t* type_t;
typedef struct ompi_op_t* op_t;
typedef qpchain_series_count count_t;
typedef qpchain_series_counts counts_t;
typedef qpchain_series_displacements displacements_t;

static int refuse_to_pass_down(const char* function) {
    fprintf(stderr,
            "qpchain: the algorithm of %s is library, but no component below qpchain has it; add "
            "basic and libnbc to --mca coll\n",
            function);
    return MPI_ERR_UNSUPPORTED_OPERATION;
}

/* clang-format off */
#define PLAIN(buffer, n, t) {.address = (buffer), .type = (qpchain_handle)(t), .count = (ptrdiff_t)(n)}
#define BLOCKS(buffer, t, ...) {.address = (buffer), .type = (qpchain_handle)(t), .blocks = &(struct qpchain_blocks){__VA_ARGS__}}

#define REDUCTION(ROW, name) \
    ROW(name, (const void* s, void* r, count_t n, type_t t, op_t op, ), (s, r, n, t, op, ), \
        .op = (qpchain_handle)op, .send = PLAIN(s, n, t), .receive = PLAIN(r, n, t))
#define ROOTED(ROW, name) \
    ROW(name, (const void* s, count_t sn, type_t st, void* r, count_t rn, type_t rt, int root, ), \
        (s, sn, st, r, rn, rt, root, ), \
        .root = root, .send = PLAIN(s, sn, st), .receive = PLAIN(r, rn, rt))
#define EVEN(ROW, name) \
    ROW(name, (const void* s, count_t sn, type_t st, void* r, count_t rn, type_t rt, ), (s, sn, st, r, rn, rt, ), \
        .send = PLAIN(s, sn, st), .receive = PLAIN(r, rn, rt))
#define GATHER_V(ROW, name) \
    ROW(name, (const void* s, count_t sn, type_t st, void* r, counts_t rns, displacements_t rds, type_t rt, ), \
        (s, sn, st, r, rns, rds, rt, ), \
        .send = PLAIN(s, sn, st), .receive = BLOCKS(r, rt, QPCHAIN_COUNTS(rns), QPCHAIN_DISPLACEMENTS(rds)))
#define EXCHANGE_V(ROW, name) \
    ROW(name, (const void* s, counts_t sns, displacements_t sds, type_t st, \
               void* r, counts_t rns, displacements_t rds, type_t rt, ), \
        (s, sns, sds, st, r, rns, rds, rt, ), \
        .send = BLOCKS(s, st, QPCHAIN_COUNTS(sns), QPCHAIN_DISPLACEMENTS(sds)), \
        .receive = BLOCKS(r, rt, QPCHAIN_COUNTS(rns), QPCHAIN_DISPLACEMENTS(rds)))
#define EXCHANGE_W(ROW, name, offsets_t, OFFSETS) \
    ROW(name, (const void* s, counts_t sns, offsets_t sds, const type_t* sts, \
               void* r, counts_t rns, offsets_t rds, const type_t* rts, ), \
        (s, sns, sds, sts, r, rns, rds, rts, ), \
        .send = BLOCKS(s, NULL, QPCHAIN_COUNTS(sns), OFFSETS(sds), .types = (const qpchain_handle*)sts), \
        .receive = BLOCKS(r, NULL, QPCHAIN_COUNTS(rns), OFFSETS(rds), .types = (const qpchain_handle*)rts))

#define COLLECTIVES(ROW) \
    ROW(barrier, (), (), .root = 0) \
    ROW(bcast, (void* r, count_t n, type_t t, int root, ), (r, n, t, root, ), \
        .root = root, .receive = PLAIN(r, n, t)) \
    ROW(reduce, (const void* s, void* r, count_t n, type_t t, op_t op, int root, ), (s, r, n, t, op, root, ), \
        .root = root, .op = (qpchain_handle)op, .send = PLAIN(s, n, t), .receive = PLAIN(r, n, t)) \
    REDUCTION(ROW, allreduce) \
    REDUCTION(ROW, reduce_scatter_block) \
    REDUCTION(ROW, scan) \
    REDUCTION(ROW, exscan) \
    ROW(reduce_scatter, (const void* s, void* r, counts_t ns, type_t t, op_t op, ), (s, r, ns, t, op, ), \
        .op = (qpchain_handle)op, .send = BLOCKS(s, t, QPCHAIN_COUNTS(ns)), .receive = PLAIN(r, 0, t)) \
    ROOTED(ROW, gather) \
    ROOTED(ROW, scatter) \
    ROW(gatherv, (const void* s, count_t sn, type_t st, void* r, counts_t rns, displacements_t rds, type_t rt, int root, ), \
        (s, sn, st, r, rns, rds, rt, root, ), \
        .root = root, .send = PLAIN(s, sn, st), .receive = BLOCKS(r, rt, QPCHAIN_COUNTS(rns), QPCHAIN_DISPLACEMENTS(rds))) \
    ROW(scatterv, (const void* s, counts_t sns, displacements_t sds, type_t st, void* r, count_t rn, type_t rt, int root, ), \
        (s, sns, sds, st, r, rn, rt, root, ), \
        .root = root, .send = BLOCKS(s, st, QPCHAIN_COUNTS(sns), QPCHAIN_DISPLACEMENTS(sds)), .receive = PLAIN(r, rn, rt)) \
    EVEN(ROW, allgather) \
    EVEN(ROW, alltoall) \
    EVEN(ROW, neighbor_allgather) \
    EVEN(ROW, neighbor_alltoall) \
    GATHER_V(ROW, allgatherv) \
    GATHER_V(ROW, neighbor_allgatherv) \
    EXCHANGE_V(ROW, alltoallv) \
    EXCHANGE_V(ROW, neighbor_alltoallv) \
    EXCHANGE_W(ROW, alltoallw, displacements_t, QPCHAIN_DISPLACEMENTS) \
    EXCHANGE_W(ROW, neighbor_alltoallw, qpchain_series_addresses, QPCHAIN_ADDRESSES)

#define OPEN(...) __VA_ARGS__
#define BLOCKING(parameters) (OPEN parameters ompi_communicator_t* comm, mca_coll_base_module_t* module)
#define NONBLOCKING(parameters) \
    (OPEN parameters ompi_communicator_t* comm, ompi_request_t** request, mca_coll_base_module_t* module)
#define PERSISTENT(parameters) \
    (OPEN parameters ompi_communicator_t* comm, struct ompi_info_t* info, ompi_request_t** request, \
     mca_coll_base_module_t* module)

#define CALL_BELOW(function, ...) self->below->coll_##function(__VA_ARGS__, self->below->coll_##function##_module)
#define DEFINE_CHAIN(function, name, signature, filling, run, after, ...) \
    static int chain_##function signature { \
        qpchain_module* self = (qpchain_module*)module; \
        struct qpchain_arguments arguments = {.collective = qpchain_##name, OPEN filling}; \
        qpchain_drop_ignored(&arguments, ompi_comm_rank(comm)); \
        const int result = run; \
        if (__builtin_expect(result != qpchain_passed_down, 1)) return result; \
        return after(self->below->coll_##function == NULL ? refuse_to_pass_down(#function) \
                                                          : CALL_BELOW(function, __VA_ARGS__)); \
    }
#define DEFINE_CHAINS(name, parameters, names, ...) \
    DEFINE_CHAIN(name, name, BLOCKING(parameters), (__VA_ARGS__), \
                 qpchain_run(self->communicator, &arguments), qpchain_end_passed_call, OPEN names comm) \
    DEFINE_CHAIN(i##name, name, NONBLOCKING(parameters), (__VA_ARGS__), \
                 qpchain_request_start(self, comm, &arguments, request), OPEN, OPEN names comm, request) \
    DEFINE_CHAIN(name##_init, name, PERSISTENT(parameters), (__VA_ARGS__), \
                 qpchain_request_prepare(self, comm, &arguments, info, request), OPEN, OPEN names comm, info, request)

#define DEFINE_FALLBACK(function, name, form, signature, ...) \
    static int fallback_##function signature { \
        const qpchain_module* self = (qpchain_module*)module; \
        qpchain_count_fallback(qpchain_##name, form, self->fallback_reason); \
        return CALL_BELOW(function, __VA_ARGS__); \
    }
#define DEFINE_FALLBACKS(name, parameters, names, ...) \
    DEFINE_FALLBACK(name, name, qpchain_blocking, BLOCKING(parameters), OPEN names comm) \
    DEFINE_FALLBACK(i##name, name, qpchain_nonblocking, NONBLOCKING(parameters), OPEN names comm, request) \
    DEFINE_FALLBACK(name##_init, name, qpchain_persistent, PERSISTENT(parameters), OPEN names comm, info, request)

#define EACH_FORM(DO, name) DO(name) DO(i##name) DO(name##_init)
#define SET_CHAIN(function) QPCHAIN_INSTALL(module, comm, function, chain_##function);
#define SET_FALLBACK(function) \
    if (module->below->coll_##function != NULL) QPCHAIN_INSTALL(module, comm, function, fallback_##function);
#define PUT_BACK(function) QPCHAIN_RESTORE(module, comm, function);
#define SET_IF_MISSING(name, function) if (comm->c_coll->coll_##name == NULL) QPCHAIN_INSTALL(module, comm, name, function);
#define PUT_BACK_BASE(name, function) PUT_BACK(name)
#define INSTALL_CHAINS(name, ...) EACH_FORM(SET_CHAIN, name)
#define INSTALL_FALLBACKS(name, ...) EACH_FORM(SET_FALLBACK, name)
#define RESTORE(name, ...) EACH_FORM(PUT_BACK, name)

COLLECTIVES(DEFINE_CHAINS)
COLLECTIVES(DEFINE_FALLBACKS)

void qpchain_install_chains(qpchain_module* module, ompi_communicator_t* comm) {
    COLLECTIVES(INSTALL_CHAINS)
    QPCHAIN_BASE_FUNCTIONS(SET_IF_MISSING)
}

void qpchain_install_fallbacks(qpchain_module* module, ompi_communicator_t* comm) {
    COLLECTIVES(INSTALL_FALLBACKS)
}

void qpchain_restore_functions(qpchain_module* module, ompi_communicator_t* comm) {
    COLLECTIVES(RESTORE)
    QPCHAIN_BASE_FUNCTIONS(PUT_BACK_BASE)
}
/* clang-format on */

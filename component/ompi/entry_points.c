/* The 22 collectives in their three forms, generated from one table. A row gives the collective,
 * its parameters, their names, and how they fill in struct qpchain_arguments. */
#include "component/ompi/internals.h"

typedef struct ompi_datatype_t* type_t;
typedef struct ompi_op_t* op_t;

/* Programs pass anything where MPI ignores an argument, so nothing after this may look at one.
 * `collective` is a constant in each caller, which leaves at most two tests. */
__attribute__((always_inline)) static inline void drop_ignored(struct qpchain_arguments* arguments,
                                                               ompi_communicator_t* comm) {
    const struct qpchain_buffer unused = {.address = NULL};
    const struct qpchain_buffer in_place = {.address = MPI_IN_PLACE};
    const bool is_root = ompi_comm_rank(comm) == arguments->root;
    const bool sends_in_place = arguments->send.address == MPI_IN_PLACE;
    switch (arguments->collective) {
        case qpchain_exscan:
            if (ompi_comm_rank(comm) == 0 && !sends_in_place) arguments->receive = unused;
            break;
        case qpchain_reduce:
            if (!is_root) arguments->receive = unused;
            break;
        case qpchain_scatter:
        case qpchain_scatterv:
            if (!is_root) arguments->send = unused;
            if (arguments->receive.address == MPI_IN_PLACE) arguments->receive = in_place;
            break;
        case qpchain_gather:
        case qpchain_gatherv:
            if (!is_root) arguments->receive = unused;
            __attribute__((fallthrough));
        case qpchain_allgather:
        case qpchain_allgatherv:
        case qpchain_alltoall:
        case qpchain_alltoallv:
        case qpchain_alltoallw:
            if (sends_in_place) arguments->send = in_place;
            break;
        default: break;
    }
}

static int refuse_to_pass_down(const char* function) {
    fprintf(stderr,
            "qpchain: the algorithm of %s is library, but no component below qpchain has it; add "
            "basic and libnbc to --mca coll\n",
            function);
    return MPI_ERR_UNSUPPORTED_OPERATION;
}

/* clang-format off */
#define PLAIN(buffer, n, t) {.address = (buffer), .type = (qpchain_handle)(t), .count = (n)}
#define BLOCKS(buffer, t, ...) {.address = (buffer), .type = (qpchain_handle)(t), .blocks = &(struct qpchain_blocks){__VA_ARGS__}}

#define REDUCTION(ROW, name) \
    ROW(name, (const void* s, void* r, int n, type_t t, op_t op, ), (s, r, n, t, op, ), \
        .op = (qpchain_handle)op, .send = PLAIN(s, n, t), .receive = PLAIN(r, n, t))
#define ROOTED(ROW, name) \
    ROW(name, (const void* s, int sn, type_t st, void* r, int rn, type_t rt, int root, ), \
        (s, sn, st, r, rn, rt, root, ), \
        .root = root, .send = PLAIN(s, sn, st), .receive = PLAIN(r, rn, rt))
#define EVEN(ROW, name) \
    ROW(name, (const void* s, int sn, type_t st, void* r, int rn, type_t rt, ), (s, sn, st, r, rn, rt, ), \
        .send = PLAIN(s, sn, st), .receive = PLAIN(r, rn, rt))
#define GATHER_V(ROW, name) \
    ROW(name, (const void* s, int sn, type_t st, void* r, const int* rns, const int* rds, type_t rt, ), \
        (s, sn, st, r, rns, rds, rt, ), \
        .send = PLAIN(s, sn, st), .receive = BLOCKS(r, rt, .counts = rns, .displacements = rds))
#define EXCHANGE_V(ROW, name) \
    ROW(name, (const void* s, const int* sns, const int* sds, type_t st, \
               void* r, const int* rns, const int* rds, type_t rt, ), \
        (s, sns, sds, st, r, rns, rds, rt, ), \
        .send = BLOCKS(s, st, .counts = sns, .displacements = sds), \
        .receive = BLOCKS(r, rt, .counts = rns, .displacements = rds))
#define EXCHANGE_W(ROW, name, offset_t, offsets) \
    ROW(name, (const void* s, const int* sns, const offset_t* sds, const type_t* sts, \
               void* r, const int* rns, const offset_t* rds, const type_t* rts, ), \
        (s, sns, sds, sts, r, rns, rds, rts, ), \
        .send = BLOCKS(s, NULL, .counts = sns, .offsets = sds, .types = (const qpchain_handle*)sts), \
        .receive = BLOCKS(r, NULL, .counts = rns, .offsets = rds, .types = (const qpchain_handle*)rts))

#define COLLECTIVES(ROW) \
    ROW(barrier, (), (), .root = 0) \
    ROW(bcast, (void* r, int n, type_t t, int root, ), (r, n, t, root, ), \
        .root = root, .receive = PLAIN(r, n, t)) \
    ROW(reduce, (const void* s, void* r, int n, type_t t, op_t op, int root, ), (s, r, n, t, op, root, ), \
        .root = root, .op = (qpchain_handle)op, .send = PLAIN(s, n, t), .receive = PLAIN(r, n, t)) \
    REDUCTION(ROW, allreduce) \
    REDUCTION(ROW, reduce_scatter_block) \
    REDUCTION(ROW, scan) \
    REDUCTION(ROW, exscan) \
    ROW(reduce_scatter, (const void* s, void* r, const int* ns, type_t t, op_t op, ), (s, r, ns, t, op, ), \
        .op = (qpchain_handle)op, .send = BLOCKS(s, t, .counts = ns), .receive = PLAIN(r, 0, t)) \
    ROOTED(ROW, gather) \
    ROOTED(ROW, scatter) \
    ROW(gatherv, (const void* s, int sn, type_t st, void* r, const int* rns, const int* rds, type_t rt, int root, ), \
        (s, sn, st, r, rns, rds, rt, root, ), \
        .root = root, .send = PLAIN(s, sn, st), .receive = BLOCKS(r, rt, .counts = rns, .displacements = rds)) \
    ROW(scatterv, (const void* s, const int* sns, const int* sds, type_t st, void* r, int rn, type_t rt, int root, ), \
        (s, sns, sds, st, r, rn, rt, root, ), \
        .root = root, .send = BLOCKS(s, st, .counts = sns, .displacements = sds), .receive = PLAIN(r, rn, rt)) \
    EVEN(ROW, allgather) \
    EVEN(ROW, alltoall) \
    EVEN(ROW, neighbor_allgather) \
    EVEN(ROW, neighbor_alltoall) \
    GATHER_V(ROW, allgatherv) \
    GATHER_V(ROW, neighbor_allgatherv) \
    EXCHANGE_V(ROW, alltoallv) \
    EXCHANGE_V(ROW, neighbor_alltoallv) \
    EXCHANGE_W(ROW, alltoallw, int, displacements) \
    EXCHANGE_W(ROW, neighbor_alltoallw, MPI_Aint, wide_displacements)

#define OPEN(...) __VA_ARGS__
#define BLOCKING(parameters) (OPEN parameters ompi_communicator_t* comm, mca_coll_base_module_t* module)
#define NONBLOCKING(parameters) \
    (OPEN parameters ompi_communicator_t* comm, ompi_request_t** request, mca_coll_base_module_t* module)
#define PERSISTENT(parameters) \
    (OPEN parameters ompi_communicator_t* comm, struct ompi_info_t* info, ompi_request_t** request, \
     mca_coll_base_module_t* module)

#define CALL_BELOW(function, ...) self->below->coll_##function(__VA_ARGS__, self->below->coll_##function##_module)
#define DEFINE_CHAIN(function, name, signature, filling, run, ...) \
    static int chain_##function signature { \
        qpchain_module* self = (qpchain_module*)module; \
        struct qpchain_arguments arguments = {.collective = qpchain_##name, OPEN filling}; \
        drop_ignored(&arguments, comm); \
        const int result = run; \
        if (__builtin_expect(result != qpchain_passed_down, 1)) return result; \
        return self->below->coll_##function == NULL ? refuse_to_pass_down(#function) : CALL_BELOW(function, __VA_ARGS__); \
    }
#define DEFINE_CHAINS(name, parameters, names, ...) \
    DEFINE_CHAIN(name, name, BLOCKING(parameters), (__VA_ARGS__), \
                 qpchain_run(self->communicator, &arguments), OPEN names comm) \
    DEFINE_CHAIN(i##name, name, NONBLOCKING(parameters), (__VA_ARGS__), \
                 qpchain_request_start(self, comm, &arguments, request), OPEN names comm, request) \
    DEFINE_CHAIN(name##_init, name, PERSISTENT(parameters), (__VA_ARGS__), \
                 qpchain_request_prepare(self, comm, &arguments, info, request), OPEN names comm, info, request)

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
#define SET_CHAIN(function) module->coll_##function = chain_##function;
#define SET_FALLBACK(function) module->coll_##function = fallback_##function;
#define TRIM(function) if (below->coll_##function == NULL) module->coll_##function = NULL;
#define INSTALL_CHAINS(name, ...) EACH_FORM(SET_CHAIN, name)
#define INSTALL_FALLBACKS(name, ...) EACH_FORM(SET_FALLBACK, name)
#define TRIM_FALLBACKS(name, ...) EACH_FORM(TRIM, name)

COLLECTIVES(DEFINE_CHAINS)
COLLECTIVES(DEFINE_FALLBACKS)

void qpchain_install_chains(mca_coll_base_module_t* module) {
    COLLECTIVES(INSTALL_CHAINS)
}

void qpchain_install_fallbacks(mca_coll_base_module_t* module) {
    COLLECTIVES(INSTALL_FALLBACKS)
}

void qpchain_trim_fallbacks(mca_coll_base_module_t* module, const mca_coll_base_comm_coll_t* below) {
    COLLECTIVES(TRIM_FALLBACKS)
}
/* clang-format on */

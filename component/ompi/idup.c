/* Tells the allreduces of MPI_Comm_idup from the application's, and from another idup's.
 *
 * Open MPI starts them from its progress loop, so their order differs between ranks, and they come
 * through the same function as the application's. Two things identify one. An attribute's copy
 * function numbers each duplicate, in the order of the application's calls. And the allreduce's
 * buffers lie in a context that points to the duplicate and counts its rounds. */
#include "component/ompi/internals.h"

#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "ompi/attribute/attribute.h"

/* The layout with which the private context in Open MPI's comm_cid.c begins. */
struct context {
    opal_object_t object;
    ompi_communicator_t* duplicate;
    void* handle;
    ompi_communicator_t* parent;
    void* bridge;
    void* allreduce;
    int agreed_id;
    int proposed_id;
#if OPAL_ENABLE_FT_MPI
    int epoch;
#endif
    int first_id;
    int is_free_here;
    int is_free_everywhere;
    int leaders[2];
    int round;
    int activation;
};

extern opal_class_t ompi_comm_cid_context_t_class;

/* A communicator that has copied its parent's attributes, and may come from MPI_Comm_idup. */
struct duplicate {
    qpchain_module* parent;
    uint64_t number;
};

/* The attribute is a communicator's module. Before it has one, it is a struct duplicate, whose
 * address is marked by adding one. */
static int attribute_key = MPI_KEYVAL_INVALID;

static bool is_marked(const void* attribute) {
    return (uintptr_t)attribute % 2 == 1;
}

static struct duplicate* duplicate_of(ompi_communicator_t* comm) {
    void* attribute = NULL;
    int found = 0;
    ompi_attr_get_c(comm->c_keyhash, attribute_key, &attribute, &found);
    return found && is_marked(attribute) ? (void*)((char*)attribute - 1) : NULL;
}

static bool set_attribute(ompi_communicator_t* comm, void* value) {
    return ompi_attr_set_c(COMM_ATTR, comm, &comm->c_keyhash, attribute_key, value, true) ==
           OMPI_SUCCESS;
}

static int number_duplicate(MPI_Comm parent, int key, void* state, void* value, void* copy,
                            int* is_copied QPCHAIN_NEW_COMMUNICATOR) {
    (void)parent, (void)key, (void)state;
    *is_copied = value != NULL && !is_marked(value);
    if (!*is_copied) return MPI_SUCCESS;
    struct duplicate* duplicate = malloc(sizeof *duplicate);
    if (duplicate == NULL) return MPI_ERR_NO_MEM;
    qpchain_module* module = value;
    OBJ_RETAIN(module);
    /* Relaxed, here and below: Open MPI's locks order the steps of making a communicator. */
    *duplicate =
        (struct duplicate){module, __atomic_add_fetch(&module->idups, 1, __ATOMIC_RELAXED)};
    __atomic_add_fetch(&module->pending_duplicates, 1, __ATOMIC_RELAXED);
    *(void**)copy = (char*)duplicate + 1;
    return MPI_SUCCESS;
}

/* A blocking call gives its number back before it returns. MPI_Comm_create_group, which copies
 * attributes too, need not be in the same order with an idup on all ranks. */
static void end_duplicate(ompi_communicator_t* comm, struct duplicate* duplicate, bool is_idup) {
    set_attribute(comm, NULL);
    if (!is_idup) __atomic_sub_fetch(&duplicate->parent->idups, 1, __ATOMIC_RELAXED);
    __atomic_sub_fetch(&duplicate->parent->pending_duplicates, 1, __ATOMIC_RELAXED);
    OBJ_RELEASE(duplicate->parent);
    free(duplicate);
}

void qpchain_idup_note_made(ompi_communicator_t* comm) {
    struct duplicate* duplicate = duplicate_of(comm);
    if (duplicate != NULL) end_duplicate(comm, duplicate, false);
}

bool qpchain_idup_open(void) {
    const ompi_attribute_fn_ptr_union_t copy = {.attr_communicator_copy_fn = number_duplicate};
    const ompi_attribute_fn_ptr_union_t forget = {.attr_communicator_delete_fn =
                                                      MPI_COMM_NULL_DELETE_FN};
    return ompi_attr_create_keyval(COMM_ATTR, copy, forget, &attribute_key, NULL,
                                   OMPI_KEYVAL_PREDEFINED, NULL) == OMPI_SUCCESS;
}

void qpchain_idup_close(void) {
    ompi_attr_free_keyval(COMM_ATTR, &attribute_key, true);
}

bool qpchain_idup_watch(qpchain_module* module, ompi_communicator_t* comm) {
    return set_attribute(comm, module);
}

/* Where the input would lie in a context, given the output and the operation. 0 if nowhere. */
static size_t input_offset(const struct qpchain_arguments* arguments) {
    const uintptr_t input = (uintptr_t)arguments->send.address;
    const uintptr_t output = (uintptr_t)arguments->receive.address;
    if (arguments->op == (qpchain_handle)MPI_MAX) {
        /* Open MPI 6 activates a communicator with the most ranks that any node has of it. */
        if (OMPI_MAJOR_VERSION >= 6 && output == input + sizeof(int))
            return offsetof(struct context, activation);
        return output + sizeof(int) == input ? offsetof(struct context, proposed_id) : 0;
    }
    if (output == input) return offsetof(struct context, activation);
    return output == input + sizeof(int) ? offsetof(struct context, is_free_here) : 0;
}

/* Through the kernel, because the memory around an application's buffer need not be readable. */
static bool read_context(const char* address, struct context* context) {
    const struct iovec to = {context, sizeof *context};
    const struct iovec from = {(void*)address, sizeof *context};
    const ssize_t bytes = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
    if (bytes >= 0 || errno == EFAULT) return bytes == sizeof *context;
    /* A container may forbid the call. */
    memcpy(context, address, sizeof *context);
    return true;
}

uint64_t qpchain_idup_label(qpchain_module* module, ompi_communicator_t* comm,
                            const struct qpchain_arguments* arguments) {
    if (arguments->collective != qpchain_allreduce || arguments->send.count != 1 ||
        arguments->send.type != (qpchain_handle)MPI_INT ||
        (arguments->op != (qpchain_handle)MPI_MAX && arguments->op != (qpchain_handle)MPI_MIN)) {
        return 0;
    }
    /* Should a release of Open MPI hide its allreduces from us, they at least stay apart from the
     * application's other ones. */
    const uint64_t unidentified = qpchain_side_label;
    if (__atomic_load_n(&module->pending_duplicates, __ATOMIC_RELAXED) == 0) return unidentified;
    const size_t offset = input_offset(arguments);
    struct context context;
    if (offset == 0 || !read_context((const char*)arguments->send.address - offset, &context) ||
        context.object.obj_class != &ompi_comm_cid_context_t_class || context.parent != comm ||
        context.object.obj_reference_count <= 0) {
        return unidentified;
    }
    struct duplicate* duplicate = duplicate_of(context.duplicate);
    if (duplicate == NULL) return unidentified;

    /* Only MPI_Comm_idup gives the duplicate its info this early. MPI_Comm_dup's allreduces keep
     * the application's order, and are cheaper without a stream each. */
    const bool is_blocking = context.duplicate->super.s_info == NULL;
    const bool is_last = offset == offsetof(struct context, activation);
    const uint64_t label = duplicate->number << 24 | (is_last ? 0 : (uint64_t)context.round + 1);
    if (is_blocking || is_last) end_duplicate(context.duplicate, duplicate, !is_blocking);
    return is_blocking ? unidentified : label;
}

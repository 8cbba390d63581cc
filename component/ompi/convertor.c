/* Packs and unpacks any range of a buffer's bytes with Open MPI's convertor. */
#include "component/ompi/internals.h"

#include "ompi/datatype/ompi_datatype.h"

/* A long double complex. */
enum { longest_basic_element = 32 };

struct qpchain_convertor {
    opal_convertor_t state;
    bool packs;
};

struct qpchain_convertor* qpchain_ompi_convertor_create(bool packs, const void* address,
                                                        size_t count, ompi_datatype_t* type) {
    struct qpchain_convertor* convertor = malloc(sizeof *convertor);
    if (convertor == NULL) return NULL;
    convertor->packs = packs;
    OBJ_CONSTRUCT(&convertor->state, opal_convertor_t);
    if (packs) {
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &type->super, count,
                                                 address, 0, &convertor->state);
    } else {
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &type->super, count,
                                                 address, 0, &convertor->state);
    }
    /* The convertor has checked `address`, which may be MPI_BOTTOM or lie outside the buffer. */
    const ptrdiff_t first_byte = type->super.true_lb;
    if (first_byte != 0 && qpchain_ompi_on_device((const void*)((intptr_t)address + first_byte)))
        qpchain_series_use_device(&convertor->state);
    return convertor;
}

void qpchain_ompi_convertor_destroy(struct qpchain_convertor* convertor) {
    OBJ_DESTRUCT(&convertor->state);
    free(convertor);
}

/* Returns how many of the next `bytes` it has moved. */
static size_t step(opal_convertor_t* state, bool packs, void* packed, size_t bytes) {
    struct iovec piece = {.iov_base = packed, .iov_len = bytes};
    uint32_t pieces = 1;
    const size_t before = state->bConverted;
    if (bytes > 0)
        (packs ? opal_convertor_pack : opal_convertor_unpack)(state, &piece, &pieces, &bytes);
    return state->bConverted - before;
}

/* Open MPI packs only whole basic elements, so a copy of the convertor packs the one that `offset`
 * lies in. The convertor itself stays at the last boundary, since the rest of that element may not
 * have been received yet. */
static size_t pack_split_element(opal_convertor_t* state, size_t offset, char* packed,
                                 size_t bytes) {
    char elements[2 * longest_basic_element];
    const size_t skipped = offset - state->bConverted;
    opal_convertor_t copy;
    OBJ_CONSTRUCT(&copy, opal_convertor_t);
    opal_convertor_clone(state, &copy, 1);
    const size_t length = step(&copy, true, elements, sizeof elements);
    OBJ_DESTRUCT(&copy);
    if (length <= skipped) return 0;
    if (bytes > length - skipped) bytes = length - skipped;
    memcpy(packed, elements + skipped, bytes);
    step(state, true, elements, skipped + bytes);
    return bytes;
}

bool qpchain_ompi_convert(struct qpchain_convertor* convertor, size_t offset, void* packed,
                          size_t bytes) {
    opal_convertor_t* state = &convertor->state;
    const size_t slack = convertor->packs ? longest_basic_element - 1 : 0;
    if (offset < state->bConverted || offset - state->bConverted > slack) {
        size_t position = offset;
        if (opal_convertor_set_position(state, &position) != OPAL_SUCCESS) return false;
    }
    for (char* next = packed; bytes > 0;) {
        size_t moved = offset == state->bConverted ? step(state, convertor->packs, next, bytes) : 0;
        if (moved == 0 && convertor->packs) moved = pack_split_element(state, offset, next, bytes);
        if (moved == 0) return false;
        offset += moved;
        next += moved;
        bytes -= moved;
    }
    return true;
}

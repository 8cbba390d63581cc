/* Datatypes and operations. */
#include "component/ompi/internals.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/op/op.h"

struct qpchain_type_layout qpchain_ompi_layout_of(ompi_datatype_t* type) {
    const opal_datatype_t* layout = &type->super;
    return (struct qpchain_type_layout){
        .size = layout->size,
        .extent = layout->ub - layout->lb,
        .true_lower_bound = layout->true_lb,
        .true_extent = layout->true_ub - layout->true_lb,
        .contiguous = (layout->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0 &&
                      layout->true_ub - layout->true_lb == (ptrdiff_t)layout->size,
        .predefined = ompi_datatype_is_predefined(type) != 0,
        /* Open MPI keeps a split basic element in a buffer of 16 bytes. */
        .converts_only_whole = (layout->bdt_used >> opal_datatype_long_double_complex.id & 1) != 0};
}

enum qpchain_number_kind qpchain_ompi_number_kind_of(ompi_datatype_t* type) {
    if (!ompi_datatype_is_predefined(type) || type->id < 0 ||
        type->id >= OMPI_DATATYPE_MAX_PREDEFINED) {
        return qpchain_not_a_number;
    }
    /* Open MPI's own table has these as unsigned, and Fortran's 16-byte reals as long double. */
    if (type == MPI_AINT || type == MPI_OFFSET || type == MPI_COUNT) return qpchain_signed;
#if OMPI_HAVE_FORTRAN_REAL16
    if (type == MPI_REAL16) return qpchain_quad_real;
#endif
#if OMPI_HAVE_FORTRAN_COMPLEX32
    if (type == MPI_COMPLEX32) return qpchain_quad_complex;
#endif
    switch (ompi_op_ddt_map[type->id]) {
        case OMPI_OP_BASE_TYPE_INT8_T:
        case OMPI_OP_BASE_TYPE_INT16_T:
        case OMPI_OP_BASE_TYPE_INT32_T:
        case OMPI_OP_BASE_TYPE_INT64_T:
        case OMPI_OP_BASE_TYPE_LONG:
        case OMPI_OP_BASE_TYPE_INTEGER:
        case OMPI_OP_BASE_TYPE_INTEGER1:
        case OMPI_OP_BASE_TYPE_INTEGER2:
        case OMPI_OP_BASE_TYPE_INTEGER4:
        case OMPI_OP_BASE_TYPE_INTEGER8: return qpchain_signed;
        case OMPI_OP_BASE_TYPE_UINT8_T:
        case OMPI_OP_BASE_TYPE_UINT16_T:
        case OMPI_OP_BASE_TYPE_UINT32_T:
        case OMPI_OP_BASE_TYPE_UINT64_T:
        case OMPI_OP_BASE_TYPE_UNSIGNED_LONG:
        case OMPI_OP_BASE_TYPE_LOGICAL:
        case OMPI_OP_BASE_TYPE_BOOL:
        case OMPI_OP_BASE_TYPE_BYTE: return qpchain_unsigned;
#if OMPI_MAJOR_VERSION >= 5
        case OMPI_OP_BASE_TYPE_SHORT_FLOAT:
#endif
        case OMPI_OP_BASE_TYPE_FLOAT:
        case OMPI_OP_BASE_TYPE_DOUBLE:
        case OMPI_OP_BASE_TYPE_LONG_DOUBLE:
        case OMPI_OP_BASE_TYPE_REAL:
        case OMPI_OP_BASE_TYPE_REAL2:
        case OMPI_OP_BASE_TYPE_REAL4:
        case OMPI_OP_BASE_TYPE_REAL8:
        case OMPI_OP_BASE_TYPE_DOUBLE_PRECISION: return qpchain_real;
        case OMPI_OP_BASE_TYPE_C_FLOAT_COMPLEX:
        case OMPI_OP_BASE_TYPE_C_DOUBLE_COMPLEX:
        case OMPI_OP_BASE_TYPE_C_LONG_DOUBLE_COMPLEX: return qpchain_complex;
        case OMPI_OP_BASE_TYPE_FLOAT_INT:
        case OMPI_OP_BASE_TYPE_DOUBLE_INT:
        case OMPI_OP_BASE_TYPE_LONG_DOUBLE_INT: return qpchain_real_and_int;
        case OMPI_OP_BASE_TYPE_SHORT_INT:
        case OMPI_OP_BASE_TYPE_2INT:
        case OMPI_OP_BASE_TYPE_LONG_INT: return qpchain_signed_and_int;
        case OMPI_OP_BASE_TYPE_2INTEGER:
            return type->super.size == 2 * sizeof(int) ? qpchain_signed_and_int
                                                       : qpchain_not_a_number;
        case OMPI_OP_BASE_TYPE_2REAL:
        case OMPI_OP_BASE_TYPE_2DOUBLE_PRECISION: return qpchain_real_and_real;
        default: return qpchain_not_a_number;
    }
}

enum qpchain_operation qpchain_ompi_operation_of(ompi_op_t* op) {
    if (!ompi_op_is_intrinsic(op)) return qpchain_user;
    switch (op->o_f_to_c_index) {
        case OMPI_OP_BASE_FORTRAN_MAX: return qpchain_max;
        case OMPI_OP_BASE_FORTRAN_MIN: return qpchain_min;
        case OMPI_OP_BASE_FORTRAN_SUM: return qpchain_sum;
        case OMPI_OP_BASE_FORTRAN_PROD: return qpchain_prod;
        case OMPI_OP_BASE_FORTRAN_LAND: return qpchain_land;
        case OMPI_OP_BASE_FORTRAN_BAND: return qpchain_band;
        case OMPI_OP_BASE_FORTRAN_LOR: return qpchain_lor;
        case OMPI_OP_BASE_FORTRAN_BOR: return qpchain_bor;
        case OMPI_OP_BASE_FORTRAN_LXOR: return qpchain_lxor;
        case OMPI_OP_BASE_FORTRAN_BXOR: return qpchain_bxor;
        case OMPI_OP_BASE_FORTRAN_MAXLOC: return qpchain_maxloc;
        case OMPI_OP_BASE_FORTRAN_MINLOC: return qpchain_minloc;
        default: return qpchain_user;
    }
}

bool qpchain_ompi_commutes(ompi_op_t* op) {
    return ompi_op_is_commute(op);
}

void qpchain_ompi_reduce(ompi_op_t* op, const void* in, void* inout, size_t count,
                         ompi_datatype_t* type) {
    ompi_op_reduce(op, (void*)in, inout, count, type);
}

void qpchain_ompi_retain(void* object) {
    OBJ_RETAIN(object);
}

void qpchain_ompi_release(void* object) {
    OBJ_RELEASE(object);
}

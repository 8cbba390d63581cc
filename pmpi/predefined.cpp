#include "pmpi/predefined.hpp"

#include <bit>
#include <cstdint>
#include <tuple>

#include "pmpi/layouts.hpp"

namespace qpchain::pmpi {
namespace {

template <class... Operations>
constexpr unsigned set_of(Operations... operations) {
    return ((1U << static_cast<unsigned>(operations)) | ...);
}

// The groups of the standard's table of operations and types.
constexpr unsigned for_complex = set_of(Operation::sum, Operation::prod);
constexpr unsigned for_reals = for_complex | set_of(Operation::max, Operation::min);
constexpr unsigned for_bytes = set_of(Operation::band, Operation::bor, Operation::bxor);
constexpr unsigned for_logicals = set_of(Operation::land, Operation::lor, Operation::lxor);
constexpr unsigned for_integers = for_reals | for_bytes;
constexpr unsigned for_c_integers = for_integers | for_logicals;
constexpr unsigned for_pairs = set_of(Operation::maxloc, Operation::minloc);

template <class Integer>
NumberType integer(MPI_Datatype type, unsigned operations = for_c_integers) {
    constexpr std::array with_sign{Element::int8, Element::int16, Element::int32, Element::int64};
    constexpr std::array without{Element::uint8, Element::uint16, Element::uint32, Element::uint64};
    const auto& elements = std::is_signed_v<Integer> ? with_sign : without;
    return {type, elements[std::countr_zero(sizeof(Integer))], operations};
}

// The usual ones come first.
std::vector<NumberType> all_number_types() {
    return {
        {MPI_DOUBLE, Element::float64, for_reals},
        integer<int>(MPI_INT),
        {MPI_FLOAT, Element::float32, for_reals},
        {MPI_DOUBLE_PRECISION, Element::float64, for_reals},
        integer<std::int32_t>(MPI_INTEGER, for_integers),
        integer<unsigned char>(MPI_BYTE, for_bytes),
        // Not in the standard's table, but libraries take it, and OSU's benchmarks sum it.
        integer<char>(MPI_CHAR),
        integer<long>(MPI_LONG),
        integer<long long>(MPI_LONG_LONG),
        integer<unsigned>(MPI_UNSIGNED),
        integer<unsigned long>(MPI_UNSIGNED_LONG),
        integer<unsigned long long>(MPI_UNSIGNED_LONG_LONG),
        integer<short>(MPI_SHORT),
        integer<unsigned short>(MPI_UNSIGNED_SHORT),
        integer<signed char>(MPI_SIGNED_CHAR),
        integer<unsigned char>(MPI_UNSIGNED_CHAR),
        integer<std::int8_t>(MPI_INT8_T),
        integer<std::int16_t>(MPI_INT16_T),
        integer<std::int32_t>(MPI_INT32_T),
        integer<std::int64_t>(MPI_INT64_T),
        integer<std::uint8_t>(MPI_UINT8_T),
        integer<std::uint16_t>(MPI_UINT16_T),
        integer<std::uint32_t>(MPI_UINT32_T),
        integer<std::uint64_t>(MPI_UINT64_T),
        integer<MPI_Aint>(MPI_AINT, for_integers),
        integer<MPI_Offset>(MPI_OFFSET, for_integers),
        integer<MPI_Count>(MPI_COUNT, for_integers),
        integer<bool>(MPI_C_BOOL, for_logicals),
        integer<bool>(MPI_CXX_BOOL, for_logicals),
        // Only the library knows which bits its Fortran compiler takes for true.
        {MPI_LOGICAL, std::nullopt, for_logicals},
        {MPI_REAL, Element::float32, for_reals},
        {MPI_LONG_DOUBLE, Element::long_double, for_reals},
        {MPI_C_FLOAT_COMPLEX, Element::complex_float32, for_complex},
        {MPI_C_DOUBLE_COMPLEX, Element::complex_float64, for_complex},
        {MPI_C_LONG_DOUBLE_COMPLEX, Element::complex_long_double, for_complex},
        {MPI_CXX_FLOAT_COMPLEX, Element::complex_float32, for_complex},
        {MPI_CXX_DOUBLE_COMPLEX, Element::complex_float64, for_complex},
        {MPI_CXX_LONG_DOUBLE_COMPLEX, Element::complex_long_double, for_complex},
        {MPI_COMPLEX, Element::complex_float32, for_complex},
        {MPI_DOUBLE_COMPLEX, Element::complex_float64, for_complex},
        {MPI_DOUBLE_INT, Element::float64_int32, for_pairs},
        {MPI_FLOAT_INT, Element::float32_int32, for_pairs},
        {MPI_LONG_INT, Element::int64_int32, for_pairs},
        {MPI_2INT, Element::int32_int32, for_pairs},
        {MPI_SHORT_INT, Element::int16_int32, for_pairs},
        {MPI_LONG_DOUBLE_INT, Element::long_double_int32, for_pairs},
        {MPI_2INTEGER, Element::int32_int32, for_pairs},
        {MPI_2REAL, Element::float32_float32, for_pairs},
        {MPI_2DOUBLE_PRECISION, Element::float64_float64, for_pairs},
    // The rest are optional.
#ifdef MPI_INTEGER8
        integer<std::int8_t>(MPI_INTEGER1, for_integers),
        integer<std::int16_t>(MPI_INTEGER2, for_integers),
        integer<std::int32_t>(MPI_INTEGER4, for_integers),
        integer<std::int64_t>(MPI_INTEGER8, for_integers),
#endif
#ifdef MPI_LOGICAL8
        {MPI_LOGICAL1, std::nullopt, for_logicals},
        {MPI_LOGICAL2, std::nullopt, for_logicals},
        {MPI_LOGICAL4, std::nullopt, for_logicals},
        {MPI_LOGICAL8, std::nullopt, for_logicals},
#endif
#ifdef MPI_REAL8
        {MPI_REAL4, Element::float32, for_reals},
        {MPI_REAL8, Element::float64, for_reals},
#endif
#ifdef MPI_COMPLEX16
        {MPI_COMPLEX8, Element::complex_float32, for_complex},
        {MPI_COMPLEX16, Element::complex_float64, for_complex},
#endif
#ifdef MPI_REAL16
        {MPI_REAL16, Element::float128, for_reals},
#endif
#ifdef MPI_COMPLEX32
        {MPI_COMPLEX32, Element::complex_float128, for_complex},
#endif
#ifdef MPI_REAL2
        {MPI_REAL2, Element::float16, for_reals},
#endif
#ifdef MPIX_C_FLOAT16
        {MPIX_C_FLOAT16, Element::float16, for_reals},
#endif
#ifdef MPIX_BFLOAT16
        {MPIX_BFLOAT16, Element::bfloat16, for_reals},
#endif
    };
}

}  // namespace

Operation operation_of(MPI_Op op) {
    const std::pair<MPI_Op, Operation> known[]{
        {MPI_SUM, Operation::sum},       {MPI_MAX, Operation::max},
        {MPI_MIN, Operation::min},       {MPI_PROD, Operation::prod},
        {MPI_LAND, Operation::land},     {MPI_BAND, Operation::band},
        {MPI_LOR, Operation::lor},       {MPI_BOR, Operation::bor},
        {MPI_LXOR, Operation::lxor},     {MPI_BXOR, Operation::bxor},
        {MPI_MAXLOC, Operation::maxloc}, {MPI_MINLOC, Operation::minloc},
        {MPI_OP_NULL, Operation::none},  {MPI_REPLACE, Operation::none},
        {MPI_NO_OP, Operation::none},    {MPI_Op{}, Operation::none},
#ifdef MPIX_EQUAL
        {MPIX_EQUAL, Operation::none},
#endif
    };
    for (const auto& [handle, operation] : known) {
        if (handle == op) return operation;
    }
    return Operation::user;
}

NumberTypes::NumberTypes() {
    for (NumberType& each : all_number_types()) {
        // A type that this build of the library lacks is null, or has no size.
        int bytes = 0;
        if (each.type != MPI_DATATYPE_NULL) PMPI_Type_size(each.type, &bytes);
        if (bytes <= 0) continue;
        // Fortran's default kinds can be wider than usual.
        if (each.element && qpchain::size_of(*each.element) != static_cast<std::size_t>(bytes))
            each.element.reset();
        types_.push_back(each);
    }
}

const NumberType* NumberTypes::find_alike(MPI_Datatype type) const {
    if (const NumberType* named = find(type)) return named;
    int bytes = 0;
    PMPI_Type_size(type, &bytes);
    // At 16 bytes, two kinds of real have the same size.
    const std::tuple<int, int, MPI_Datatype> alike[]{
        {MPI_COMBINER_F90_INTEGER, 1, MPI_INT8_T},
        {MPI_COMBINER_F90_INTEGER, 2, MPI_INT16_T},
        {MPI_COMBINER_F90_INTEGER, 4, MPI_INT32_T},
        {MPI_COMBINER_F90_INTEGER, 8, MPI_INT64_T},
        {MPI_COMBINER_F90_REAL, 4, MPI_FLOAT},
        {MPI_COMBINER_F90_REAL, 8, MPI_DOUBLE},
        {MPI_COMBINER_F90_COMPLEX, 8, MPI_C_FLOAT_COMPLEX},
        {MPI_COMBINER_F90_COMPLEX, 16, MPI_C_DOUBLE_COMPLEX}};
    const int combiner = Envelope(type).combiner;
    for (const auto& [kind, size, named] : alike) {
        if (kind == combiner && size == bytes) return find(named);
    }
    return nullptr;
}

}  // namespace qpchain::pmpi

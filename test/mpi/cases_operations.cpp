// Every predefined operation on every predefined type that MPI allows it for.
#include <algorithm>
#include <climits>
#include <complex>
#include <cstring>
#include <vector>

#include "test/mpi/calls.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

// Longer than any vector register, and not a multiple of one.
constexpr int element_count = 131;

struct NamedOperation {
    MPI_Op handle;
    const char* name;
};
using Operations = std::vector<NamedOperation>;

Operations operator+(Operations left, const Operations& right) {
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

const Operations arithmetic{{MPI_SUM, "MPI_SUM"}, {MPI_PROD, "MPI_PROD"}};
const Operations ordering{{MPI_MAX, "MPI_MAX"}, {MPI_MIN, "MPI_MIN"}};
const Operations logical{{MPI_LAND, "MPI_LAND"}, {MPI_LOR, "MPI_LOR"}, {MPI_LXOR, "MPI_LXOR"}};
const Operations bitwise{{MPI_BAND, "MPI_BAND"}, {MPI_BOR, "MPI_BOR"}, {MPI_BXOR, "MPI_BXOR"}};
const Operations locating{{MPI_MAXLOC, "MPI_MAXLOC"}, {MPI_MINLOC, "MPI_MINLOC"}};

// A kind of type says how to make an element from random bits, and what an operation gives.

// Over the whole range, so that sums and products wrap and the sign matters. A quarter are zero.
template <class T>
struct Integer {
    using Element = T;
    static T make(std::uint64_t bits) { return bits >> 62 == 0 ? 0 : static_cast<T>(bits); }
    static T apply(MPI_Op op, T a, T b) {
        if (op == MPI_SUM) return static_cast<T>(static_cast<std::uint64_t>(a) + b);
        if (op == MPI_PROD) return static_cast<T>(static_cast<std::uint64_t>(a) * b);
        if (op == MPI_MAX) return std::max(a, b);
        if (op == MPI_MIN) return std::min(a, b);
        if (op == MPI_LAND) return a && b;
        if (op == MPI_LOR) return a || b;
        if (op == MPI_LXOR) return !a != !b;
        if (op == MPI_BAND) return a & b;
        if (op == MPI_BOR) return a | b;
        return a ^ b;
    }
};

template <class T>
struct Truth : Integer<T> {
    static T make(std::uint64_t bits) { return bits % 3 != 0; }
};

// Small multiples of a half, so that results are exact in any order.
template <class T>
struct Real {
    using Element = T;
    static T make(std::uint64_t bits) { return static_cast<T>(static_cast<int>(bits % 9) - 4) / 2; }
    static T apply(MPI_Op op, T a, T b) {
        if (op == MPI_SUM) return a + b;
        if (op == MPI_PROD) return a * b;
        return (op == MPI_MAX) == (a > b) ? a : b;
    }
};

template <class T>
struct Complex {
    using Element = std::complex<T>;
    static Element make(std::uint64_t bits) {
        return {Real<T>::make(bits), Real<T>::make(bits >> 32)};
    }
    static Element apply(MPI_Op op, Element a, Element b) { return op == MPI_SUM ? a + b : a * b; }
};

// Few distinct values, so that ties are common and the lower index has to win.
template <class Value, class Index = int>
struct Located {
    struct Element {
        Value value;
        Index index;
        bool operator==(const Element&) const = default;
    };
    static Element make(std::uint64_t bits) {
        return {static_cast<Value>(static_cast<int>(bits % 3) - 1),
                static_cast<Index>(static_cast<int>((bits >> 32) % 100) - 20)};
    }
    static Element apply(MPI_Op op, Element a, Element b) {
        if (a.value == b.value) return a.index < b.index ? a : b;
        return (op == MPI_MAXLOC) == (a.value > b.value) ? a : b;
    }
};

// A kind with its C++ type erased, so that one loop serves them all.
struct Kind {
    std::size_t bytes;
    void (*make)(void* element, int rank, int index);
    bool (*is_result)(const void* element, MPI_Op op, int index);
};

template <class K>
constexpr Kind kind{sizeof(typename K::Element),
                    [](void* element, int rank, int index) {
                        *static_cast<typename K::Element*>(element) = K::make(mix(rank, index));
                    },
                    [](const void* element, MPI_Op op, int index) {
                        auto result = K::make(mix(0, index));
                        for (int rank = 1; rank < world_size(); ++rank) {
                            result = K::apply(op, result, K::make(mix(rank, index)));
                        }
                        return result == *static_cast<const typename K::Element*>(element);
                    }};

void check_operation(const Kind& of, MPI_Datatype type, const NamedOperation& op, int count) {
    static std::size_t turn = 0;
    const Form form = all_forms[++turn % form_count];
    const bool in_place = turn % 4 == 0;
    Blob input(count * of.bytes);
    for (int index = 0; index < count; ++index) {
        of.make(&input[index * of.bytes], world_rank(), index);
    }
    Blob output = in_place ? input : Blob(input.size());
    allreduce.run(form, in_place ? MPI_IN_PLACE : input.data(), output.data(), count, type,
                  op.handle, MPI_COMM_WORLD);
    for (int index = 0; index < count; ++index) {
        if (of.is_result(&output[index * of.bytes], op.handle, index)) continue;
        std::array<char, MPI_MAX_OBJECT_NAME> name{};
        int length = 0;
        MPI_Type_get_name(type, name.data(), &length);
        return fail(cat(op.name, " of ", name.data(), " in ", name_of(Collective::allreduce, form),
                        ": element ", index, " of ", count, " is wrong"));
    }
}

MPI_Datatype fortran_real(int digits) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_f90_real(digits, MPI_UNDEFINED, &type);
    return type;
}

MPI_Datatype fortran_integer(int digits) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_f90_integer(digits, &type);
    return type;
}

struct TypeRow {
    Kind kind;
    Operations operations;
    std::vector<MPI_Datatype> types;
};

std::vector<TypeRow> predefined_types() {
    const Operations real = arithmetic + ordering;
    const Operations integer = real + bitwise;
    const Operations c_integer = integer + logical;
    return {
        // MPI_CHAR is not for arithmetic, says MPI, but Open MPI allows it and OSU relies on that.
        {kind<Integer<std::int8_t>>, c_integer, {MPI_CHAR, MPI_SIGNED_CHAR, MPI_INT8_T}},
        {kind<Integer<std::uint8_t>>, c_integer, {MPI_UNSIGNED_CHAR, MPI_UINT8_T}},
        {kind<Integer<std::int16_t>>, c_integer, {MPI_SHORT, MPI_INT16_T}},
        {kind<Integer<std::uint16_t>>, c_integer, {MPI_UNSIGNED_SHORT, MPI_UINT16_T}},
        {kind<Integer<std::int32_t>>, c_integer, {MPI_INT, MPI_INT32_T}},
        {kind<Integer<std::uint32_t>>, c_integer, {MPI_UNSIGNED, MPI_UINT32_T}},
        {kind<Integer<std::int64_t>>, c_integer, {MPI_LONG, MPI_LONG_LONG, MPI_INT64_T}},
        {kind<Integer<std::uint64_t>>,
         c_integer,
         {MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT64_T}},
        {kind<Integer<std::int8_t>>, integer, {MPI_INTEGER1}},
        {kind<Integer<std::int16_t>>, integer, {MPI_INTEGER2}},
        {kind<Integer<std::int32_t>>, integer, {MPI_INTEGER, MPI_INTEGER4, fortran_integer(9)}},
        {kind<Integer<std::int64_t>>, integer, {MPI_INTEGER8, MPI_AINT, MPI_OFFSET, MPI_COUNT}},
        {kind<Integer<std::uint8_t>>, bitwise, {MPI_BYTE}},
        {kind<Truth<std::uint8_t>>, logical, {MPI_C_BOOL, MPI_CXX_BOOL}},
        {kind<Truth<std::uint32_t>>, logical, {MPI_LOGICAL}},
#ifdef MPI_LOGICAL1
        {kind<Truth<std::uint8_t>>, logical, {MPI_LOGICAL1}},
        {kind<Truth<std::uint16_t>>, logical, {MPI_LOGICAL2}},
        {kind<Truth<std::uint32_t>>, logical, {MPI_LOGICAL4}},
        {kind<Truth<std::uint64_t>>, logical, {MPI_LOGICAL8}},
#endif
        {kind<Real<float>>, real, {MPI_FLOAT, MPI_REAL, MPI_REAL4}},
        {kind<Real<double>>, real, {MPI_DOUBLE, MPI_DOUBLE_PRECISION, MPI_REAL8, fortran_real(15)}},
        {kind<Real<long double>>, real, {MPI_LONG_DOUBLE}},
#ifdef __SIZEOF_FLOAT128__
        {kind<Real<__float128>>, real, {MPI_REAL16}},
        {kind<Complex<__float128>>, arithmetic, {MPI_COMPLEX32}},
#endif
        {kind<Complex<float>>,
         arithmetic,
         {MPI_C_FLOAT_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX, MPI_COMPLEX8}},
        {kind<Complex<double>>,
         arithmetic,
         {MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX16}},
        {kind<Complex<long double>>,
         arithmetic,
         {MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX}},
        {kind<Located<float>>, locating, {MPI_FLOAT_INT}},
        {kind<Located<double>>, locating, {MPI_DOUBLE_INT}},
        {kind<Located<long double>>, locating, {MPI_LONG_DOUBLE_INT}},
        {kind<Located<short>>, locating, {MPI_SHORT_INT}},
        {kind<Located<int>>, locating, {MPI_2INT, MPI_2INTEGER}},
        {kind<Located<long>>, locating, {MPI_LONG_INT}},
        {kind<Located<float, float>>, locating, {MPI_2REAL}},
        {kind<Located<double, double>>, locating, {MPI_2DOUBLE_PRECISION}},
    };
}

// The amount is the number of elements.
const Case operations("operations", element_count, [](int count) {
    for (const TypeRow& row : predefined_types()) {
        for (MPI_Datatype type : row.types) {
            for (const NamedOperation& op : row.operations) {
                check_operation(row.kind, type, op, count);
            }
        }
    }
});

const Case signedness("signedness", [] {
    long least = world_rank() == 0 ? -1 : 1;
    allreduce(MPI_IN_PLACE, &least, 1, MPI_LONG, MPI_MIN, MPI_COMM_WORLD);
    expect(least == -1, cat("the least long is ", least));
    unsigned long most = world_rank() == 0 ? ULONG_MAX : 1;
    allreduce(MPI_IN_PLACE, &most, 1, MPI_UNSIGNED_LONG, MPI_MAX, MPI_COMM_WORLD);
    expect(most == ULONG_MAX, cat("the greatest unsigned long is ", most));
});

}  // namespace
}  // namespace qpchain::mpi_test

// Every kernel of every instruction set that this CPU runs, against one-element formulas.
#include "engine/host/kernels/kernels.hpp"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdio>
#include <limits>
#include <vector>

#include "support/bytes.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain {
namespace {

using Op = Operation;

#if __LDBL_MANT_DIG__ == 113
using Quad = long double;
#else
using Quad = __float128;
#endif

// Appends a value, with `padding` in the bytes that an x87 long double leaves unused.
template <class T>
void put(Blob& blob, T value, int padding) {
    std::byte bytes[sizeof value];
    std::memcpy(bytes, &value, sizeof value);
    if constexpr (std::is_same_v<T, long double> && __LDBL_MANT_DIG__ == 64)
        std::memset(bytes + 10, padding, sizeof value - 10);
    append(blob, bytes);
}

template <class A, class B>
void put(Blob& blob, std::pair<A, B> value, int padding) {
    put(blob, value.first, padding);
    put(blob, value.second, padding);
}

struct Example {
    Op operation;
    Element element;
    Blob left, right, expected;
};

enum class Output { separate, over_left, over_right };

// Reduces `count` elements from `first` on, `shift` bytes off a cache line, between guard bytes.
void check_slice(const Example& example, InstructionSet set, Output output, std::size_t first,
                 std::size_t count, std::size_t shift) {
    const std::size_t size = size_of(example.element);
    const std::size_t bytes = count * size;
    const auto slice = [&](const Blob& blob) { return blob.data() + first * size; };
    // Inputs end with their allocations, so that a sanitizer sees a read past the end.
    const Blob left(slice(example.left), slice(example.left) + bytes);
    const Blob right(slice(example.right), slice(example.right) + bytes);
    Blob guarded(bytes + 4 * cache_line, std::byte{0xa5});
    const std::size_t at =
        cache_line + (shift - reinterpret_cast<std::uintptr_t>(guarded.data())) % cache_line;
    Blob wanted = guarded;
    std::copy_n(slice(example.expected), bytes, wanted.data() + at);

    std::byte* const out = guarded.data() + at;
    if (output != Output::separate)
        std::copy_n((output == Output::over_left ? left : right).data(), bytes, out);
    find_kernel(example.operation, example.element, set)(
        out, output == Output::over_left ? out : left.data(),
        output == Output::over_right ? out : right.data(), count);
    if (std::memcmp(guarded.data(), wanted.data(), wanted.size()) != 0)
        throw Error(std::string(name_of(example.operation)) + " on element " +
                    std::to_string(static_cast<int>(example.element)) + " with " +
                    std::string(name_of(set)) + " is wrong in " + std::to_string(count) +
                    " elements from " + std::to_string(first));
}

void check_example(const Example& example) {
    EXPECT(find_kernel(example.operation, example.element) != nullptr);
    const std::size_t count = example.left.size() / size_of(example.element);
    for (const auto set :
         {InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512}) {
        if (set > best_instruction_set()) continue;
        for (const auto output : {Output::separate, Output::over_left, Output::over_right}) {
            for (const std::size_t shift : {0, 1, 8, 16, 61})
                check_slice(example, set, output, 0, count, shift);
            for (std::size_t length = 0; length <= 130; ++length)
                check_slice(example, set, output, length, length, length);
        }
        for (std::size_t i = 0; i < std::min<std::size_t>(count, 700); ++i)
            check_slice(example, set, Output::separate, i, 1, 0);
    }
}

// Tries every ordered pair of `values`, repeated until the widest loops and their ends all run.
template <class T, class Formula>
void check(Op operation, Element element, const std::vector<T>& values, Formula formula) {
    Example example{operation, element, {}, {}, {}};
    std::size_t count = 0;
    while (count < 300 || example.left.size() < 3 * KiB) {
        for (const T& a : values) {
            for (const T& b : values) {
                put(example.left, a, 0x11);
                put(example.right, b, 0x22);
                put(example.expected, static_cast<T>(formula(operation, a, b)), 0);
                ++count;
            }
        }
    }
    EXPECT_EQUAL(example.left.size(), count * size_of(element));
    check_example(example);
}

template <class T>
T integer_formula(Op operation, T a, T b) {
    T wrapped = 0;
    switch (operation) {
        case Op::max: return std::max(a, b);
        case Op::min: return std::min(a, b);
        case Op::sum: __builtin_add_overflow(a, b, &wrapped); return wrapped;
        case Op::prod: __builtin_mul_overflow(a, b, &wrapped); return wrapped;
        case Op::land: return a != 0 && b != 0;
        case Op::lor: return a != 0 || b != 0;
        case Op::lxor: return (a != 0) != (b != 0);
        case Op::band: return a & b;
        case Op::bor: return a | b;
        default: return a ^ b;
    }
}

template <class T, Element element>
void integers() {
    using Limits = std::numeric_limits<T>;
    std::vector<T> values{0, 1, 2, T(-1), T(200), Limits::min(), Limits::max(), Limits::max() / 2};
    values.push_back(static_cast<T>(T{1} << (4 * sizeof(T))));
    for (std::uint64_t i = 0; i < 4; ++i) values.push_back(static_cast<T>(mix(1, i)));
    for (const Op operation : {Op::max, Op::min, Op::sum, Op::prod, Op::land, Op::lor, Op::lxor,
                               Op::band, Op::bor, Op::bxor})
        check(operation, element, values, integer_formula<T>);
}

template <class T>
bool not_a_number(T value) {
    return std::isnan(static_cast<long double>(value));
}

template <class T>
T standard(T value) {
    return not_a_number(value) ? static_cast<T>(std::nan("")) : value;
}

template <class T>
T real_formula(Op operation, T a, T b) {
    if (operation == Op::sum) return standard(a + b);
    if (operation == Op::prod) return standard(a * b);
    if (not_a_number(a) || not_a_number(b)) return static_cast<T>(std::nan(""));
    const bool a_is_lower = a == b ? std::signbit(static_cast<long double>(a)) : a < b;
    return a_is_lower == (operation == Op::min) ? a : b;
}

// A NaN whose payload survives conversion to any real type.
const double marked_nan = -std::nan("0x4000000000000");

// By search, because numeric_limits does not know __float128.
template <class T>
T smallest() {
    T value = 1;
    while (value / 2 != 0) value /= 2;
    return value;
}

template <class T>
T largest_power() {
    T value = 1;
    while (value * 2 != T(INFINITY)) value *= 2;
    return value;
}

template <class T, Element element>
void reals() {
    const std::vector<T> values{0,
                                -T{0},
                                1,
                                -1,
                                T{1} / 3,
                                T(1e16),
                                T(3e38),
                                T(1e-42),
                                INFINITY,
                                -INFINITY,
                                NAN,
                                T(marked_nan),
                                T(-2.5),
                                smallest<T>(),
                                -3 * smallest<T>(),
                                largest_power<T>()};
    for (const Op operation : {Op::max, Op::min, Op::sum, Op::prod})
        check(operation, element, values, real_formula<T>);
}

template <class T>
struct CComplex {
    using Type [[gnu::mode(TC)]] = _Complex float;
};
template <>
struct CComplex<float> {
    using Type = _Complex float;
};
template <>
struct CComplex<double> {
    using Type = _Complex double;
};
template <>
struct CComplex<long double> {
    using Type = _Complex long double;
};

template <class T>
std::pair<T, T> complex_formula(Op operation, std::pair<T, T> x, std::pair<T, T> y) {
    if (operation == Op::sum) return {standard(x.first + y.first), standard(x.second + y.second)};
    // Volatile, so that no compiler fuses a product with the sum.
    const volatile T products[] = {x.first * y.first, x.second * y.second, x.first * y.second,
                                   x.second * y.first};
    const std::pair<T, T> plain{products[0] - products[1], products[2] + products[3]};
    if (!not_a_number(plain.first) && !not_a_number(plain.second)) return plain;
    // The compiler's own operator. It may fuse, so it is no judge of ordinary numbers.
    using C = typename CComplex<T>::Type;
    const C product = C{x.first, x.second} * C{y.first, y.second};
    return {standard<T>(__real__ product), standard<T>(__imag__ product)};
}

template <class T, Element element>
void complexes() {
    std::vector<std::pair<T, T>> values;
    for (const T real : {-T{0}, T{1} / 3, T{-11} / 7, T(INFINITY), T(marked_nan)})
        for (const T imaginary : {T{0}, T{1} / 3, T{9} / 13}) values.emplace_back(real, imaginary);
    for (const Op operation : {Op::sum, Op::prod})
        check(operation, element, values, complex_formula<T>);

    values.clear();
    const T special[] = {0, -T{0}, -2, smallest<T>(), largest_power<T>(), INFINITY, -INFINITY, NAN};
    for (const T real : special)
        for (const T imaginary : special) values.emplace_back(real, imaginary);
    for (const Op operation : {Op::sum, Op::prod})
        check(operation, element, values, complex_formula<T>);
}

template <class Pair>
Pair pair_formula(Op operation, Pair a, Pair b) {
    if (not_a_number(a.first) != not_a_number(b.first)) return not_a_number(a.first) ? a : b;
    if (not_a_number(a.first) || a.first == b.first) return a.second < b.second ? a : b;
    return (a.first < b.first) == (operation == Op::minloc) ? a : b;
}

template <class Value, class Index, Element element>
void pairs() {
    using Limits = std::numeric_limits<Value>;
    std::vector<std::pair<Value, Index>> values{{-Value{0}, 3}, {Limits::quiet_NaN(), 4}};
    if constexpr (std::is_floating_point_v<Value>) values.emplace_back(marked_nan, 2);
    for (const Value value : {Limits::lowest(), Value{-1}, Value{0}, Value{7}, Limits::max()})
        for (const Index index : {-5, -2, 0, 70000}) values.emplace_back(value, index);
    for (const Op operation : {Op::maxloc, Op::minloc})
        check(operation, element, values, pair_formula<std::pair<Value, Index>>);
}

TEST_CASE(every_integer_type) {
    integers<std::int8_t, Element::int8>();
    integers<std::uint8_t, Element::uint8>();
    integers<std::int16_t, Element::int16>();
    integers<std::uint16_t, Element::uint16>();
    integers<std::int32_t, Element::int32>();
    integers<std::uint32_t, Element::uint32>();
    integers<std::int64_t, Element::int64>();
    integers<std::uint64_t, Element::uint64>();
}

TEST_CASE(every_real_type) {
    reals<float, Element::float32>();
    reals<double, Element::float64>();
    reals<long double, Element::long_double>();
    reals<Quad, Element::float128>();
}

TEST_CASE(every_complex_type) {
    complexes<float, Element::complex_float32>();
    complexes<double, Element::complex_float64>();
    complexes<long double, Element::complex_long_double>();
    complexes<Quad, Element::complex_float128>();
}

TEST_CASE(every_pair_type) {
    pairs<float, std::int32_t, Element::float32_int32>();
    pairs<double, std::int32_t, Element::float64_int32>();
    pairs<std::int64_t, std::int32_t, Element::int64_int32>();
    pairs<std::int32_t, std::int32_t, Element::int32_int32>();
    pairs<std::int16_t, std::int32_t, Element::int16_int32>();
    pairs<long double, std::int32_t, Element::long_double_int32>();
    pairs<float, float, Element::float32_float32>();
    pairs<double, double, Element::float64_float64>();
}

template <class Visit>
void for_each_kernel(Visit visit) {
    for (int element = 0; element <= static_cast<int>(Element::float64_float64); ++element)
        for (int operation = 0; operation <= static_cast<int>(Op::user); ++operation)
            if (const Kernel kernel = find_kernel(Op(operation), Element(element)))
                visit(Op(operation), Element(element), kernel);
}

TEST_CASE(only_valid_operations_have_kernels) {
    std::printf("Instruction sets tested: up to %s\n", name_of(best_instruction_set()).data());
    int found = 0;
    for_each_kernel([&](Op, Element, Kernel) { ++found; });
    EXPECT_EQUAL(found, 8 * 10 + 6 * 4 + 4 * 2 + 8 * 2);
}

// Bytes drawn from these few make many NaNs, zeros, subnormals and ties.
Blob awkward_bytes(std::size_t size, std::uint64_t seed) {
    constexpr std::uint8_t choices[] = {0, 0, 0, 0, 0x80, 0xff, 0xff, 0x7f};
    Blob blob(size);
    for (std::size_t i = 0; i < size; ++i) blob[i] = std::byte{choices[mix(seed, i) % 8]};
    return blob;
}

TEST_CASE(bits_ignore_operand_order_split_and_instruction_set) {
    for_each_kernel([](Op operation, Element element, Kernel kernel) {
        constexpr std::size_t count = 3000;
        const std::size_t bytes = count * size_of(element);
        Example example{operation, element, awkward_bytes(bytes, 1), awkward_bytes(bytes, 2),
                        Blob(bytes)};
        kernel(example.expected.data(), example.right.data(), example.left.data(), count);
        check_example(example);
    });
}

// Fortran programs often trap on these.
TEST_CASE(ordinary_numbers_raise_no_exception) {
    const std::vector<float> in(2 * 37, 1.5F);
    std::vector<float> out(in.size());
    std::feclearexcept(FE_ALL_EXCEPT);
    for (const Element element :
         {Element::float32, Element::complex_float32, Element::float32_float32})
        for (const Op operation : {Op::max, Op::min, Op::sum, Op::prod, Op::minloc})
            if (const Kernel kernel = find_kernel(operation, element))
                kernel(out.data(), in.data(), in.data(), 37);
    EXPECT_EQUAL(std::fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), 0);
}

TEST_CASE(operations_have_their_mpi_names) {
    EXPECT(name_of(Op::sum) == "MPI_SUM");
    EXPECT(name_of(Op::bxor) == "MPI_BXOR");
    EXPECT(name_of(Op::minloc) == "MPI_MINLOC");
    EXPECT(name_of(Op{200}) == "an unknown operation");
}

}  // namespace
}  // namespace qpchain

// Reduction kernels for MPI's predefined operations, on packed elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "chain/operation.hpp"

namespace qpchain {

// Booleans and Fortran logicals are unsigned integers of their size. A pair is a value and then
// an index with no padding between or after them, as MPI packs it.
enum class Element : std::uint8_t {
    int8,
    uint8,
    int16,
    uint16,
    int32,
    uint32,
    int64,
    uint64,
    float16,  // IEEE 754 binary16
    bfloat16,
    float32,
    float64,
    long_double,
    float128,
    complex_float32,
    complex_float64,
    complex_long_double,
    complex_float128,
    float32_int32,
    float64_int32,
    int64_int32,
    int32_int32,
    int16_int32,
    long_double_int32,
    float32_float32,
    float64_float64,
};

std::size_t size_of(Element element);

// The baseline is SSE2 on x86-64, and NEON on Arm. `avx2` includes F16C.
enum class InstructionSet : std::uint8_t { baseline, avx2, avx512 };

std::string_view name_of(InstructionSet instructions);
// The widest that this CPU runs.
InstructionSet best_instruction_set();

// Null if the operation is not defined on the element, or the compiler lacks the element's type.
// `instructions` must be no wider than best_instruction_set().
//
// out[i] = left[i] op right[i]. `out` is exactly one of the inputs or overlaps neither. Any
// alignment will do. Integers wrap, and the bits do not depend on the instruction set, on
// how a vector is split into calls, or on which operand is the left one. To that end:
// - a result that is NaN is the standard quiet NaN, and the padding of a long double is zero;
// - max and min give NaN if either operand is one, and put -0 below +0;
// - maxloc and minloc prefer a NaN to any number, and among equal values the lower index;
// - a sum or a product of 16-bit floats is the exact result rounded to nearest, ties to even, with
//   subnormals kept, whatever the thread's floating-point modes;
// - a complex product is (ac - bd, ad + bc), each step rounded; as in C (Annex G), where both
//   parts come out NaN, an infinite operand or an overflow still gives an infinity.
Kernel find_kernel(Operation operation, Element element,
                   InstructionSet instructions = best_instruction_set());

}  // namespace qpchain

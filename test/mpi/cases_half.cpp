// Reductions on the 16-bit floats that the MPI library defines.
#include <algorithm>
#include <bit>
#include <vector>

#include "test/mpi/calls.hpp"
#include "test/mpi/harness.hpp"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

namespace qpchain::mpi_test {
namespace {

using Half = std::uint16_t;

struct HalfType {
    const char* name;
    MPI_Datatype handle;
    int fraction_bits;

    // Exact for the numbers used here.
    Half from(int number) const {
        if (number == 0) return 0;
        const auto magnitude = static_cast<unsigned>(std::abs(number));
        const int exponent = static_cast<int>(std::bit_width(magnitude)) - 1;
        const int bias = (1 << (14 - fraction_bits)) - 1;
        return (number < 0 ? 0x8000 : 0) + ((exponent + bias - 1) << fraction_bits) +
               (magnitude << fraction_bits >> exponent);
    }
    Half infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }
    Half quiet_nan() const { return infinity() | 1 << (fraction_bits - 1); }
};

std::vector<HalfType> half_types() {
    std::vector<HalfType> types{
#ifdef MPIX_C_FLOAT16
        {"MPIX_C_FLOAT16", MPIX_C_FLOAT16, 10},
#endif
#ifdef MPIX_BFLOAT16
        {"MPIX_BFLOAT16", MPIX_BFLOAT16, 7},
#endif
#ifdef MPI_REAL2
        {"MPI_REAL2", MPI_REAL2, 10},
#endif
    };
    // A library may name a type that its compilers lacked.
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    std::erase_if(types, [](const HalfType& type) {
        int bytes = 0;
        return type.handle == MPI_DATATYPE_NULL ||
               MPI_Pack_size(1, type.handle, MPI_COMM_SELF, &bytes) != MPI_SUCCESS || bytes != 2;
    });
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    return types;
}

// Whole numbers that no order of operands makes inexact, on up to 5 ranks.
void reduce_exactly(const HalfType& type, int count, Form form) {
    const auto input = [](int rank, int index) {
        const int magnitude = 1 + static_cast<int>(mix(rank, index) % 3);
        return mix(index, rank) % 2 == 0 ? magnitude : -magnitude;
    };
    const auto check = [&](MPI_Op op, const char* name, auto apply) {
        std::vector<Half> own(count);
        std::vector<Half> wanted(count);
        for (int index = 0; index < count; ++index) {
            own[index] = type.from(input(world_rank(), index));
            int result = input(0, index);
            for (int rank = 1; rank < world_size(); ++rank)
                result = apply(result, input(rank, index));
            wanted[index] = type.from(result);
        }
        std::vector<Half> results(count);
        allreduce.run(form, own.data(), results.data(), count, type.handle, op, MPI_COMM_WORLD);
        expect(results == wanted, cat("the ", name, " of ", count, ' ', type.name, " is wrong"));
    };
    check(MPI_SUM, "sum", std::plus<>());
    check(MPI_PROD, "product", std::multiplies<>());
    check(MPI_MAX, "maximum", [](int a, int b) { return std::max(a, b); });
    check(MPI_MIN, "minimum", [](int a, int b) { return std::min(a, b); });
}

// The libraries' own operations keep a NaN's payload or drop the NaN, so this also shows whose
// kernels ran.
void reduce_edges(const HalfType& type) {
    const auto check = [&](MPI_Op op, Half first, Half second, Half others, Half wanted) {
        Half value = world_rank() == 0 ? first : world_rank() == 1 ? second : others;
        allreduce(MPI_IN_PLACE, &value, 1, type.handle, op, MPI_COMM_WORLD);
        expect(value == wanted,
               cat(type.name, " with bits ", first, " and ", second, " gives ", value));
    };
    // From here on, only even numbers exist.
    const int sparse = 2 << type.fraction_bits;
    check(MPI_SUM, type.from(sparse), type.from(1), 0, type.from(sparse));
    check(MPI_SUM, type.from(sparse + 2), type.from(1), 0, type.from(sparse + 4));
    check(MPI_SUM, 1, 2, 0, 3);
    check(MPI_PROD, type.infinity() - 1, type.from(2), type.from(1), type.infinity());
    check(MPI_MIN, 0, 0x8000, 0, 0x8000);
    for (MPI_Op op : {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN})
        check(op, type.from(1), 0xffff, type.from(1), type.quiet_nan());
}

const Case half_precision("half_precision", [] {
    require(world_size() >= 2 && world_size() <= 5, "2 to 5 ranks");
    const std::vector<HalfType> types = half_types();
    require(!types.empty(), "an MPI library with a 16-bit float");
    for (const HalfType& type : types) {
        note(cat("reducing ", type.name));
        for (const int count : {1, 131, 200'003})
            for (const Form form : all_forms) reduce_exactly(type, count, form);
        reduce_edges(type);
    }
});

}  // namespace
}  // namespace qpchain::mpi_test

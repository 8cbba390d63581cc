// What the reducing tasks of a chain compute.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace qpchain {

enum class Operation : std::uint8_t {
    none,
    max,
    min,
    sum,
    prod,
    land,
    band,
    lor,
    bor,
    lxor,
    bxor,
    maxloc,
    minloc,
    user,
};

// MPI's name: "MPI_SUM".
constexpr std::string_view name_of(Operation operation) {
    constexpr std::array<std::string_view, 14> names{
        "MPI_OP_NULL", "MPI_MAX",    "MPI_MIN",    "MPI_SUM",         "MPI_PROD",
        "MPI_LAND",    "MPI_BAND",   "MPI_LOR",    "MPI_BOR",         "MPI_LXOR",
        "MPI_BXOR",    "MPI_MAXLOC", "MPI_MINLOC", "a user operation"};
    const auto index = static_cast<std::size_t>(operation);
    return index < names.size() ? names[index] : "an unknown operation";
}

// out[i] = left[i] op right[i], on packed elements.
using Kernel = void (*)(void* out, const void* left, const void* right, std::size_t count);

}  // namespace qpchain

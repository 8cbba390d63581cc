// The names that calls carry in messages, reports and parameters.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/text.hpp"

namespace qpchain {

enum class Collective : std::uint8_t {
    barrier,
    bcast,
    reduce,
    allreduce,
    gather,
    gatherv,
    scatter,
    scatterv,
    allgather,
    allgatherv,
    alltoall,
    alltoallv,
    alltoallw,
    reduce_scatter,
    reduce_scatter_block,
    scan,
    exscan,
    neighbor_allgather,
    neighbor_allgatherv,
    neighbor_alltoall,
    neighbor_alltoallv,
    neighbor_alltoallw,
};

inline constexpr std::size_t collective_count = 22;

inline constexpr std::array<std::string_view, collective_count> collective_names{
    "barrier",
    "bcast",
    "reduce",
    "allreduce",
    "gather",
    "gatherv",
    "scatter",
    "scatterv",
    "allgather",
    "allgatherv",
    "alltoall",
    "alltoallv",
    "alltoallw",
    "reduce_scatter",
    "reduce_scatter_block",
    "scan",
    "exscan",
    "neighbor_allgather",
    "neighbor_allgatherv",
    "neighbor_alltoall",
    "neighbor_alltoallv",
    "neighbor_alltoallw"};

enum class Form : std::uint8_t { blocking, nonblocking, persistent };

inline constexpr std::size_t form_count = 3;

constexpr std::string_view name_of(Collective collective) {
    return collective_names[static_cast<std::size_t>(collective)];
}

// Whether one of a call's buffers, at the root at least, holds a block for every rank.
constexpr bool has_block_for_each_rank(Collective collective) {
    return collective >= Collective::gather && collective <= Collective::reduce_scatter_block;
}

// allreduce, iallreduce or allreduce_init.
inline std::string name_of(Collective collective, Form form) {
    std::string name(form == Form::nonblocking ? "i" : "");
    name += name_of(collective);
    if (form == Form::persistent) name += "_init";
    return name;
}

// The reverse, in any letter case and with or without MPI_ or MPIX_.
inline std::optional<std::pair<Collective, Form>> call_named(std::string_view text) {
    std::string name = lower_case(text);
    for (const std::string_view prefix : {"mpi_", "mpix_"})
        if (name.starts_with(prefix)) name.erase(0, prefix.size());
    for (std::size_t index = 0; index < collective_count; ++index)
        for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent})
            if (name == name_of(static_cast<Collective>(index), form))
                return std::pair(static_cast<Collective>(index), form);
    return std::nullopt;
}

}  // namespace qpchain

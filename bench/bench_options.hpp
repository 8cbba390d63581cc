// The command line of qpchain-bench.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "chain/collective.hpp"

namespace qpchain::bench {

struct Benchmark {
    Collective collective;
    Form form;
};

enum class Type : std::uint8_t { mpi_char, mpi_int, mpi_float, mpi_double };
enum class BufferUse : std::uint8_t { same, rewrite, rotate };
// What the application does between starting a call and waiting for it.
enum class Pause : std::uint8_t { none, sleep, spin };

struct Options {
    std::vector<Benchmark> benchmarks;
    std::vector<std::size_t> sizes;  // in bytes, each a whole number of elements
    Type type = Type::mpi_float;
    BufferUse buffers = BufferUse::same;
    Pause overlap = Pause::none;
    int pause_percent = 100;
    int root = 0;
    int calls = 0;    // in each trial; 0 for as many as fit in trial_ms
    int warmup = -1;  // negative for about one trial's worth
    int trials = 9;
    int trial_ms = 5;
    bool in_place = false;
    bool check_every_call = false;
    bool back_to_back = false;
    bool to_last_rank = false;
    bool compare = false;
    bool costs = false;
    bool full = false;
    bool csv = false;
    std::string answer;  // to --help or --version: print it and stop
};

std::size_t size_of(Type type);
std::string_view name_of(Type type);

// Throws an Error that names the argument at fault.
Options parse_options(int argc, char** argv, int ranks);

}  // namespace qpchain::bench

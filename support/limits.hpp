// What the process's resource limits still allow. The program and the MPI library need their share,
// so a transport asks before it takes much.
#pragma once

#include <cstdint>
#include <string_view>

namespace qpchain {

// Throws an Error that names `purpose` unless `bytes` more can be mapped under `ulimit -v` and
// `ulimit -d`.
void require_address_space(std::uint64_t bytes, std::string_view purpose);

// How many more files can be opened under `ulimit -n`.
std::uint64_t spare_descriptors();

}  // namespace qpchain

// ThreadSanitizer knows memory by its address, so it sees no race on a ring that each in-process
// rank has mapped for itself. In a program that links one_address.cpp with --wrap=mmap and
// --wrap=munmap, all who map the same part of a shared file get the same address.
#pragma once

#include <cstdint>

namespace qpchain::unit {

// How many calls of mmap were answered with an earlier mapping.
std::uint64_t mappings_reused();

}  // namespace qpchain::unit

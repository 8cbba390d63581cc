// Valgrind's memcheck sees only what this process writes. It would report the use of data that a
// peer or a device has put in place.
#pragma once

#include <cstdlib>
#include <cstring>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#endif

#include "support/bytes.hpp"

namespace qpchain {

// Valgrind preloads this library into every process that it runs with that tool.
inline bool is_under_memcheck() {
    const char* preloaded = std::getenv("LD_PRELOAD");
    return preloaded != nullptr && std::strstr(preloaded, "/vgpreload_memcheck-") != nullptr;
}

// For memory that a device is about to write. Does nothing in a build without Valgrind's header.
inline void mark_as_defined([[maybe_unused]] Bytes memory) {
#ifdef VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE
    (void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(memory.data(), memory.size());
#endif
}

}  // namespace qpchain

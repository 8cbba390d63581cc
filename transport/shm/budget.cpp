#include "transport/shm/budget.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <limits>

#include "support/cpu.hpp"

namespace qpchain {
namespace {

std::uint64_t unbacked_bytes_between(std::uintptr_t begin, std::uintptr_t end) {
    const std::size_t page = page_size();
    std::uint64_t unbacked = 0;
    std::array<unsigned char, 4096> states{};
    for (std::uintptr_t at = begin; at < end; at += states.size() * page) {
        const std::size_t pages = std::min(states.size(), (end - at) / page);
        if (mincore(reinterpret_cast<void*>(at), pages * page, states.data()) != 0) states.fill(0);
        unbacked += page * std::count_if(states.begin(), states.begin() + pages,
                                         [](unsigned char state) { return (state & 1) == 0; });
    }
    return unbacked;
}

}  // namespace

ShmBudget shm_budget(const ShmOptions& options, std::uint64_t promised_bytes) {
    struct statvfs space {};
    if (statvfs(options.directory.c_str(), &space) != 0)
        throw system_failure("cannot inspect " + options.directory);
    if (space.f_blocks == 0)
        return {std::numeric_limits<std::uint64_t>::max(),
                options.directory + " has no size limit"};
    const std::uint64_t free_bytes = std::uint64_t{space.f_bavail} * space.f_frsize;
    return {(free_bytes - std::min(free_bytes, promised_bytes)) / 2 / options.local_ranks,
            cat(options.directory, " has ", format_bytes(free_bytes),
                " free, the MPI library may still need ", format_bytes(promised_bytes), ", and ",
                options.local_ranks, " ranks share half of the rest")};
}

std::uint64_t unbacked_mapped_bytes(const std::string& directory) {
    struct stat status {};
    if (stat(directory.c_str(), &status) != 0) throw system_failure("cannot inspect " + directory);
    std::uint64_t bytes = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        std::uintptr_t begin = 0;
        std::uintptr_t end = 0;
        unsigned major = 0;
        unsigned minor = 0;
        // Only shared, writable mappings match: "7f00-7f80 rw-s 00000000 00:1a 42 /dev/shm/name".
        // NOLINTNEXTLINE(cert-err34-c): the kernel's numbers are in range.
        if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " rw-s %*x %x:%x", &begin, &end,
                        &major, &minor) == 4 &&
            makedev(major, minor) == status.st_dev) {
            bytes += unbacked_bytes_between(begin, end);
        }
    }
    return bytes;
}

}  // namespace qpchain

#include "test/unit/harness/one_address.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <list>
#include <mutex>

namespace qpchain::unit {
namespace {

struct SharedMapping {
    dev_t device;
    ino_t file;
    off_t offset;
    std::size_t bytes;
    void* address;
    unsigned users;
};

std::mutex mappings_lock;
std::list<SharedMapping> shared_mappings;
std::uint64_t reuses = 0;

}  // namespace

decltype(mmap) real_mmap asm("__real_mmap");
decltype(munmap) real_munmap asm("__real_munmap");
decltype(mmap) wrapped_mmap asm("__wrap_mmap");
decltype(munmap) wrapped_munmap asm("__wrap_munmap");

// A segment's owner maps each part first, whole and writable.
void* wrapped_mmap(void* hint, std::size_t bytes, int rights, int flags, int file,
                   off_t offset) noexcept {
    struct stat status {};
    if ((flags & MAP_SHARED) == 0 || fstat(file, &status) != 0)
        return real_mmap(hint, bytes, rights, flags, file, offset);
    const std::lock_guard lock(mappings_lock);
    for (SharedMapping& each : shared_mappings) {
        if (each.device != status.st_dev || each.file != status.st_ino || each.offset != offset)
            continue;
        // A second address would hide races without a word, so this fails instead.
        if (bytes > each.bytes) {
            errno = EINVAL;
            return MAP_FAILED;
        }
        ++each.users;
        ++reuses;
        return each.address;
    }
    void* const address = real_mmap(hint, bytes, rights, flags, file, offset);
    if (address != MAP_FAILED)
        shared_mappings.push_back({status.st_dev, status.st_ino, offset, bytes, address, 1});
    return address;
}

int wrapped_munmap(void* address, std::size_t bytes) noexcept {
    const std::lock_guard lock(mappings_lock);
    for (auto each = shared_mappings.begin(); each != shared_mappings.end(); ++each) {
        if (each->address != address) continue;
        if (--each->users > 0) return 0;
        bytes = each->bytes;
        shared_mappings.erase(each);
        break;
    }
    return real_munmap(address, bytes);
}

std::uint64_t mappings_reused() {
    const std::lock_guard lock(mappings_lock);
    return reuses;
}

}  // namespace qpchain::unit

#include "transport/shm/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "support/cpu.hpp"
#include "support/error.hpp"
#include "support/limits.hpp"
#include "support/text.hpp"

namespace qpchain::shm {
namespace {

// Enough for the MPI library and for the pairs that take the next transport.
constexpr std::uint64_t address_space_left_to_others = 32 * MiB;

}  // namespace

std::size_t round_to_pages(std::size_t bytes) {
    return round_up(bytes, page_size());
}

Mapping::Mapping(const FileDescriptor& file, std::uint64_t offset, std::size_t bytes, bool writable)
    : bytes_(bytes), offset_(offset) {
    struct stat status {};
    if (fstat(file.get(), &status) != 0) throw system_failure("cannot inspect shared memory");
    const auto size = static_cast<std::uint64_t>(status.st_size);
    if (offset > size || bytes > size - offset) {
        throw Error("the peer named shared memory outside its segment");
    }
    require_address_space(bytes + address_space_left_to_others, "shared memory");
    void* address = mmap(nullptr, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
                         file.get(), static_cast<off_t>(offset));
    if (address == MAP_FAILED) throw system_failure("cannot map shared memory");
    data_ = static_cast<std::byte*>(address);
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(offset_, other.offset_);
    return *this;
}

Mapping::~Mapping() {
    if (data_ != nullptr) munmap(data_, bytes_);
}

FileDescriptor create_unnamed_file(const std::string& directory) {
    // O_EXCL: the file can never be given a name.
    FileDescriptor file(
        open(directory.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file) throw system_failure("cannot create shared memory in " + directory);
    return file;
}

void require_room(std::size_t bytes, const ShmBudget& budget, std::uint64_t spent) {
    if (bytes > budget.bytes - spent) {
        throw Error(cat("no room for ", format_bytes(bytes), " in a budget of ",
                        format_bytes(budget.bytes), ": ", budget.reason));
    }
}

void reserve_pages(const FileDescriptor& file, std::uint64_t offset, std::size_t bytes,
                   const std::string& directory) {
    int problem = EINTR;
    while (problem == EINTR)
        problem =
            posix_fallocate(file.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes));
    if (problem != 0)
        throw system_failure(cat("cannot reserve ", format_bytes(bytes), " in ", directory),
                             problem);
}

Segment::Segment(const ShmOptions& options)
    : directory_(options.directory),
      file_(create_unnamed_file(directory_)),
      budget_(shm_budget(options, unbacked_mapped_bytes(directory_))) {}

Mapping Segment::reserve(std::size_t bytes) {
    bytes = round_to_pages(bytes);
    require_room(bytes, budget_, size_);
    reserve_pages(file_, size_, bytes, directory_);
    Mapping mapping(file_, size_, bytes, true);
    size_ += bytes;
    return mapping;
}

FileDescriptor open_peer_segment(pid_t process, int descriptor) {
    const std::string path = cat("/proc/", process, "/fd/", descriptor);
    // In another PID namespace the path names some unrelated file, which must not be disturbed.
    struct stat status {};
    if (stat(path.c_str(), &status) != 0) throw system_failure("cannot open " + path);
    if (!S_ISREG(status.st_mode) || status.st_nlink != 0) {
        throw Error(path + " is not the peer's shared memory");
    }
    FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (!file) throw system_failure("cannot open " + path);
    return file;
}

}  // namespace qpchain::shm

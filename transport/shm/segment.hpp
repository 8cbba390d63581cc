// A process's shared memory: one file that grows as pools and rings are added.
//
// The file never has a name, so a killed job leaves nothing behind and no other job can come
// across it. Peers open it through /proc, which only the same user may do.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <utility>

#include "support/bytes.hpp"
#include "support/file_descriptor.hpp"
#include "transport/shm/budget.hpp"

namespace qpchain::shm {

class Mapping {
public:
    Mapping() = default;
    // Throws unless the range lies inside the file, where no access can raise SIGBUS.
    Mapping(const FileDescriptor& file, std::uint64_t offset, std::size_t bytes, bool writable);
    Mapping(Mapping&& other) noexcept { *this = std::move(other); }
    Mapping& operator=(Mapping&& other) noexcept;
    ~Mapping();

    std::byte* data() const { return data_; }
    std::uint64_t offset() const { return offset_; }

private:
    std::byte* data_ = nullptr;
    std::size_t bytes_ = 0;
    std::uint64_t offset_ = 0;
};

class Segment {
public:
    explicit Segment(const ShmOptions& options);

    // Zeroed memory whose pages are reserved now: a spent budget or a full file system is an Error
    // here.
    Mapping reserve(std::size_t bytes);
    std::uint64_t spare_bytes() const { return budget_.bytes - size_; }
    int descriptor() const { return file_.get(); }

private:
    std::string directory_;
    FileDescriptor file_;
    ShmBudget budget_;
    std::uint64_t size_ = 0;
};

// Each of these throws an Error that says why it fails.
FileDescriptor create_unnamed_file(const std::string& directory);
void require_room(std::size_t bytes, const ShmBudget& budget, std::uint64_t spent = 0);
void reserve_pages(const FileDescriptor& file, std::uint64_t offset, std::size_t bytes,
                   const std::string& directory);
FileDescriptor open_peer_segment(pid_t process, int descriptor);

std::size_t round_to_pages(std::size_t bytes);

}  // namespace qpchain::shm

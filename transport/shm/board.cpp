#include "transport/shm/board.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "support/error.hpp"
#include "transport/shm/budget.hpp"
#include "transport/shm/ring_pair.hpp"

namespace qpchain::shm {
namespace {

std::uint64_t inode_of(const FileDescriptor& file) {
    struct stat status {};
    if (fstat(file.get(), &status) != 0) throw system_failure("cannot inspect shared memory");
    return status.st_ino;
}

std::uint64_t own_process_namespace() {
    struct stat status {};
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

}  // namespace

BoardFile::BoardFile(const std::string& directory) : file_(create_unnamed_file(directory)) {}

BoardAddress BoardFile::address() const {
    return {getpid(), file_.get(), inode_of(file_)};
}

Board::Board(const ShmOptions& options, const BoardAddress& address, std::vector<PeerId> processes,
             PeerId self, std::uint64_t digest)
    : processes_(std::move(processes)),
      layout_(processes_.size()),
      self_(index_of(self)),
      digest_(digest | 1),
      part_bytes_(layout_.part_bytes()),
      present_(layout_.words()),
      excluded_(layout_.words()) {
    // The MPI library has not yet mapped its neighbours' segments.
    require_room(part_bytes_, shm_budget(options, usual_mpi_segment_bytes * size()));
    const FileDescriptor file = open_peer_segment(address.process, address.descriptor);
    if (inode_of(file) != address.inode)
        throw Error("the node's first process is in another PID namespace");

    const std::size_t bytes = layout_.part(size());
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        throw Error(cat("ulimit -f allows no file of ", format_bytes(bytes)));
    if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0)
        throw system_failure("cannot size the board");
    memory_ = Mapping(file, 0, bytes, true);
    reserve_pages(file, 0, layout_.part(0), options.directory);
    reserve_pages(file, layout_.part(self_), part_bytes_, options.directory);
    first_part_ = memory_.data() + layout_.part(0);
    // The kernel maps pages that have been written many at a fault, and others one by one.
    std::fill_n(part(self_), part_bytes_, std::byte{0});

    Presence& own = presence(self_);
    own.process = getpid();
    own.process_namespace = own_process_namespace();
    // Relaxed, here and wherever it is used: a stale value only costs a refusal.
    own.attaches.store(options.attach, std::memory_order_relaxed);
    // Release: pairs with the acquire in look_for.
    own.digest.store(digest_, std::memory_order_release);
}

std::uint32_t Board::index_of(PeerId peer) const {
    const auto found = std::lower_bound(processes_.begin(), processes_.end(), peer);
    return found != processes_.end() && *found == peer
               ? static_cast<std::uint32_t>(found - processes_.begin())
               : none;
}

bool Board::look_for(std::uint32_t index) {
    if (has(excluded_, index) || presence(index).digest.load(std::memory_order_acquire) != digest_)
        return false;
    present_[index / 64] |= std::uint64_t{1} << index % 64;
    return true;
}

bool Board::reaches(Readers readers) {
    if (std::equal(
            readers.begin(), readers.end(), present_.begin(),
            [](std::uint64_t wanted, std::uint64_t there) { return (wanted & ~there) == 0; })) {
        return true;
    }
    bool all = true;
    for_each(readers, [&](std::uint32_t index) { all = reaches(index) && all; });
    return all;
}

bool Board::all_attach(Readers readers) const {
    const Presence& own = presence(self_);
    bool all = own.attaches.load(std::memory_order_relaxed);
    for_each(readers, [&](std::uint32_t index) {
        all = all && presence(index).attaches.load(std::memory_order_relaxed) &&
              presence(index).process_namespace == own.process_namespace;
    });
    return all;
}

void Board::exclude(std::uint32_t index) {
    excluded_[index / 64] |= std::uint64_t{1} << index % 64;
    present_[index / 64] &= ~excluded_[index / 64];
}

void Board::withdraw() {
    // Relaxed, here and below: the others read nothing on the strength of it.
    presence(self_).digest.store(0, std::memory_order_relaxed);
    for (std::uint32_t index = 0; index < size(); ++index) exclude(index);
}

bool Board::is_still_there(std::uint32_t index) {
    return presence(index).digest.load(std::memory_order_relaxed) == digest_;
}

std::uint32_t Board::find_fragment(std::uint32_t writer, std::uint64_t tag) const {
    for (std::uint32_t number = first_slot_flag; number < board_flags; ++number) {
        if (flag(writer, number).tag.load(std::memory_order_acquire) == tag) return number;
    }
    return none;
}

bool Board::read_writer(std::uint32_t writer, std::span<std::byte> target, std::uint64_t address) {
    if (read_process(presence(writer).process, target, address)) return true;
    presence(self_).attaches.store(false, std::memory_order_relaxed);
    return false;
}

void Board::set_refused(std::uint32_t writer, std::uint32_t number, bool refused) const {
    // Relaxed: the acknowledgement that follows orders it.
    std::atomic<std::uint64_t>& word = answers(self_, writer).refused[number / 64];
    const std::uint64_t bit = std::uint64_t{1} << number % 64;
    word.store((word.load(std::memory_order_relaxed) & ~bit) | (refused ? bit : 0),
               std::memory_order_relaxed);
}

}  // namespace qpchain::shm

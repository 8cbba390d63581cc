#include "transport/verbs/buffers.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace qpchain::verbs {

void PinnedMemory::Unmap::operator()(std::byte* pages) const {
    munmap(pages, bytes);
}

PinnedMemory::PinnedMemory(RegistrationCache& cache, std::size_t bytes, int remote_access) {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw system_failure(cat("mapping ", format_bytes(bytes)));
    pages_ = {static_cast<std::byte*>(pages), Unmap{bytes}};
    region_ = cache.pin({data(), bytes}, IBV_ACCESS_LOCAL_WRITE | remote_access);
}

StagingPool::StagingPool(RegistrationCache& cache, std::uint32_t buffer_bytes,
                         std::uint64_t byte_limit)
    : cache_(cache), stride_(round_up(buffer_bytes, cache_line)), byte_limit_(byte_limit) {
    grow(std::max<std::size_t>(2, 4 * KiB / stride_));
}

bool StagingPool::try_to_grow(bool first) {
    const std::uint64_t allowed = byte_limit_ / stride_;
    if ((count_ >= allowed && !first) || now_milliseconds() < next_attempt_) return false;
    try {
        // Doubling keeps registrations few.
        grow(count_ < allowed ? std::min<std::uint64_t>(count_, allowed - count_) : count_ / 8 + 1);
        return true;
    } catch (const Error&) {
        // The buffers in flight will come back, so senders merely wait.
        next_attempt_ = now_milliseconds() + 1000;
        return false;
    }
}

void StagingPool::grow(std::size_t count) {
    free_.reserve(count_ + count);
    const PinnedMemory& chunk = chunks_.emplace_back(cache_, count * stride_);
    for (std::size_t i = 0; i < count; ++i)
        free_.push_back({chunk.data() + i * stride_, chunk.key()});
    count_ += count;
}

}  // namespace qpchain::verbs

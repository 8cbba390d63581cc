#include "transport/shm/buffer_pool.hpp"

namespace qpchain::shm {

BufferPool::BufferPool(std::byte* memory) : memory_(memory) {
    for (std::uint32_t buffer = pool_buffers; buffer-- > 0;) {
        free_[class_of_buffer(buffer)].push_back(static_cast<std::uint8_t>(buffer));
    }
}

std::uint32_t BufferPool::take(Loans& loans, std::size_t bytes) {
    // A ring may hold no more than it leaves free, so a peer that has stopped receiving cannot
    // starve the others.
    const std::size_t size_class = bytes <= size_classes[0].bytes ? 0 : 1;
    std::vector<std::uint8_t>& free = free_[size_class];
    if (loans.held[size_class] >= free.size()) reclaim();
    if (loans.held[size_class] >= free.size()) return no_buffer;

    const std::uint32_t buffer = free.back();
    uses_[buffer] = {0, bytes, 0};
    lend(loans, buffer);
    free.pop_back();
    return buffer;
}

std::uint32_t BufferPool::stage(Loans& loans, Bytes first, Bytes second,
                                std::uint64_t share_token) {
    const std::size_t bytes = first.size() + second.size();
    if (!first.empty()) share_token = 0;
    if (share_token != 0) {
        if (const auto staged = find_staged(share_token, bytes)) {
            lend(loans, *staged);
            return *staged;
        }
    }

    const std::uint32_t buffer = take(loans, bytes);
    if (buffer == no_buffer) return no_buffer;
    uses_[buffer].share_token = share_token;
    std::byte* target = memory_of(buffer);
    if (!first.empty()) std::memcpy(target, first.data(), first.size());
    if (!second.empty()) std::memcpy(target + first.size(), second.data(), second.size());
    return buffer;
}

void BufferPool::prepare_next(std::size_t bytes) const {
    if (bytes > size_classes[0].bytes || free_[0].empty()) return;
    const std::byte* const next = memory_ + buffer_offset(free_[0].back());
    for (std::size_t at = 0; at < bytes; at += cache_line) prefetch_to_write(next + at);
}

std::optional<std::uint32_t> BufferPool::find_staged(std::uint64_t share_token,
                                                     std::size_t bytes) const {
    for (std::uint32_t buffer = 0; buffer < pool_buffers; ++buffer) {
        const Use& use = uses_[buffer];
        if (use.share_token == share_token && use.bytes == bytes && use.readers > 0) return buffer;
    }
    return std::nullopt;
}

void BufferPool::lend(Loans& loans, std::uint32_t buffer) {
    if (!loans.listed) {
        borrowers_.push_back(&loans);
        loans.listed = true;
    }
    loans.buffers.push(static_cast<std::uint8_t>(buffer));
    ++loans.held[class_of_buffer(buffer)];
    ++uses_[buffer].readers;
}

void BufferPool::take_back_oldest(Loans& loans) {
    const std::uint8_t buffer = loans.buffers.front();
    loans.buffers.pop();
    ++loans.returned;
    --loans.held[class_of_buffer(buffer)];
    if (--uses_[buffer].readers == 0) free_[class_of_buffer(buffer)].push_back(buffer);
}

void BufferPool::reclaim() {
    std::erase_if(borrowers_, [this](Loans* loans) {
        // Acquire: the receiver's reads of these buffers come before their next use here.
        const std::uint64_t finished = loans->finished->load(std::memory_order_acquire);
        while (loans->returned < finished && !loans->buffers.empty()) take_back_oldest(*loans);
        loans->listed = !loans->buffers.empty();
        return !loans->listed;
    });
}

void BufferPool::forget(Loans& loans) {
    // What the peer may still be reading stays out of the pool for good: reusing it could change
    // a message under the reader.
    reclaim();
    std::erase(borrowers_, &loans);
}

}  // namespace qpchain::shm

#include "qp-setup/bounce_pool.hpp"

#include <algorithm>

namespace qpchain {
namespace {

constexpr std::size_t bounce_budget = 32 * MiB;

}  // namespace

BounceBuffer::~BounceBuffer() {
    if (pool_) pool_->free_.push_back(index_);
}

std::byte* BounceBuffer::data() const {
    return pool_->buffers_[index_].memory.data();
}

const MemoryRegion& BounceBuffer::region() const {
    return *pool_->buffers_[index_].region;
}

BouncePool::BouncePool(Transport& transport, std::size_t buffer_bytes)
    : transport_(transport),
      buffer_bytes_(buffer_bytes),
      most_buffers_(std::clamp<std::size_t>(bounce_budget / buffer_bytes, 2, 64)) {
    // Giving a buffer back must not allocate.
    free_.reserve(most_buffers_);
}

BounceBuffer BouncePool::take() {
    BounceBuffer buffer;
    if (free_.empty()) {
        if (buffers_.size() == most_buffers_) return buffer;
        // Whole pages, so that the key exposes nothing else.
        Pages memory(buffer_bytes_);
        MemoryHandle region =
            transport_.register_memory({memory.data(), buffer_bytes_}, Access::remote_write);
        if (!region) return buffer;
        buffers_.push_back({std::move(memory), std::move(region)});
        free_.push_back(buffers_.size() - 1);
    }
    buffer.pool_ = shared_from_this();
    buffer.index_ = free_.back();
    free_.pop_back();
    return buffer;
}

}  // namespace qpchain

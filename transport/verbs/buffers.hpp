// The transport's own registered memory.
#pragma once

#include <vector>

#include "transport/verbs/registration_cache.hpp"

namespace qpchain::verbs {

// Whole pages of its own, so that hiding them from a forked child hides nothing else. No peer can
// address it, unless `remote_access` says so.
class PinnedMemory {
public:
    PinnedMemory() = default;
    PinnedMemory(RegistrationCache& cache, std::size_t bytes, int remote_access = 0);

    std::byte* data() const { return pages_.get(); }
    std::size_t size() const { return pages_.get_deleter().bytes; }
    std::uint32_t key() const { return region_->lkey; }
    std::uint32_t remote_key() const { return region_->rkey; }

private:
    struct Unmap {
        std::size_t bytes;
        void operator()(std::byte* pages) const;
    };

    std::unique_ptr<std::byte, Unmap> pages_{nullptr, Unmap{0}};
    Handle<ibv_mr> region_;
};

struct StagingBuffer {
    std::byte* data = nullptr;
    std::uint32_t key = 0;

    explicit operator bool() const { return data != nullptr; }
    // Copies a message in, and describes it to the device.
    ibv_sge fill(Bytes header, Bytes payload) const;
};

// Send buffers of one size, shared by all peers so that their number follows the traffic in
// flight and not the size of the job.
class StagingPool : Immovable {
public:
    // Throws an Error if not even the first buffers can be registered.
    StagingPool(RegistrationCache& cache, std::uint32_t buffer_bytes, std::uint64_t byte_limit);

    // Empty if none is free and the pool may not grow. A sender that holds none passes `first`,
    // which overrides the limit: otherwise one stalled peer could stop all the others.
    StagingBuffer take(bool first) {
        if (free_.empty() && !try_to_grow(first)) return {};
        const StagingBuffer buffer = free_.back();
        free_.pop_back();
        return buffer;
    }
    void give_back(StagingBuffer buffer) { free_.push_back(buffer); }

private:
    bool try_to_grow(bool first);
    void grow(std::size_t count);

    RegistrationCache& cache_;
    std::size_t stride_;
    std::uint64_t byte_limit_;
    std::size_t count_ = 0;
    std::uint64_t next_attempt_ = 0;  // after a failure to grow, in milliseconds
    std::vector<PinnedMemory> chunks_;
    std::vector<StagingBuffer> free_;
};

// Returns the end of the copy.
inline std::byte* copy_bytes(std::byte* target, Bytes source) {
    if (!source.empty()) std::memcpy(target, source.data(), source.size());
    return target + source.size();
}

inline ibv_sge StagingBuffer::fill(Bytes header, Bytes payload) const {
    copy_bytes(copy_bytes(data, header), payload);
    return {reinterpret_cast<std::uintptr_t>(data),
            static_cast<std::uint32_t>(header.size() + payload.size()), key};
}

}  // namespace qpchain::verbs

// Registered buffers for writes that cannot go straight to their place, because the data is to
// be reduced or the place is still being sent from.
#pragma once

#include <memory>
#include <vector>

#include "support/pages.hpp"
#include "transport/transport.hpp"

namespace qpchain {

class BouncePool;

class BounceBuffer {
public:
    BounceBuffer() = default;
    BounceBuffer(BounceBuffer&&) noexcept = default;
    BounceBuffer& operator=(BounceBuffer&& other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(index_, other.index_);
        return *this;
    }
    ~BounceBuffer();

    explicit operator bool() const { return pool_ != nullptr; }
    std::byte* data() const;
    const MemoryRegion& region() const;

private:
    friend class BouncePool;

    std::shared_ptr<BouncePool> pool_;
    std::size_t index_ = 0;
};

class BouncePool : public std::enable_shared_from_this<BouncePool> {
public:
    BouncePool(Transport& transport, std::size_t buffer_bytes);

    // Empty if the pool is at its limit or more memory cannot be registered.
    BounceBuffer take();

private:
    friend class BounceBuffer;

    struct Registered {
        Pages memory;
        MemoryHandle region;
    };

    Transport& transport_;
    std::size_t buffer_bytes_;
    std::size_t most_buffers_;
    std::vector<Registered> buffers_;
    std::vector<std::size_t> free_;
};

}  // namespace qpchain

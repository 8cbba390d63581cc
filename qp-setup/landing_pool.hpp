// Registered buffers for writes that cannot go straight to their place, because the data is to
// be reduced or the place is still being sent from.
#pragma once

#include <memory>
#include <vector>

#include "support/pages.hpp"
#include "transport/transport.hpp"

namespace qpchain {

class LandingPool;

class LandingBuffer {
public:
    LandingBuffer() = default;
    LandingBuffer(LandingBuffer&&) noexcept = default;
    LandingBuffer& operator=(LandingBuffer&& other) noexcept {
        std::swap(pool_, other.pool_);
        std::swap(index_, other.index_);
        return *this;
    }
    ~LandingBuffer();

    explicit operator bool() const { return pool_ != nullptr; }
    std::byte* data() const;
    const MemoryRegion& region() const;

private:
    friend class LandingPool;

    std::shared_ptr<LandingPool> pool_;
    std::size_t index_ = 0;
};

class LandingPool : public std::enable_shared_from_this<LandingPool> {
public:
    LandingPool(Transport& transport, std::size_t buffer_bytes);

    // Empty if the pool is at its limit or more memory cannot be registered.
    LandingBuffer take();

private:
    friend class LandingBuffer;

    struct Registered {
        Pages memory;
        Region region;
    };

    Transport& transport_;
    std::size_t buffer_bytes_;
    std::size_t most_buffers_;
    std::vector<Registered> buffers_;
    std::vector<std::size_t> free_;
};

}  // namespace qpchain

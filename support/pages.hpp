#pragma once

#include <memory>
#include <new>
#include <utility>

#include "support/cpu.hpp"

namespace qpchain {

// Uninitialised memory that shares no page with anything else.
class Pages {
public:
    Pages() = default;
    explicit Pages(std::size_t bytes)
        : bytes_(round_up(bytes, page_size())),
          memory_(static_cast<std::byte*>(operator new (bytes_, std::align_val_t{page_size()}))) {}
    Pages(Pages&& other) noexcept { *this = std::move(other); }
    Pages& operator=(Pages&& other) noexcept {
        std::swap(bytes_, other.bytes_);
        std::swap(memory_, other.memory_);
        return *this;
    }
    ~Pages() = default;

    std::byte* data() const { return memory_.get(); }
    std::size_t size() const { return bytes_; }

    // Makes room for `bytes`. The contents are lost if it has to grow.
    void reserve(std::size_t bytes) {
        if (bytes <= bytes_) return;
        *this = Pages();
        *this = Pages(bytes);
    }

private:
    struct Release {
        void operator()(std::byte* memory) const {
            operator delete (memory, std::align_val_t{page_size()});
        }
    };

    std::size_t bytes_ = 0;
    std::unique_ptr<std::byte, Release> memory_;
};

}  // namespace qpchain

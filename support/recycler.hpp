#pragma once

#include <array>
#include <bit>
#include <memory>
#include <memory_resource>
#include <utility>

#include "support/bytes.hpp"

namespace qpchain {

// Keeps freed blocks for the next request of their size, so that steady traffic allocates nothing.
// What a burst leaves beyond a few MiB goes back to malloc. GCC 12's unsynchronized_pool_resource
// keeps it all, and crashes when its own allocation fails.
class Recycler final : public std::pmr::memory_resource {
public:
    Recycler() = default;
    Recycler(const Recycler&) = delete;
    Recycler& operator=(const Recycler&) = delete;
    ~Recycler() override {
        for (FreeBlock* block : free_) {
            while (block != nullptr) operator delete(std::exchange(block, block->next));
        }
    }

    struct Deleter {
        template <class T>
        void operator()(T* object) const {
            std::destroy_at(object);
            recycler->deallocate(object, bytes);
        }

        Recycler* recycler;
        std::size_t bytes;
    };
    template <class T>
    using Pointer = std::unique_ptr<T, Deleter>;

    // T's constructor must not throw, and T must begin with any base that it is deleted through.
    template <class T, class... Arguments>
    Pointer<T> make(Arguments&&... arguments) {
        return {new (allocate(sizeof(T))) T(std::forward<Arguments>(arguments)...),
                {this, sizeof(T)}};
    }
    // Uninitialised.
    Pointer<std::byte> make_bytes(std::size_t bytes) {
        return {static_cast<std::byte*>(allocate(bytes)), {this, bytes}};
    }

private:
    static constexpr std::size_t most_kept_bytes = 8 * MiB;

    struct FreeBlock {
        FreeBlock* next;
    };

    // There are four sizes for each power of two, so a block is at most a quarter too long.
    struct SizeClass {
        explicit SizeClass(std::size_t wanted) {
            const std::size_t last = std::max<std::size_t>(wanted, 16) - 1;
            const std::size_t shift = std::bit_width(last) - 3;
            index = 4 * shift + (last >> shift) % 4;
            bytes = ((last >> shift) + 1) << shift;
        }

        std::size_t index;
        std::size_t bytes;
    };

    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
        const SizeClass size(bytes);
        FreeBlock*& first = free_[size.index];
        if (first == nullptr) return operator new(size.bytes);
        kept_bytes_ -= size.bytes;
        return std::exchange(first, first->next);
    }

    void do_deallocate(void* memory, std::size_t bytes, std::size_t /*alignment*/) override {
        const SizeClass size(bytes);
        if (kept_bytes_ + size.bytes > most_kept_bytes) return operator delete(memory);
        kept_bytes_ += size.bytes;
        free_[size.index] = new (memory) FreeBlock{free_[size.index]};
    }

    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    std::array<FreeBlock*, 256> free_{};
    std::size_t kept_bytes_ = 0;
};

}  // namespace qpchain

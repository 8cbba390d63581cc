#pragma once

#include <array>
#include <bit>
#include <memory_resource>
#include <utility>

namespace qpchain {

// Keeps freed blocks for the next request of their size, so that steady traffic allocates nothing.
// GCC 12's unsynchronized_pool_resource would do, but it crashes when its own allocation fails.
class Recycler final : public std::pmr::memory_resource {
public:
    Recycler() = default;
    Recycler(const Recycler&) = delete;
    Recycler& operator=(const Recycler&) = delete;
    ~Recycler() override {
        for (Block* block : free_) {
            while (block != nullptr) operator delete(std::exchange(block, block->next));
        }
    }

private:
    struct Block {
        Block* next;
    };

    // Blocks are powers of two, aligned as operator new aligns them.
    static std::size_t class_of(std::size_t bytes) {
        return std::bit_width((bytes - 1) | (sizeof(Block) - 1));
    }

    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
        Block*& first = free_.at(class_of(bytes));
        if (first == nullptr) return operator new (std::size_t{1} << class_of(bytes));
        return std::exchange(first, first->next);
    }
    void do_deallocate(void* memory, std::size_t bytes, std::size_t /*alignment*/) override {
        Block*& first = free_[class_of(bytes)];
        first = new (memory) Block{first};
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    std::array<Block*, 64> free_{};
};

}  // namespace qpchain

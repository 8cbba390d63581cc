// The memory that mlx5dv_init_obj shows to a program.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace qpchain::device_model {

inline constexpr std::uint32_t block_bytes = 64;
inline constexpr std::uint32_t unit_bytes = 16;
inline constexpr std::uint32_t max_entry_bytes = 512;

struct alignas(block_bytes) Block {
    std::array<std::uint8_t, block_bytes> bytes;
};

struct SendRing {
    std::vector<Block> blocks;
    std::array<std::uint32_t, 2> record{};
    std::vector<std::uint64_t> doorbell;  // both halves of the BlueFlame register

    // Positions in blocks, which wrap at 16 bits whatever the ring's size.
    std::uint16_t rung = 0;
    std::uint16_t fetched = 0;
    std::uint16_t reported = 0;  // the program may reuse what lies before this
    std::uint8_t opcode = 0;     // of the entry last fetched
    bool awaits_fence = false;   // no entry since the latest wait has had one
};

struct CompletionRing {
    std::vector<Block> blocks;
    std::array<std::uint32_t, 2> record{};     // the consumer index, and the last arming
    std::array<std::uint64_t, 8> registers{};  // the start of the UAR page
    std::uint32_t number = 0;
    std::uint32_t produced = 0;
};

}  // namespace qpchain::device_model

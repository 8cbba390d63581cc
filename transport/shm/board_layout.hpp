// What lies in a node's board: one file, with a part for each process that only it writes.
//
// A post is a flag, which is one cache line with a tag and any short payload, and for a longer
// payload some of the writer's pool. A reader works out where the flag will be, so it needs no
// connection. It acknowledges by flipping a bit in its own part, which the writer looks at only
// when it runs short.
#pragma once

#include <array>
#include <atomic>

#include "support/bytes.hpp"

namespace qpchain::shm {

// A post takes either flag of the set that its address names.
inline constexpr std::uint32_t flag_sets = 252;
// The pool is cut into slots, each with a flag, for the fragments of long posts. A short post takes
// some units of one.
inline constexpr std::uint32_t board_slots = 8;
inline constexpr std::uint32_t first_slot_flag = 2 * flag_sets;
inline constexpr std::uint32_t board_flags = first_slot_flag + board_slots;
inline constexpr std::size_t board_slot_bytes = 32 * KiB;
inline constexpr std::size_t board_unit_bytes = board_slot_bytes / 64;

struct alignas(cache_line) Flag {
    static constexpr std::size_t capacity = cache_line - sizeof(std::uint64_t);

    // Where the payload is, if not in the flag.
    struct Pointer {
        std::uint64_t at;  // an offset in the pool, or an address in the writer
        std::uint64_t bytes;
        std::uint64_t is_address;
    };

    std::atomic<std::uint64_t> tag;
    std::array<std::byte, capacity> contents;
};

// What a post is about, for a reader that does not expect it. It belongs to the layer above.
using PostSummary = std::array<std::uint64_t, 4>;

// A reader's answers to one writer, with a bit for each flag.
struct alignas(2 * cache_line) Answers {
    // Flips for each post that it is done with.
    std::array<std::atomic<std::uint64_t>, board_flags / 64> done;
    // It could not read the latest address there.
    std::array<std::atomic<std::uint64_t>, board_flags / 64> refused;
};

struct alignas(cache_line) Presence {
    // Nonzero once the part is ready. Processes that differ in it do not use each other's.
    std::atomic<std::uint64_t> digest;
    std::atomic<bool> attaches;
    std::int32_t process;
    std::uint64_t process_namespace;
};

// The file is a Presence for each process, and then their parts.
class BoardLayout {
public:
    explicit BoardLayout(std::size_t processes) : processes_(processes) {}

    // Of a set of processes.
    std::size_t words() const { return (processes_ + 63) / 64; }

    // Within a part: flags, Answers by writer, the pool, and for each flag a summary and a set of
    // processes, whose bits flip for each post to them.
    static constexpr std::size_t answers = board_flags * sizeof(Flag);
    std::size_t pool() const {
        return round_up(answers + processes_ * sizeof(Answers), alias_period);
    }
    std::size_t summaries() const { return pool() + board_slots * board_slot_bytes; }
    std::size_t readers() const { return summaries() + board_flags * sizeof(PostSummary); }
    std::size_t part_bytes() const {
        return round_up(readers() + board_flags * words() * sizeof(std::uint64_t), alias_period);
    }

    std::size_t part(std::size_t index) const {
        return round_up(processes_ * sizeof(Presence), alias_period) + alias_period / 2 +
               index * part_bytes();
    }

private:
    // Some processors copy several times more slowly between addresses that are almost a multiple
    // of this apart. Users' long buffers begin at or just after such a multiple, so pools begin
    // half way.
    static constexpr std::size_t alias_period = 4 * KiB;

    std::size_t processes_;
};

}  // namespace qpchain::shm

// The page ranges that the process has released since the registration cache last looked.
//
// Any thread adds to it, perhaps inside free(), so it is a fixed hash table with no lock. A range
// that finds no room is not lost: it turns into "everything".
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>

namespace qpchain::verbs {

// Memory order. A lookup that must see a release comes after the address was mapped again, so the
// application's own synchronisation orders it after the whole of `add`. The first test of `any_`
// can therefore be relaxed. All writes are read-modify-writes with acquire and release, so whoever
// clears `any_` also sees the ranges of every thread that set it.
class ReleasedPages {
public:
    explicit ReleasedPages(std::uintptr_t page_bytes) : page_bytes_(page_bytes) {}

    // The kernel releases whole pages, whatever length it is given.
    void add(std::uintptr_t address, std::size_t bytes) {
        const std::uint64_t first = address / page_bytes_;
        const std::uint64_t count =
            bytes / page_bytes_ +
            (address % page_bytes_ + bytes % page_bytes_ + page_bytes_ - 1) / page_bytes_;
        if (count == 0) return;
        const bool fits = count <= count_mask && first >> (64 - count_bits) == 0;
        if (!fits || !insert(first << count_bits | count)) everything_.exchange(true, order);
        any_.exchange(true, order);
    }

    // Empties the table, and calls visit(begin, end) for each range. One thread at a time.
    template <class Visit>
    void drain(Visit visit) {
        if (!any_.load(std::memory_order_relaxed)) return;
        any_.exchange(false, order);
        if (everything_.exchange(false, order))
            visit(0, std::numeric_limits<std::uintptr_t>::max());
        for (std::atomic<std::uint64_t>& cell : ranges_) {
            if (cell.load(std::memory_order_relaxed) == 0) continue;
            const std::uint64_t range = cell.exchange(0, order);
            const std::uintptr_t begin = (range >> count_bits) * page_bytes_;
            visit(begin, begin + (range & count_mask) * page_bytes_);
        }
    }

private:
    static constexpr std::memory_order order = std::memory_order_acq_rel;
    // A range is one word: its first page, and below that its length in pages. 0 is no range.
    static constexpr unsigned count_bits = 24;
    static constexpr std::uint64_t count_mask = (1U << count_bits) - 1;
    static constexpr unsigned table_bits = 10;
    static constexpr unsigned most_probes = 32;

    // An allocator releases the same range again and again, which takes only one cell.
    bool insert(std::uint64_t range) {
        const std::uint64_t home = range * 0x9e3779b97f4a7c15 >> (64 - table_bits);
        for (unsigned probe = 0; probe < most_probes; ++probe) {
            std::uint64_t found = 0;
            std::atomic<std::uint64_t>& cell = ranges_[(home + probe) % ranges_.size()];
            if (cell.compare_exchange_strong(found, range, order) || found == range) return true;
        }
        return false;
    }

    std::uintptr_t page_bytes_;
    std::atomic<bool> any_{false};
    std::atomic<bool> everything_{false};
    std::array<std::atomic<std::uint64_t>, std::size_t{1} << table_bits> ranges_{};
};

}  // namespace qpchain::verbs

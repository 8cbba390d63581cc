// The buffers in which a process stages payloads for its local peers.
//
// A buffer is lent to each ring that names it. Receivers only count what they have finished with,
// and the sender reads those counts when it runs short, so there is no shared free list.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "support/fifo.hpp"
#include "transport/shm/layout.hpp"

namespace qpchain::shm {

// What one ring has borrowed, oldest first.
struct Loans {
    const SharedWord* finished = nullptr;
    std::uint64_t returned = 0;
    Fifo<std::uint8_t> buffers;
    std::array<std::uint32_t, size_classes.size()> held{};
    bool listed = false;
};

class BufferPool {
public:
    explicit BufferPool(std::byte* memory);

    // Lends a buffer that holds `first` and then `second`, or no_buffer if none can be spared.
    // An optional would come back through memory, in a load that waits for the copy to drain.
    std::uint32_t stage(Loans& loans, Bytes first, Bytes second, std::uint64_t share_token);
    // The same, with the buffer still to be filled.
    std::uint32_t take(Loans& loans, std::size_t bytes);
    std::byte* memory_of(std::uint32_t buffer) const { return memory_ + buffer_offset(buffer); }
    // Takes the lines of the next short buffer back from its last reader. Done while the peer reads
    // one message, that spares it part of the wait for the next.
    void prepare_next(std::size_t bytes) const;
    // For a ring that is going away.
    void forget(Loans& loans);

private:
    struct Use {
        std::uint64_t share_token = 0;
        std::size_t bytes = 0;
        std::uint32_t readers = 0;
    };

    std::optional<std::uint32_t> find_staged(std::uint64_t share_token, std::size_t bytes) const;
    void lend(Loans& loans, std::uint32_t buffer);
    void take_back_oldest(Loans& loans);
    void reclaim();

    std::byte* memory_;
    std::array<Use, pool_buffers> uses_{};
    std::array<std::vector<std::uint8_t>, size_classes.size()> free_;
    std::vector<Loans*> borrowers_;
};

}  // namespace qpchain::shm

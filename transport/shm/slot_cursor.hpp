// One end's position in a ring of slots that both ends see.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "support/copy.hpp"

namespace qpchain::shm {

using SharedWord = std::atomic<std::uint64_t>;
static_assert(SharedWord::is_always_lock_free);

// A slot's first word. One store publishes the whole message.
struct Stamp {
    static constexpr std::uint32_t in_slot = 255;

    std::uint64_t lap : 1;     // flips each time round the ring, so the last message looks empty
    std::uint64_t buffer : 8;  // where the transport has put the payload, unless in_slot
    std::uint64_t bytes : 23;  // header and payload
    std::uint64_t immediate : 32;
};
static_assert(sizeof(Stamp) == sizeof(std::uint64_t));

class SlotCursor {
public:
    void start(std::byte* first, std::size_t slots, std::size_t slot_bytes) {
        slot_ = first_ = first;
        end_ = first + slots * slot_bytes;
        slot_bytes_ = static_cast<std::uint32_t>(slot_bytes);
    }

    std::size_t capacity() const { return slot_bytes_ - sizeof(Stamp); }
    // Aligned to 8 bytes.
    std::byte* contents() const { return slot_ + sizeof(Stamp); }

    void publish(std::size_t bytes, std::uint32_t immediate, std::uint32_t buffer) {
        // Release: the slot and any staged payload are complete before the stamp shows.
        word().store(std::bit_cast<std::uint64_t>(Stamp{lap_, buffer, bytes, immediate}),
                     std::memory_order_release);
        advance();
        // The peer does not poll the next slot yet. Owning it now lets the next message cost one
        // transfer of the line, not two.
        prefetch_to_write(slot_);
    }

    // False if the next message has not come.
    bool peek(Stamp& stamp) const {
        // Acquire: pairs with the release in publish.
        stamp = std::bit_cast<Stamp>(word().load(std::memory_order_acquire));
        return stamp.lap == lap_;
    }

    void advance() {
        slot_ += slot_bytes_;
        if (slot_ == end_) [[unlikely]] {
            slot_ = first_;
            lap_ ^= 1;
        }
    }

private:
    SharedWord& word() const { return *reinterpret_cast<SharedWord*>(slot_); }

    std::byte* slot_ = nullptr;
    std::byte* first_ = nullptr;
    std::byte* end_ = nullptr;
    std::uint32_t slot_bytes_ = sizeof(Stamp);
    std::uint32_t lap_ = 1;
};

}  // namespace qpchain::shm

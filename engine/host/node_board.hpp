// The node's board as the host executor uses it.
#pragma once

#include <vector>

#include "engine/host/envelope.hpp"
#include "transport/shm/board_writer.hpp"

namespace qpchain {

// What a post says about itself, for finding a mismatch.
struct PostEnvelope {
    Envelope envelope() const {
        return {.stream = stream,
                .signature = signature,
                .root = root,
                .length = length,
                .sequence = sequence};
    }

    std::uint64_t stream = 0;
    Signature signature{};
    std::uint32_t root = 0;
    std::uint32_t sequence = 0;
    std::uint32_t label = 0;
    // The low bits of its length, or of a bundle's capacity.
    std::uint32_t length = 0;
};

// A task that waits for something on the board. Nothing announces that, so each pass asks.
class BoardWaiter {
public:
    BoardWaiter() = default;
    BoardWaiter(const BoardWaiter&) = delete;
    BoardWaiter& operator=(const BoardWaiter&) = delete;

    // True if the task has been woken. It then stops waiting.
    virtual bool poll() = 0;

protected:
    ~BoardWaiter() { stop_waiting(); }

    void wait_in(std::vector<BoardWaiter*>& list) {
        if (list_ != nullptr) return;
        index_ = list.size();
        list.push_back(this);
        list_ = &list;
    }

private:
    friend struct NodeBoard;

    void stop_waiting() {
        if (list_ == nullptr) return;
        ((*list_)[index_] = list_->back())->index_ = index_;
        std::exchange(list_, nullptr)->pop_back();
    }

    std::vector<BoardWaiter*>* list_ = nullptr;
    std::size_t index_ = 0;
};

struct NodeBoard : shm::Board {
    // Only a stream's oldest calls use the board, so a pass costs the same however many there are.
    static constexpr std::uint32_t calls_at_once = 8;

    using Board::Board;

    void poll() {
        writer.allow_refresh();
        for (std::size_t i = 0; i < waiters.size();) {
            if (waiters[i]->poll()) {
                waiters[i]->stop_waiting();
            } else {
                ++i;
            }
        }
    }

    shm::BoardWriter writer{*this};
    std::vector<BoardWaiter*> waiters;
    std::uint64_t reads = 0;
};

}  // namespace qpchain

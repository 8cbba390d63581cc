// The hosts' point-to-point layer: letters arrive, and are known to have left, in a seeded order.
#pragma once

#include <functional>
#include <mutex>

#include "test/unit/harness/dice.hpp"
#include "test/unit/harness/heap.hpp"
#include "transport/pml/courier.hpp"

namespace qpchain::unit {

class PostOffice {
public:
    PostOffice(std::size_t processes, std::uint64_t seed) : dice_(seed), boxes_(processes) {}

    void send(PeerId from, Letter letter) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        Letter copy{from, letter.bytes};
        if (tamper) tamper(copy);
        boxes_.at(letter.peer).incoming.push_back(std::move(copy));
        boxes_[from].leaving.push_back(std::move(letter));
    }

    void collect(PeerId at, std::vector<Letter>& arrived, std::vector<Letter>& departed) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        take_some(boxes_[at].incoming, arrived);
        take_some(boxes_[at].leaving, departed);
    }

    // Sees each letter on its way; its `peer` is the sender.
    std::function<void(Letter&)> tamper;

private:
    struct Box {
        std::vector<Letter> incoming;
        std::vector<Letter> leaving;
    };

    void take_some(std::vector<Letter>& from, std::vector<Letter>& to) {
        while (!from.empty() && !dice_.one_in(2 + from.size() / 2)) {
            std::swap(from[dice_.below(from.size())], from.back());
            to.push_back(std::move(from.back()));
            from.pop_back();
        }
    }

    std::mutex mutex_;
    Dice dice_;
    std::vector<Box> boxes_;
};

}  // namespace qpchain::unit

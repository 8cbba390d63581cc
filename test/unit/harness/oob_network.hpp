// The hosts' point-to-point layer: OOB messages arrive, and are known to have left, in a seeded
// order.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "test/unit/harness/dice.hpp"
#include "test/unit/harness/heap.hpp"
#include "transport/pml/oob_channel.hpp"

namespace qpchain::unit {

class OobNetwork {
public:
    OobNetwork(std::size_t processes, std::uint64_t seed) : dice_(seed), boxes_(processes) {}

    void send(PeerId from, OobMessage message) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        OobMessage copy{from, message.bytes};
        if (tamper) tamper(copy);
        boxes_.at(message.peer).incoming.push_back(std::move(copy));
        boxes_[from].leaving.push_back(std::move(message));
    }

    void post(PeerId at, const std::shared_ptr<TaggedTransfer>& transfer) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        Match& match = transfer->sends ? matches_[{at, transfer->peer, transfer->tag}]
                                       : matches_[{transfer->peer, at, transfer->tag}];
        (transfer->sends ? match.sends : match.receives).push_back(transfer);
    }

    void collect(PeerId at, std::vector<OobMessage>& arrived, std::vector<OobMessage>& completed) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        take_some(boxes_[at].incoming, arrived);
        take_some(boxes_[at].leaving, completed);
        for (auto match = matches_.begin(); match != matches_.end();) {
            if (dice_.one_in(3)) move_one(match->second);
            const bool is_empty = match->second.sends.empty() && match->second.receives.empty();
            match = is_empty ? matches_.erase(match) : std::next(match);
        }
    }

    // Sees each OOB message on its way; its `peer` is the sender.
    std::function<void(OobMessage&)> tamper;

private:
    struct Box {
        std::vector<OobMessage> incoming;
        std::vector<OobMessage> leaving;
    };

    struct Match {
        std::deque<std::shared_ptr<TaggedTransfer>> sends;
        std::deque<std::shared_ptr<TaggedTransfer>> receives;
    };

    static void move_one(Match& match) {
        if (match.receives.empty()) return;
        TaggedTransfer& receive = *match.receives.front();
        if (receive.is_cancelled()) {
            receive.finish(0);
        } else if (match.sends.empty()) {
            return;
        } else {
            TaggedTransfer& send = *match.sends.front();
            const std::size_t bytes = std::min(send.bytes, receive.bytes);
            std::copy_n(send.address, bytes, receive.address);
            send.finish(bytes);
            receive.finish(bytes);
            match.sends.pop_front();
        }
        match.receives.pop_front();
    }

    void take_some(std::vector<OobMessage>& from, std::vector<OobMessage>& to) {
        while (!from.empty() && !dice_.one_in(2 + from.size() / 2)) {
            std::swap(from[dice_.below(from.size())], from.back());
            to.push_back(std::move(from.back()));
            from.pop_back();
        }
    }

    std::mutex mutex_;
    Dice dice_;
    std::vector<Box> boxes_;
    // By sender, receiver and tag.
    std::map<std::tuple<PeerId, PeerId, std::uint32_t>, Match> matches_;
};

}  // namespace qpchain::unit

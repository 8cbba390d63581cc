// The MPI library's point-to-point layer: OOB messages arrive, and are known to have left, in a
// seeded order.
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

    // One process's end.
    class Port final : public OobChannel {
    public:
        Port(OobNetwork& network, PeerId self) : network_(network), self_(self) {}

        void send(OobMessage message) override { network_.send(self_, std::move(message)); }
        void post(const std::shared_ptr<TaggedTransfer>& transfer) override {
            network_.post(self_, transfer);
        }
        void poll(OobBatch& events) override { network_.poll(self_, events); }

    private:
        OobNetwork& network_;
        PeerId self_;
    };

    // Sees each OOB message on its way; its `peer` is the sender.
    std::function<void(OobMessage&)> tamper;

private:
    using Transfers = std::deque<std::shared_ptr<TaggedTransfer>>;

    struct Match {
        Transfers sends;
        Transfers receives;
    };

    void send(PeerId from, OobMessage message) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        OobMessage copy{from, message.bytes};
        if (tamper) tamper(copy);
        boxes_.at(message.peer).messages.push_back(std::move(copy));
        boxes_[from].sent.push_back(std::move(message));
    }

    void post(PeerId at, const std::shared_ptr<TaggedTransfer>& transfer) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        Match& match = transfer->sends ? matches_[{at, transfer->peer, transfer->tag}]
                                       : matches_[{transfer->peer, at, transfer->tag}];
        (transfer->sends ? match.sends : match.receives).push_back(transfer);
    }

    void poll(PeerId at, OobBatch& events) {
        const HeapScope unwatched(false);
        const std::lock_guard lock(mutex_);
        for (auto match = matches_.begin(); match != matches_.end();) {
            const auto [from, to, tag] = match->first;
            if (dice_.one_in(3)) move_one(match->second, boxes_[from], boxes_[to]);
            const bool is_empty = match->second.sends.empty() && match->second.receives.empty();
            match = is_empty ? matches_.erase(match) : std::next(match);
        }
        take_some(boxes_[at].messages, events.messages);
        take_some(boxes_[at].sent, events.sent);
        take_some(boxes_[at].transfers, events.transfers);
    }

    static void move_one(Match& match, OobBatch& sender, OobBatch& receiver) {
        if (match.receives.empty()) return;
        TaggedTransfer& receive = *match.receives.front();
        if (!receive.is_cancelled()) {
            if (match.sends.empty()) return;
            const TaggedTransfer& send = *match.sends.front();
            receive.moved = std::min(send.bytes, receive.bytes);
            std::copy_n(send.address, receive.moved, receive.address);
            sender.transfers.push_back(std::move(match.sends.front()));
            match.sends.pop_front();
        }
        receiver.transfers.push_back(std::move(match.receives.front()));
        match.receives.pop_front();
    }

    template <class Item>
    void take_some(std::vector<Item>& from, std::vector<Item>& to) {
        while (!from.empty() && !dice_.one_in(2 + from.size() / 2)) {
            std::swap(from[dice_.below(from.size())], from.back());
            to.push_back(std::move(from.back()));
            from.pop_back();
        }
    }

    std::mutex mutex_;
    Dice dice_;
    std::vector<OobBatch> boxes_;
    // By sender, receiver and tag.
    std::map<std::tuple<PeerId, PeerId, std::uint32_t>, Match> matches_;
};

}  // namespace qpchain::unit

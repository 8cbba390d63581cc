#pragma once

#include <algorithm>

#include "engine/runtime.hpp"

namespace qpchain {

// For a stream of qpchain's own, which may outlive the communicator that it is about.
class FixedMembers final : public Members {
public:
    FixedMembers(std::string name, Rank own_rank, std::vector<PeerId> peers)
        : name_(std::move(name)), own_rank_(own_rank), peers_(std::move(peers)) {}
    explicit FixedMembers(const Members& members)
        : name_(members.name()), own_rank_(members.own_rank()) {
        for (Rank rank = 0; rank < members.size(); ++rank) peers_.push_back(members.peer_of(rank));
    }

    std::string name() const override { return name_; }
    bool errors_are_fatal() const override { return false; }
    Rank own_rank() const override { return own_rank_; }
    Rank size() const override { return static_cast<Rank>(peers_.size()); }
    PeerId peer_of(Rank rank) const override { return peers_[static_cast<std::size_t>(rank)]; }
    Rank rank_of(PeerId peer) const override {
        return static_cast<Rank>(std::ranges::find(peers_, peer) - peers_.begin());
    }

private:
    std::string name_;
    Rank own_rank_;
    std::vector<PeerId> peers_;
};

}  // namespace qpchain

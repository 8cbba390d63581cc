// A process's share of its node's queue pairs. All its ports draw on it.
//
// A card has a fixed number of queue pairs, and caches far fewer, while an alltoall wants several
// for every two ranks. So peers are taken as they come until the share is spent. From a peer's
// first probe on, enough is kept for all its roles and rails, so that a role that connects later
// is not refused. Its probes use what is kept for it, since they end before its roles begin.
#pragma once

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "transport/verbs/handles.hpp"
#include "transport/verbs/verbs_transport.hpp"

namespace qpchain::verbs {

class QpBudget : Immovable {
    struct GiveBack {
        std::optional<PeerId> peer;
        void operator()(QpBudget* budget) const { budget->give_back(peer); }
    };

public:
    // The right to one queue pair, which must be destroyed first.
    using Claim = std::unique_ptr<QpBudget, GiveBack>;

    explicit QpBudget(VerbsBudget share) : share_(std::move(share)) {}

    const VerbsBudget& share() const { return share_; }

    // `rails` are those beyond the first.
    void keep_for_each_peer(std::uint32_t roles, std::uint32_t rails) {
        roles_ = roles;
        rails_ = rails;
    }

    // These three throw OverBudget.

    // Keeps the peer's queue pairs from now on, even while it has none.
    void admit(PeerId peer, std::uint32_t rails);
    // With no peer, for a queue pair that serves several: XRC or SRD.
    Claim take(std::optional<PeerId> peer = std::nullopt);
    // For one that is destroyed before any other is made, and so may borrow what is kept.
    void require_room_for_a_moment() const;

private:
    struct Account {
        std::uint32_t kept = 0;
        std::uint32_t used = 0;
        bool is_admitted = false;

        std::uint32_t cost() const { return is_admitted || used > 0 ? std::max(kept, used) : 0; }
    };

    Account account_of(PeerId peer) const;
    void update(PeerId peer, const Account& account);
    void require(std::uint32_t total) const;
    void give_back(std::optional<PeerId> peer) noexcept;

    VerbsBudget share_;
    std::uint32_t roles_ = 0;
    std::uint32_t rails_ = 0;
    std::uint32_t alive_ = 0;
    std::uint32_t committed_ = 0;  // alive or kept
    std::unordered_map<PeerId, Account> accounts_;
};

}  // namespace qpchain::verbs

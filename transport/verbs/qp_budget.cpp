#include "transport/verbs/qp_budget.hpp"

namespace qpchain {

VerbsBudget verbs_budget(const VerbsOptions& options, const VerbsPort& chosen) {
    const std::uint32_t total = std::min(options.node_queue_pairs, chosen.max_queue_pairs);
    const std::uint32_t ranks = std::max(options.local_ranks, 1U);
    const std::string source = total < options.node_queue_pairs
                                   ? "max_qp of " + chosen.device
                                   : cat(parameter_prefix, "verbs_node_queue_pairs");
    return {total / ranks, cat(source, " is ", total, ", for ", ranks,
                               ranks == 1 ? " rank" : " ranks", " on the node")};
}

namespace verbs {

void QpBudget::admit(PeerId peer, std::uint32_t rails) {
    update(peer, {.kept = roles_ + rails, .used = account_of(peer).used, .is_admitted = true});
}

QpBudget::Claim QpBudget::take(std::optional<PeerId> peer) {
    if (peer) {
        Account account = account_of(*peer);
        ++account.used;
        update(*peer, account);
    } else {
        require(committed_ + 1);
        ++committed_;
    }
    ++alive_;
    return {this, GiveBack{peer}};
}

void QpBudget::require_room_for_a_moment() const {
    require(alive_ + 1);
}

QpBudget::Account QpBudget::account_of(PeerId peer) const {
    const auto found = accounts_.find(peer);
    return found != accounts_.end() ? found->second : Account{.kept = roles_ + rails_};
}

void QpBudget::update(PeerId peer, const Account& account) {
    const std::uint32_t total = committed_ - account_of(peer).cost() + account.cost();
    require(total);
    accounts_[peer] = account;
    committed_ = total;
}

void QpBudget::require(std::uint32_t total) const {
    if (total <= share_.queue_pairs) return;
    throw OverBudget(
        cat("over this rank's budget of ", share_.queue_pairs, " queue pairs: ", share_.reason));
}

void QpBudget::give_back(std::optional<PeerId> peer) noexcept {
    --alive_;
    if (!peer) {
        --committed_;
        return;
    }
    const auto found = accounts_.find(*peer);
    Account& account = found->second;
    committed_ -= account.cost();
    --account.used;
    committed_ += account.cost();
    if (account.used == 0 && !account.is_admitted) accounts_.erase(found);
}

}  // namespace verbs
}  // namespace qpchain

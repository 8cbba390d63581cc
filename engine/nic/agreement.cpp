#include "engine/nic/agreement.hpp"

#include "chain/builder/chain_builder.hpp"

namespace qpchain {
namespace {

// A device would retry for longer. Polls count too, because a software device stands still while
// its process does.
constexpr std::chrono::seconds probe_time{3};
constexpr std::uint32_t least_probe_polls = 4096;

// Up a binomial tree and down again, in place.
Chain vote_chain(Rank self, Rank ranks, std::uint64_t bytes) {
    ChainBuilder chain(self);
    const Region ballot{Buffer::receive, 0, bytes};
    std::int64_t bit = 1;
    for (; bit < ranks && (self & bit) == 0; bit *= 2) {
        if (self + bit < ranks) chain.wait(static_cast<Rank>(self + bit), {ballot, ballot, false});
    }
    if (self != 0) {
        chain.send(static_cast<Rank>(self - bit), ballot);
        chain.wait(static_cast<Rank>(self - bit), ballot);
    }
    for (bit /= 2; bit > 0; bit /= 2) {
        if (self + bit < ranks) chain.send(static_cast<Rank>(self + bit), ballot);
    }
    return std::move(chain).finish();
}

std::uint64_t balance_of(const Chain& chain, Rank self) {
    std::uint64_t balance = 0;
    for (const Task& task : chain.tasks) {
        if (!has_peer(task)) continue;
        const auto own = static_cast<std::uint64_t>(self);
        const auto peer = static_cast<std::uint64_t>(chain.peers[task.peer].rank);
        const std::uint64_t message = mix(task.step, task.bytes);
        balance += is_outgoing(task) ? mix(mix(message, own), peer) : -mix(mix(message, peer), own);
    }
    return balance;
}

}  // namespace

void Agreement::Ballot::merge(void* out, const void* left, const void* right, std::size_t count) {
    if (count == 0) return;
    Ballot merged;
    Ballot other;
    std::memcpy(&merged, left, sizeof merged);
    std::memcpy(&other, right, sizeof other);
    if (merged.signature != other.signature) merged.signature = 0;
    for (std::size_t i = 0; i < merged.votes.size(); ++i) {
        const std::uint64_t balance = merged.votes[i].balance + other.votes[i].balance;
        if (other.votes[i].objector < merged.votes[i].objector) merged.votes[i] = other.votes[i];
        merged.votes[i].balance = balance;
    }
    std::memcpy(out, &merged, sizeof merged);
}

Agreement::Agreement(HostExecutor& host, const Stream& stream, Proposal proposal,
                     OffloadObserver& observer)
    : host_(host),
      members_(*stream.members),
      stream_(
          host.state().streams.open(mix(stream.key, hash_of("agreement")), members_, stream.form)),
      proposal_(std::move(proposal)),
      observer_(observer),
      shape_{.self = members_.own_rank(),
             .ranks = members_.size(),
             .buffers = proposal_.buffers,
             .window = stream.form == Form::persistent ? 1 : WorkProgram::window} {}

Agreement::~Agreement() {
    host_.state().streams.close(*stream_);
}

void Agreement::complete(Outcome outcome) noexcept {
    outcome_ = outcome;
    // Release and acquire: this runs without the lock, and another thread may take the next step.
    is_running_.store(false, std::memory_order_release);
}

bool Agreement::advance() {
    bool worked = false;
    try {
        while (!has_ended() && !is_running_.load(std::memory_order_acquire) && take_step())
            worked = true;
    } catch (const std::bad_alloc&) {
        has_failed_ = true;
        end({});
        throw;
    }
    return worked;
}

bool Agreement::take_step() {
    if (outcome_ != Outcome::success) {
        has_failed_ = true;
        end("the ranks could not confer");
        return true;
    }
    switch (step_) {
        case Step::unbegun: vote_on_mechanisms(); break;
        case Step::choosing: choose_and_swap_cards(); break;
        case Step::swapping_cards: connect(); break;
        case Step::confirming_queues:
            if (!is_unanimous()) break;
            queues_->probe();
            probe_deadline_ = std::chrono::steady_clock::now() + probe_time;
            step_ = Step::probing;
            break;
        case Step::probing:
            if (!probe_has_ended()) return false;
            vote(Step::confirming_paths);
            break;
        case Step::confirming_paths:
            if (is_unanimous()) step_ = Step::ended;
            break;
        case Step::ended: break;
    }
    return true;
}

// Ranks that make different calls get no further than the first vote, and the host then says how
// they differ. So these chains name only the collective.
void Agreement::run(Step step, Chain chain, Kernel kernel, const Operands& operands) {
    step_ = step;
    running_ = host_.bind(std::move(chain),
                          {.collective = proposal_.collective,
                           .element_bytes = kernel != nullptr ? sizeof(Ballot) : 1,
                           .kernel = kernel},
                          stream_);
    if (host_.try_inline(*running_, operands, 0)) return;
    host_.start(*running_, operands, *this);
    // Relaxed: the completion is called only after the lock has been released.
    is_running_.store(true, std::memory_order_relaxed);
}

void Agreement::vote(Step step) {
    run(step, vote_chain(shape_.self, shape_.ranks, sizeof ballot_), Ballot::merge,
        {.receive = reinterpret_cast<std::byte*>(&ballot_)});
}

void Agreement::object(Vote& vote, std::string_view objection) const {
    if (objection.empty() || vote.objector != Vote::nobody) return;
    vote.objector = shape_.self;
    objection.copy(vote.objection.data(), vote.objection.size() - 1);
}

std::string Agreement::objection_to(Mechanism mechanism) const {
    if (!proposal_.objection.empty()) return proposal_.objection;
    std::string refusal =
        mechanism == Mechanism::gate ? device_->gate_refusal() : device_->wait_refusal();
    if (!refusal.empty() || !proposal_.plan) return refusal;
    const NicPrograms::Candidate& candidate = proposal_.plan->programs[mechanism];
    if (!candidate.program) return candidate.refusal;
    for (const WorkQueue& queue : candidate.program->queues) {
        for (const WorkEntry& entry : queue.entries) {
            if (entry.bytes > device_->longest_write())
                return cat("its device writes at most ", format_bytes(device_->longest_write()));
        }
    }
    return {};
}

void Agreement::vote_on_mechanisms() {
    try {
        if (proposal_.objection.empty()) device_ = &host_.state().network.offload_device();
    } catch (const Error& error) {
        proposal_.objection = error.what();
    }
    if (const NicPlan* plan = proposal_.plan.get()) ballot_.signature = plan->signature();
    for (const Mechanism mechanism : mechanisms) {
        Vote& vote = ballot_.votes[static_cast<std::size_t>(mechanism)];
        object(vote, objection_to(mechanism));
        if (proposal_.plan && vote.objector == Vote::nobody)
            vote.balance =
                balance_of(proposal_.plan->programs[mechanism].program->chain, shape_.self);
    }
    vote(Step::choosing);
}

void Agreement::choose_and_swap_cards() {
    const auto best = std::find_if(ballot_.votes.rbegin(), ballot_.votes.rend(),
                                   [](const Vote& vote) { return vote.objector == Vote::nobody; });
    if (best == ballot_.votes.rend()) return static_cast<void>(is_unanimous());
    if (ballot_.signature == 0 || best->balance != 0) return end("the ranks' calls do not match");
    shape_.mechanism = mechanisms[static_cast<std::size_t>(ballot_.votes.rend() - best - 1)];
    if (proposal_.plan) shape_.program = &*proposal_.plan->programs[shape_.mechanism].program;

    ballot_ = {};
    try {
        queues_ =
            std::make_unique<QueueSet>(*device_, host_.state().network.table(), shape_, observer_);
    } catch (const Error& error) {
        object(ballot_.votes.front(), error.what());
    }
    ChainBuilder chain(shape_.self);
    const std::vector<QueueSet::CardSizes> sizes = QueueSet::card_sizes(shape_);
    for (std::size_t link = 0; link < sizes.size(); ++link) {
        chain.send(sizes[link].peer, {Buffer::send, cards_out_.size(), sizes[link].outgoing});
        append(cards_out_, queues_ ? queues_->card_for(link) : Blob(sizes[link].outgoing));
    }
    for (const QueueSet::CardSizes& card : sizes) {
        chain.wait(card.peer, Region{Buffer::receive, cards_in_.size(), card.incoming});
        cards_in_.resize(cards_in_.size() + card.incoming);
    }
    run(Step::swapping_cards, std::move(chain).finish(), nullptr,
        {cards_out_.data(), cards_in_.data()});
}

void Agreement::connect() {
    const std::vector<QueueSet::CardSizes> sizes = QueueSet::card_sizes(shape_);
    Bytes cards = cards_in_;
    try {
        for (std::size_t link = 0; queues_ && link < sizes.size(); ++link) {
            queues_->connect(link, cards.first(sizes[link].incoming));
            cards = cards.subspan(sizes[link].incoming);
        }
    } catch (const Error& error) {
        object(ballot_.votes.front(), error.what());
    }
    vote(Step::confirming_queues);
}

bool Agreement::probe_has_ended() {
    const QueueSet::Link* link = queues_->unanswered();
    if (link == nullptr) return true;
    const std::string& failure = link->queue->failure();
    if (failure.empty() &&
        (++probe_polls_ < least_probe_polls || std::chrono::steady_clock::now() < probe_deadline_))
        return false;
    object(ballot_.votes.front(), cat("its port does not reach rank ", link->peer, ": ",
                                      failure.empty() ? "no answer in time" : failure));
    return true;
}

bool Agreement::is_unanimous() {
    std::vector<std::string> objections;
    for (Vote& vote : ballot_.votes) {
        if (vote.objector == Vote::nobody) continue;
        vote.objection.back() = '\0';
        objections.push_back(cat("at rank ", vote.objector, ", ", vote.objection.data()));
    }
    if (objections.empty()) return true;
    objections.erase(std::unique(objections.begin(), objections.end()), objections.end());
    end(join(objections, "; "));
    return false;
}

void Agreement::end(std::string reason) {
    step_ = Step::ended;
    queues_.reset();
    reason_ = std::move(reason);
}

}  // namespace qpchain

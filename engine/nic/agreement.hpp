// How the ranks of a stream settle who runs its calls, and connect their queues if it is the NIC.
//
// The steps are chains that the host executor runs, on a stream of their own:
//   a vote     on each mechanism; the better one that nobody objects to is taken
//   cards      to each peer: a queue pair's address, and the keys and addresses of its targets
//   a vote     that all have their queues and have connected them
//   a vote     that a read has crossed each
// Every vote has the same result on all ranks, and any objection leaves the stream to the host.
#pragma once

#include <atomic>

#include "engine/fixed_members.hpp"
#include "engine/host/host_executor.hpp"
#include "engine/nic/queue_set.hpp"

namespace qpchain {

class Agreement final : private Completion {
public:
    struct Proposal {
        Collective collective = Collective::barrier;
        // Null if calls go through slots, or this rank objects.
        std::shared_ptr<const NicPlan> plan{};
        Operands buffers{};
        // Why this rank cannot use the NIC at all, if so.
        std::string objection{};
    };

    // All its functions are for an application thread.
    Agreement(HostExecutor& host, const Stream& stream, Proposal proposal,
              OffloadObserver& observer);
    Agreement(const Agreement&) = delete;
    Agreement& operator=(const Agreement&) = delete;
    // Only once it has ended, or with the engine.
    ~Agreement() override;

    const Members& members() const { return members_; }
    Collective collective() const { return proposal_.collective; }
    // True if anything happened. After std::bad_alloc it has failed.
    bool advance();
    bool has_ended() const { return step_ == Step::ended; }
    // One of its own chains has failed, so other ranks may have another result.
    bool has_failed() const { return has_failed_; }
    // Once it has ended: null for the host, and then there is a reason.
    std::unique_ptr<QueueSet> take_queues() { return std::move(queues_); }
    const std::string& reason() const { return reason_; }

private:
    enum class Step : std::uint8_t {
        unbegun,
        choosing,
        swapping_cards,
        confirming_queues,
        probing,
        confirming_paths,
        ended
    };

    struct Vote {
        static constexpr Rank nobody = INT32_MAX;

        // A hash of each message, added by its sender and taken off by its receiver.
        std::uint64_t balance = 0;
        // The lowest rank that objects, and why.
        Rank objector = nobody;
        std::array<char, 212> objection{};
    };

    struct Ballot {
        static void merge(void* out, const void* left, const void* right, std::size_t count);

        // Of the call's size, root and operation; 0 once two differ.
        std::uint64_t signature = 1;
        std::array<Vote, mechanisms.size()> votes{};
    };

    void complete(Outcome outcome) noexcept override;
    bool take_step();
    void run(Step step, Chain chain, Kernel kernel, const Operands& operands);
    void vote(Step step);
    void object(Vote& vote, std::string_view objection) const;
    void vote_on_mechanisms();
    std::string objection_to(Mechanism mechanism) const;
    void choose_and_swap_cards();
    void connect();
    bool probe_has_ended();
    // If not, the agreement has ended.
    bool is_unanimous();
    void end(std::string reason);

    HostExecutor& host_;
    // The communicator may be freed before the agreement ends.
    FixedMembers members_;
    std::shared_ptr<Stream> stream_;
    Proposal proposal_;
    OffloadObserver& observer_;
    OffloadDevice* device_ = nullptr;
    QueueSet::Shape shape_;
    std::unique_ptr<QueueSet> queues_;

    Step step_ = Step::unbegun;
    Ballot ballot_;
    Blob cards_out_;
    Blob cards_in_;
    std::shared_ptr<Plan> running_;
    Outcome outcome_ = Outcome::success;
    std::atomic<bool> is_running_ = false;
    std::chrono::steady_clock::time_point probe_deadline_;
    std::uint32_t probe_polls_ = 0;
    bool has_failed_ = false;
    std::string reason_;
};

}  // namespace qpchain

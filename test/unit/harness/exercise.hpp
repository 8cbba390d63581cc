// One collective call on all the ranks of a communicator, with buffers whose every byte follows
// from a formula.
#pragma once

#include <atomic>

#include "collectives/offload.hpp"
#include "test/collectives/call_terms.hpp"
#include "test/unit/harness/cluster.hpp"

namespace qpchain::unit {

// One stream of one communicator.
struct Series {
    Series(Cluster& cluster, std::vector<PeerId> members, Form of_form, std::uint64_t name);

    class Seat final : public Members {
    public:
        Seat(const Series& series, Rank rank) : series_(series), rank_(rank) {}

        std::string name() const override { return cat("team ", series_.key); }
        bool errors_are_fatal() const override { return false; }
        Rank own_rank() const override { return rank_; }
        Rank size() const override { return series_.size(); }
        PeerId peer_of(Rank rank) const override {
            return series_.peers[static_cast<std::size_t>(rank)];
        }
        Rank rank_of(PeerId peer) const override;

        // The stream opens with the first call, so messages may come before it.
        bool is_open = false;
        // What the NIC executor has adopted it for: a team has a stream for each collective.
        std::optional<Collective> offloaded;

    private:
        const Series& series_;
        Rank rank_;
    };

    Rank size() const { return static_cast<Rank>(peers.size()); }

    std::vector<PeerId> peers;
    Form form;
    std::uint64_t key;
    std::deque<Seat> seats;
};

// The same call for each of `size` ranks.
std::vector<Call> same_calls(Call call, Rank size);

class Exercise;

// One rank's share. When a round ends it checks the buffers and then overwrites them, as an
// application may.
class Part final : private Completion, private DataCallbacks {
public:
    Part(Exercise& exercise, Rank rank);

    // Each begins the next round, with new input. Running out of memory ends it.
    void start() { begin(false); }
    void run_blocking() { begin(true); }
    // In place of a start, as for bad arguments.
    void refuse(std::string_view cause);

    // Acquire: pairs with the release in complete, which may run on another thread.
    std::uint32_t rounds_ended() const { return rounds_ended_.load(std::memory_order_acquire); }
    bool is_running() const { return rounds_ended() < rounds_begun_; }
    // Of the first round that failed, or success.
    Outcome outcome() const { return outcome_; }
    // Throws an Error if a round that succeeded was wrong, or a buffer has changed since.
    void verify() const;
    // Whether the receive buffer holds the result, even if no end has been announced.
    bool has_result() const;
    const std::byte* receive_buffer() const { return receive_.data(); }

    Call call;
    CallTraits traits;
    const Algorithm* algorithm = nullptr;
    // A bit for each buffer that the engine must pack and unpack, and the length that it prefers.
    std::uint32_t packed_buffers = 0;
    std::size_t packing_batch = 0;
    // With the NIC executor: who has run the rounds.
    std::map<std::optional<Mechanism>, std::uint32_t> calls_by;

private:
    Process& open_process();
    Plan& make_plan(Process& process);
    void begin(bool blocking);
    void complete(Outcome outcome) noexcept override;
    void reduce(std::byte* out, const std::byte* left, const std::byte* right,
                std::size_t count) override;
    bool needs_packing(Buffer buffer) const override {
        return (packed_buffers >> static_cast<int>(buffer) & 1) != 0;
    }
    bool pack(Buffer buffer, std::uint64_t offset, std::span<std::byte> out) override;
    bool unpack(std::uint64_t offset, Bytes packed) override;
    std::size_t batch_bytes() const override { return packing_batch; }
    Blob initial(Buffer buffer) const;
    std::string fault_in_buffers(bool has_succeeded) const;
    bool is_untouched() const;

    Exercise& exercise_;
    Plan* plan_ = nullptr;
    Blob send_;
    Blob receive_;
    std::uint32_t rounds_begun_ = 0;
    std::atomic<std::uint32_t> rounds_ended_ = 0;
    Outcome outcome_ = Outcome::success;
    std::string fault_;
};

class Exercise {
public:
    // Without an algorithm, the default rules choose. Only elements of 1, 4 and 12 bytes have a
    // kernel; a callback reduces the others, and with `by_callback` those too.
    Exercise(Cluster& cluster, Series& series, const std::vector<Call>& calls,
             const Algorithm* algorithm = nullptr, bool by_callback = false);

    Part& operator[](Rank rank) { return parts_[static_cast<std::size_t>(rank)]; }
    Series& series() const { return series_; }
    void verify() const;
    std::string describe() const;

private:
    friend class Part;

    const testing::RankTerms& terms_of(Rank rank) const {
        return terms_[static_cast<std::size_t>(rank)];
    }

    Cluster& cluster_;
    Series& series_;
    const Algorithm& algorithm_;
    std::vector<testing::RankTerms> terms_;
    bool by_callback_;
    bool names_algorithm_;
    std::uint64_t seed_;
    std::atomic<std::uint64_t> starts_ = 0;
    std::deque<Part> parts_;
};

}  // namespace qpchain::unit

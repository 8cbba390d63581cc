// The sending half of a reliable connection, on which requests complete in order.
//
// Most requests are not signalled: they hold their place until a later one completes. Nothing may
// wait for a completion that will never come, so a request is signalled when half the queue has
// gone by without one, and so is the end of every batch that holds a staging buffer.
#pragma once

#include "transport/verbs/poster.hpp"
#include "transport/verbs/resources.hpp"

namespace qpchain::verbs {

// Decides which requests to signal so that a queue of `depth` cannot fill with silent ones.
class SignalPace {
public:
    explicit SignalPace(std::uint32_t depth) : interval_(depth < 2 ? 1 : depth / 2) {}

    // Counts a request, and returns whether it is to be signalled.
    bool next(bool signalled_anyway) {
        if (!signalled_anyway && ++silent_ < interval_) return false;
        restart();
        return true;
    }
    void restart() { silent_ = 0; }

private:
    std::uint32_t interval_;
    std::uint32_t silent_ = 0;
};

// There is one for an RC queue pair, and one for each rank of a node behind an XRC queue pair.
class Sender {
public:
    virtual void on_sent(bool staged, bool ends_write) = 0;
    // Comes after wait_for_room.
    virtual void on_room() = 0;
    virtual void on_send_failure(std::string_view cause) = 0;

protected:
    ~Sender() = default;
};

// For ibv_create_qp_ex, without completion queues or receives.
ibv_qp_init_attr_ex reliable_shape(const Device& device, ibv_qp_type type, std::uint32_t depth,
                                   VerbsPosting posting);

class SendQueue final : Listener {
public:
    struct Entry {
        Sender* sender = nullptr;
        StagingPool* pool = nullptr;  // of `staged`, if there is one
        StagingBuffer staged{};
        bool ends_write = false;
    };

    // Makes the queue pair, with as much of `inline_bytes` as the device allows.
    SendQueue(Resources& resources, QpBudget::Claim claim, ibv_qp_init_attr_ex shape,
              std::uint32_t inline_bytes);
    ~SendQueue() override;

    ibv_qp* pair() const { return pair_.get(); }
    std::uint32_t inline_bytes() const { return inline_bytes_; }
    // Empty while it works.
    const std::string& failure() const { return failure_; }

    void join(Sender& sender) { senders_.push_back(&sender); }
    void leave(const Sender& sender);

    bool has_room() const { return tail_ - head_ < depth_; }
    void wait_for_room() { room_wanted_ = true; }
    // Sets the request's id, and may signal it.
    void add(WorkRequest& request, const Entry& entry) {
        request.id = work_id(tail_);
        request.signalled = pace_.next(request.signalled);
        poster_->add(request);
        entries_[tail_++ & mask_] = entry;
        if (request.signalled) awaited_ = tail_;
        signal_batch_ = !request.signalled && (signal_batch_ || entry.pool != nullptr);
    }
    void ring();
    // Halts the queue pair and tells every sender.
    void fail(std::string_view cause);

private:
    void on_completion(const ibv_wc& completion, std::uint32_t index) override;
    void on_event(const ibv_async_event& event) override;
    void on_device_failure(const std::string& cause) override { fail(cause); }
    void on_tick(std::uint64_t milliseconds) override;

    void create_pair(ibv_qp_init_attr_ex& shape);
    [[gnu::cold, gnu::noinline]] void fail_to_post(int code);
    void discard_entries();

    Resources& resources_;
    QpBudget::Claim claim_;
    std::uint32_t depth_;
    std::uint32_t inline_bytes_;
    std::vector<Entry> entries_;
    std::uint32_t mask_;
    CompletionLease lease_;
    Handle<ibv_qp> pair_;
    std::unique_ptr<Poster> poster_;
    std::vector<Sender*> senders_;
    SignalPace pace_;
    // Counts of requests, which wrap early so that every run covers that.
    std::uint32_t head_ = -64U;      // completed
    std::uint32_t rung_ = head_;     // handed to the device
    std::uint32_t tail_ = head_;     // added
    std::uint32_t awaited_ = head_;  // up to the last that is signalled
    bool signal_batch_ = false;
    bool room_wanted_ = false;
    bool stopped_ = false;
    std::uint64_t stuck_since_ = 0;  // 0 if something has completed since the last tick
    std::string failure_;
};

// The cause to report once a receiver has not been ready since `since`; empty until then.
std::string not_ready_for_too_long(const VerbsOptions& options, std::uint64_t since,
                                   std::uint64_t now);

}  // namespace qpchain::verbs

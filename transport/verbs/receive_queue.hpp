// Receive buffers, posted to one queue pair or to a shared receive queue (SRQ).
//
// A buffer is free, posted, or holds an arrival. A shared queue reports that it runs low on the
// device's limit event. That event is one-shot, arrives late, and is lost if the queue empties
// while it is being armed, so the count of completions is watched too: whichever is first reports.
#pragma once

#include <unordered_map>

#include "transport/verbs/resources.hpp"

namespace qpchain::verbs {

class Receiver {
public:
    // The buffer is the receiver's until it releases or recycles it.
    virtual void on_arrival(std::uint32_t buffer) = 0;
    virtual void on_receive_failure(std::string_view cause) = 0;
    virtual bool wants_failures() const = 0;

protected:
    ~Receiver() = default;
};

class VerbsReceiveQueue final : public ReceiveQueue, Listener {
public:
    // `xrc_domain` is for that mode only.
    VerbsReceiveQueue(Resources& resources, const QpAttributes& attributes, ibv_xrcd* xrc_domain);
    ~VerbsReceiveQueue() override;

    void post(std::uint32_t count) override;
    bool take_limit_event() override { return std::exchange(ran_low_, false); }

    // Throws an Error unless a queue pair with these attributes can use this queue.
    void check_fit(const QpAttributes& attributes) const;
    std::uint32_t depth() const { return static_cast<std::uint32_t>(states_.size()); }
    ibv_srq* shared_queue() const { return shared_.get(); }
    ibv_cq* completion_queue() const { return lease_.handle(); }

    void attach(ibv_qp* pair, Receiver& receiver);
    // In per_peer mode the queue pair is gone by now, and all buffers become free.
    void detach(std::uint32_t qp_number, const Receiver& receiver);

    Bytes message(std::uint32_t buffer) const {
        return {memory_.data() + buffer * stride_, states_[buffer].length};
    }
    std::uint32_t immediate(std::uint32_t buffer) const { return states_[buffer].immediate; }
    // For a receiver to chain the buffers it holds.
    std::uint32_t& next(std::uint32_t buffer) { return states_[buffer].next; }
    void release(std::uint32_t buffer) { free_.push_back(buffer); }
    // For an arrival that the caller will never pop, and so never replace.
    void recycle(std::uint32_t buffer);

private:
    struct BufferState {
        std::uint32_t length = 0;
        std::uint32_t immediate = 0;
        std::uint32_t next = 0;
    };
    struct Attached {
        ibv_qp* pair = nullptr;
        Receiver* receiver = nullptr;
    };

    void on_completion(const ibv_wc& completion, std::uint32_t buffer) override;
    void on_event(const ibv_async_event& event) override;

    void create_shared_queue(ibv_xrcd* xrc_domain);
    Receiver* receiver_of(std::uint32_t qp_number) const;
    void free_all();
    int post_batch(std::uint32_t count);
    void arm_limit();
    void report_low();
    void fail_receivers(std::string_view cause);

    Resources& resources_;
    ReceiveMode mode_;
    std::uint32_t buffer_bytes_;
    std::uint32_t low_;
    std::size_t stride_;
    CompletionLease lease_;
    PinnedMemory memory_;
    Handle<ibv_srq> shared_;
    std::vector<BufferState> states_;
    std::vector<std::uint32_t> free_;
    Attached only_;                                        // per_peer
    std::unordered_map<std::uint32_t, Attached> sharers_;  // otherwise, by queue pair number
    std::uint32_t early_ = 0;  // receives asked for before there was a queue pair
    std::uint32_t posted_ = 0;
    bool watching_ = false;  // running low has not been reported since the last post
    bool ran_low_ = false;
    // `spent` is armed on the device, but the count has reported that crossing already.
    enum class Limit : std::uint8_t { idle, armed, spent } limit_ = Limit::idle;
    std::string failure_;  // of a shared queue
};

}  // namespace qpchain::verbs

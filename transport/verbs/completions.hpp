// Everything the device reports: completions, wake-ups and asynchronous events.
//
// An overrun completion queue is lost for good. So every work queue leases as many entries as it
// can have requests, signalled or not, since errors complete them all. When the queues are fully
// leased another is added, twice as large, which keeps them few and needs no ibv_resize_cq.
#pragma once

#include <span>
#include <vector>

#include "support/file_descriptor.hpp"
#include "transport/verbs/device.hpp"

namespace qpchain::verbs {

class CompletionQueue : Immovable {
public:
    CompletionQueue(Handle<ibv_cq> queue, std::uint32_t entries)
        : queue_(std::move(queue)), entries_(entries) {}
    virtual ~CompletionQueue() = default;

    ibv_cq* handle() const { return queue_.get(); }

    // As ibv_poll_cq and ibv_req_notify_cq.
    virtual int poll(std::span<ibv_wc> found) {
        return ibv_poll_cq(handle(), static_cast<int>(found.size()), found.data());
    }
    virtual int arm() { return ibv_req_notify_cq(handle(), 0); }
    virtual void on_wake_up() {}

private:
    friend class Completions;
    friend class CompletionLease;

    Handle<ibv_cq> queue_;
    std::uint32_t entries_;
    std::uint32_t leased_ = 0;
    bool direct_ = false;
};

// The holder drains the completions after destroying its work queue, and before giving this up.
class CompletionLease : Immovable {
public:
    CompletionLease(CompletionQueue& queue, std::uint32_t entries)
        : queue_(queue), entries_(entries) {
        queue_.leased_ += entries_;
    }
    ~CompletionLease() { queue_.leased_ -= entries_; }

    CompletionQueue& queue() const { return queue_; }
    ibv_cq* handle() const { return queue_.handle(); }

private:
    CompletionQueue& queue_;
    std::uint32_t entries_;
};

class Completions;

// The owner of a work queue. Its requests carry its number, which changes when its place is
// reused, so a late completion can reach neither freed memory nor the next owner.
class Listener : Immovable {
public:
    explicit Listener(Completions& completions);
    virtual ~Listener();

    // `index` is what work_id was given.
    virtual void on_completion(const ibv_wc& /*completion*/, std::uint32_t /*index*/) {}
    // Every listener hears of an event on a queue pair or shared receive queue.
    virtual void on_event(const ibv_async_event& /*event*/) {}
    // Nothing on this device will work again.
    virtual void on_device_failure(const std::string& /*cause*/) {}
    // About once a second while the transport is polled.
    virtual void on_tick(std::uint64_t /*milliseconds*/) {}

protected:
    std::uint64_t work_id(std::uint32_t index) const {
        return std::uint64_t{number_} << 32 | index;
    }

private:
    Completions& hub_;
    std::uint32_t number_;

    friend class Completions;
};

// True if the event says that `pair` has gone into error.
bool breaks(const ibv_async_event& event, const ibv_qp* pair);

class Completions : Immovable {
public:
    explicit Completions(Device& device);

    // `direct` entries are for the sends of an mlx5 poster.
    CompletionLease lease(std::uint32_t entries, bool direct = false);

    // Hands completions, and now and then events, to their listeners. True if there were any.
    bool poll();
    // For destructors: empties every queue.
    void drain() noexcept;
    // Costs a system call.
    bool read_events();
    // Why a request failed. Events are read first, since they may name the cause better.
    std::string explain(const ibv_wc& failed);

    // As those of Transport.
    bool port_is_down();
    std::string outage_failure(std::uint64_t waited_milliseconds) const;

    // False if events were waiting.
    bool arm();
    int wake_descriptor() const { return channel_ ? wake_.get() : -1; }

private:
    friend class Listener;

    CompletionQueue& add_queue(std::uint32_t least, bool direct);
    bool empty_out(CompletionQueue& queue, bool draining);
    void deliver(const ibv_wc& completion);
    void deliver_flushes();
    void dispatch(const ibv_async_event& event);
    void tick();
    void fail_device(const std::string& cause);

    Device& device_;
    Handle<ibv_comp_channel> channel_;
    FileDescriptor wake_;  // readable when the channel or the device's event queue is
    std::vector<std::unique_ptr<CompletionQueue>> queues_;
    // By the low bits of their numbers.
    std::vector<Listener*> listeners_;
    std::vector<std::uint32_t> free_numbers_;
    std::vector<ibv_wc> flushes_;  // held back within a poll
    std::uint32_t polls_ = 0;
    std::uint64_t last_tick_ = 0;
    std::uint64_t last_port_check_ = 0;
    std::uint64_t port_down_since_ = 0;  // 0 while it is up
    bool armed_ = false;
    bool device_gone_ = false;
};

}  // namespace qpchain::verbs

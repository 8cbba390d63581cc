// A queue pair on a reliable connection, RC or XRC.
//
// A tiny message travels inside its work request, and any other from a staging buffer; either
// way the device finishes it unaided, so it retires at once. A write goes straight from the
// caller's memory, in pieces no longer than the port allows. Adaptive routing applies only to plain
// writes, so the notice of a long write is a request of its own: an empty write with an immediate.
#pragma once

#include "transport/verbs/queue_pair.hpp"
#include "transport/verbs/receive_queue.hpp"
#include "transport/verbs/send_queue.hpp"

namespace qpchain::verbs {

class ReliableQueuePair : public VerbsQueuePair, Sender, Receiver {
public:
    ~ReliableQueuePair() override;

    bool post_send(const Send& send) final;
    bool post_write(const Write& write) final;
    void ring_doorbell() final;
    bool peek(Arrival& arrival, std::size_t header_bytes) final;
    void pop() final;

    // Whether the next post would not be refused for lack of room.
    bool takes_post() const { return broken_ || (has_room() && !is_writing_); }
    // A write of no bytes. Only if takes_post().
    void post_notice(std::uint32_t immediate);

protected:
    ReliableQueuePair(Resources& resources, const RemotePort& peer, const QpAttributes& attributes,
                      VerbsReceiveQueue& receives);

    // For the constructor of a subclass. Messages come in through `inbound`.
    void start(std::shared_ptr<SendQueue> sends, ibv_qp* inbound);
    SendQueue& sends() const { return *sends_; }

    Route route_;

private:
    void on_sent(bool staged, bool ends_write) final;
    void on_room() final;
    void on_send_failure(std::string_view cause) final { fail(cause); }
    void on_arrival(std::uint32_t buffer) final;
    void on_receive_failure(std::string_view cause) final { fail(cause); }
    bool wants_failures() const final { return !broken_; }

    bool has_room() const { return in_flight_ < send_depth_ && sends_->has_room(); }
    bool refuse();
    void add(WorkRequest& request, const SendQueue::Entry& entry);
    void start_write(const WorkRequest& write, std::uint64_t bytes);
    void continue_write();
    std::uint32_t take_oldest();

    VerbsReceiveQueue& receives_;
    StagingPool* staging_ = nullptr;  // null if every message fits inline
    std::shared_ptr<SendQueue> sends_;
    SignalPace pace_;
    std::uint32_t in_flight_ = 0;
    std::uint32_t staged_ = 0;
    // The rest of a write with more pieces than the queue had room for.
    WorkRequest write_;
    std::uint64_t write_bytes_left_ = 0;
    bool is_writing_ = false;  // its notice has not been posted
    // Arrivals not yet popped, chained through their buffers.
    std::uint32_t arrivals_ = 0;
    std::uint32_t oldest_ = 0;
    std::uint32_t newest_ = 0;
};

struct Retries {
    explicit Retries(const VerbsOptions& options)
        : timeout(options.timeout),
          count(options.retry_count),
          rnr_count(options.rnr_retry),
          rnr_timer(options.rnr_timer) {}

    std::uint8_t timeout;
    std::uint8_t count;
    std::uint8_t rnr_count;
    std::uint8_t rnr_timer;
};

// The steps of ibv_modify_qp, for RC and for both halves of XRC. The retries are by default those
// of the device's options.
void initialize(const Device& device, ibv_qp* pair, int remote_access);
void establish(const Device& device, ibv_qp* pair, const Identity& peer, std::uint32_t remote_qp,
               std::uint32_t remote_psn, std::uint32_t own_psn,
               std::optional<Retries> special = std::nullopt);

std::unique_ptr<ReliableQueuePair> make_rc_queue_pair(Resources& resources, const RemotePort& peer,
                                                      const QpAttributes& attributes,
                                                      VerbsReceiveQueue& receives);

}  // namespace qpchain::verbs

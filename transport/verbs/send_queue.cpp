#include "transport/verbs/send_queue.hpp"

#include <algorithm>
#include <bit>

#include "transport/verbs/names.hpp"

namespace qpchain::verbs {

ibv_qp_init_attr_ex reliable_shape(const Device& device, ibv_qp_type type, std::uint32_t depth,
                                   VerbsPosting posting) {
    ibv_qp_init_attr_ex shape{};
    shape.qp_type = type;
    shape.comp_mask = IBV_QP_INIT_ATTR_PD;
    shape.pd = device.domain();
    shape.cap.max_send_wr = std::min(depth, static_cast<std::uint32_t>(device.limits().max_qp_wr));
    shape.cap.max_send_sge = 1;
    if (posting == VerbsPosting::extended) {
        shape.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        shape.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE |
                               IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    }
    return shape;
}

std::string not_ready_for_too_long(const VerbsOptions& options, std::uint64_t since,
                                   std::uint64_t now) {
    if (options.rnr_seconds == 0 || now - since < std::uint64_t{options.rnr_seconds} * 1000) {
        return {};
    }
    return cat("the peer has had no receive posted for ", options.rnr_seconds, " s (",
               parameter_prefix, "verbs_rnr_seconds)");
}

SendQueue::SendQueue(Resources& resources, QpBudget::Claim claim, ibv_qp_init_attr_ex shape,
                     std::uint32_t inline_bytes)
    : Listener(resources.completions),
      resources_(resources),
      claim_(std::move(claim)),
      depth_(shape.cap.max_send_wr),
      inline_bytes_(std::min(inline_bytes, resources.device.options().inline_bytes)),
      entries_(std::bit_ceil(depth_)),
      mask_(std::bit_ceil(depth_) - 1),
      lease_(resources.completions.lease(depth_, resources.posting == VerbsPosting::mlx5)),
      pace_(depth_) {
    shape.send_cq = lease_.handle();
    create_pair(shape);
    switch (resources.posting) {
        case VerbsPosting::mlx5:
            poster_ = own_mlx5_sends(pair(), shape.cap, lease_.queue(), resources.doorbell_halves);
            break;
        case VerbsPosting::extended: poster_ = extended_poster(pair()); break;
        default: poster_ = classic_poster(pair()); break;
    }
}

// No attribute gives the inline limit, so the request shrinks until the device accepts it.
void SendQueue::create_pair(ibv_qp_init_attr_ex& shape) {
    for (;; inline_bytes_ = inline_bytes_ > 32 ? inline_bytes_ * 3 / 4 : 0) {
        shape.cap.max_inline_data = inline_bytes_;
        ibv_qp_init_attr_ex granted = shape;
        pair_.reset(ibv_create_qp_ex(resources_.device.context(), &granted));
        if (pair_) {
            inline_bytes_ = std::min(inline_bytes_, granted.cap.max_inline_data);
            return;
        }
        if (inline_bytes_ == 0) throw resources_.device.pinning_failure("ibv_create_qp", errno);
    }
}

SendQueue::~SendQueue() {
    stopped_ = true;
    if (pair_->srq != nullptr) {
        // Some providers erase a destroyed queue pair's completions, and with them all trace of
        // the shared buffers it had taken.
        halt(pair());
        resources_.completions.drain();
    }
    pair_.reset();
    resources_.completions.drain();
    discard_entries();
}

void SendQueue::leave(const Sender& sender) {
    std::erase(senders_, &sender);
    for (Entry& entry : entries_) {
        if (entry.sender == &sender) entry.sender = nullptr;
    }
}

void SendQueue::ring() {
    if (rung_ == tail_ || stopped_) return;
    resources_.counters.work_requests += tail_ - rung_;
    ++resources_.counters.doorbells;
    rung_ = tail_;
    if (signal_batch_) {
        awaited_ = tail_;
        pace_.restart();
    }
    if (const int code = poster_->ring(std::exchange(signal_batch_, false))) fail_to_post(code);
}

void SendQueue::fail_to_post(int code) {
    resources_.completions.read_events();  // which may know better
    fail(system_failure("posting a send", code).what());
}

void SendQueue::on_completion(const ibv_wc& completion, std::uint32_t index) {
    if (stopped_) return;
    if (completion.status != IBV_WC_SUCCESS)
        return fail(resources_.completions.explain(completion));
    if (index - head_ >= rung_ - head_) return fail("a send completed that was not in flight");
    for (; head_ != index + 1; ++head_) {
        const Entry& entry = entries_[head_ & mask_];
        if (entry.pool != nullptr) entry.pool->give_back(entry.staged);
        if (entry.sender != nullptr) entry.sender->on_sent(entry.pool != nullptr, entry.ends_write);
    }
    stuck_since_ = 0;
    if (std::exchange(room_wanted_, false)) {
        for (Sender* sender : senders_) sender->on_room();
    }
}

void SendQueue::on_event(const ibv_async_event& event) {
    if (!stopped_ && breaks(event, pair())) fail(name_of(event.event_type));
}

// A device bounds its wait for a receiver at a few seconds or not at all, while a rank may compute
// for much longer. Every other way of making no progress runs into the device's own timeout.
void SendQueue::on_tick(std::uint64_t milliseconds) {
    const bool awaiting = awaited_ - head_ - 1 < rung_ - head_;
    if (stopped_ || !awaiting) return;
    if (stuck_since_ == 0) stuck_since_ = milliseconds;
    const std::string cause =
        not_ready_for_too_long(resources_.device.options(), stuck_since_, milliseconds);
    if (!cause.empty()) fail(cause);
}

void SendQueue::fail(std::string_view cause) {
    if (std::exchange(stopped_, true)) return;
    halt(pair());
    discard_entries();
    for (Sender* sender : senders_) sender->on_send_failure(cause);
    failure_ = cause;
}

void SendQueue::discard_entries() {
    for (; head_ != tail_; ++head_) {
        const Entry& entry = entries_[head_ & mask_];
        if (entry.pool != nullptr) entry.pool->give_back(entry.staged);
    }
}

}  // namespace qpchain::verbs

#include "transport/verbs/receive_queue.hpp"

#include <algorithm>
#include <array>

#include "transport/verbs/names.hpp"

namespace qpchain::verbs {
namespace {

constexpr std::uint32_t receives_per_call = 32;

std::uint32_t checked_receive_depth(const Device& device, const QpAttributes& attributes) {
    const bool shared = attributes.mode != ReceiveMode::per_peer;
    if (shared && device.limits().max_srq == 0) throw device.lacks("shared receive queues (SRQ)");
    const int most = shared ? device.limits().max_srq_wr : device.limits().max_qp_wr;
    if (attributes.receive_depth == 0 || attributes.receive_depth > static_cast<unsigned>(most)) {
        throw Error(cat(device.name(), " takes 1 to ", most, " receives in a queue, not ",
                        attributes.receive_depth));
    }
    if (attributes.buffer_bytes > device.port().attributes.max_msg_sz) {
        throw Error(cat(device.name(), " cannot send ", attributes.buffer_bytes, " bytes at once"));
    }
    return attributes.receive_depth;
}

}  // namespace

VerbsReceiveQueue::VerbsReceiveQueue(Resources& resources, const QpAttributes& attributes,
                                     ibv_xrcd* xrc_domain)
    : Listener(resources.completions),
      resources_(resources),
      mode_(attributes.mode),
      buffer_bytes_(attributes.buffer_bytes),
      low_(mode_ == ReceiveMode::per_peer ? 0 : attributes.receive_low),
      stride_(round_up(buffer_bytes_, cache_line)),
      lease_(resources.completions.lease(checked_receive_depth(resources.device, attributes))),
      states_(attributes.receive_depth) {
    // Broadcom's SRQ needs a scatter entry even in an empty receive, and to mlx5 an entry of no
    // length means 2 GiB. So the empty receives of a shared queue all name one real buffer.
    if (stride_ > 0 || mode_ != ReceiveMode::per_peer) {
        memory_ = PinnedMemory(resources.cache, std::max(depth() * stride_, cache_line));
    }
    free_.reserve(depth());
    free_all();
    if (mode_ != ReceiveMode::per_peer) create_shared_queue(xrc_domain);
    resources_.counters.receive_memory_bytes += memory_.size();
}

VerbsReceiveQueue::~VerbsReceiveQueue() {
    resources_.counters.receive_memory_bytes -= memory_.size();
    if (!shared_) return;
    shared_.reset();
    resources_.completions.drain();
}

void VerbsReceiveQueue::create_shared_queue(ibv_xrcd* xrc_domain) {
    Device& device = resources_.device;
    const ibv_srq_attr size{.max_wr = depth(), .max_sge = 1, .srq_limit = 0};
    if (mode_ == ReceiveMode::shared) {
        ibv_srq_init_attr shape{.srq_context = nullptr, .attr = size};
        shared_.reset(ibv_create_srq(device.domain(), &shape));
    } else {
        ibv_srq_init_attr_ex shape{};
        shape.attr = size;
        shape.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                          IBV_SRQ_INIT_ATTR_CQ;
        shape.srq_type = IBV_SRQT_XRC;
        shape.pd = device.domain();
        shape.xrcd = xrc_domain;
        shape.cq = lease_.handle();
        shared_.reset(ibv_create_srq_ex(device.context(), &shape));
    }
    if (!shared_) throw device.pinning_failure("ibv_create_srq", errno);
}

void VerbsReceiveQueue::free_all() {
    free_.clear();
    for (std::uint32_t buffer = depth(); buffer-- > 0;) free_.push_back(buffer);
    posted_ = 0;
}

void VerbsReceiveQueue::check_fit(const QpAttributes& attributes) const {
    if (attributes.mode != mode_ || attributes.buffer_bytes != buffer_bytes_) {
        throw Error("a queue pair and its receive queue differ in mode or buffer size");
    }
    if (only_.receiver != nullptr) throw Error("a per-peer receive queue serves one queue pair");
    if (!failure_.empty()) throw Error(cat(failure_, " on ", resources_.device.name()));
}

void VerbsReceiveQueue::attach(ibv_qp* pair, Receiver& receiver) {
    if (mode_ == ReceiveMode::per_peer) {
        only_ = {pair, &receiver};
        post(std::exchange(early_, 0));
    } else if (!sharers_.try_emplace(pair->qp_num, Attached{pair, &receiver}).second) {
        throw Error("XRC allows one queue pair for each peer and label");
    }
}

void VerbsReceiveQueue::detach(std::uint32_t qp_number, const Receiver& receiver) {
    if (receiver_of(qp_number) != &receiver) return;
    if (mode_ == ReceiveMode::per_peer) {
        only_ = {};
        free_all();
    } else {
        sharers_.erase(qp_number);
    }
}

Receiver* VerbsReceiveQueue::receiver_of(std::uint32_t qp_number) const {
    if (mode_ == ReceiveMode::per_peer) return only_.receiver;
    const auto found = sharers_.find(qp_number);
    return found == sharers_.end() ? nullptr : found->second.receiver;
}

void VerbsReceiveQueue::post(std::uint32_t count) {
    if (!shared_ && only_.receiver == nullptr) {
        early_ += count;
        return;
    }
    if (!shared_ && !only_.receiver->wants_failures()) return;  // it is broken
    if (count > free_.size())
        return fail_receivers("more receives were posted than there are buffers");
    while (count > 0) {
        const std::uint32_t batch = std::min(count, receives_per_call);
        if (const int code = post_batch(batch)) {
            resources_.completions.read_events();  // which may know better
            return fail_receivers(system_failure("ibv_post_recv", code).what());
        }
        count -= batch;
    }
    if (low_ > 0) arm_limit();
}

int VerbsReceiveQueue::post_batch(std::uint32_t count) {
    std::array<ibv_recv_wr, receives_per_call> requests;
    std::array<ibv_sge, receives_per_call> targets;
    const bool scatters = memory_.size() > 0;
    for (std::uint32_t i = 0; i < count; ++i) {
        const std::uint32_t buffer = free_.back();
        free_.pop_back();
        requests[i] = {.wr_id = work_id(buffer),
                       .next = i + 1 < count ? &requests[i + 1] : nullptr,
                       .sg_list = &targets[i],
                       .num_sge = scatters ? 1 : 0};
        targets[i] = {reinterpret_cast<std::uintptr_t>(memory_.data()) + buffer * stride_,
                      std::max(buffer_bytes_, 1U), scatters ? memory_.key() : 0};
    }
    posted_ += count;
    ibv_recv_wr* refused = nullptr;
    return shared_ ? ibv_post_srq_recv(shared_.get(), requests.data(), &refused)
                   : ibv_post_recv(only_.pair, requests.data(), &refused);
}

// Arming is a slow command to the device, so it is repeated only after its event has been read.
void VerbsReceiveQueue::arm_limit() {
    watching_ = true;
    if (limit_ != Limit::idle || posted_ < low_) return;
    ibv_srq_attr attributes{};
    attributes.srq_limit = low_;
    // A device without the event leaves it all to the count.
    const bool armed = ibv_modify_srq(shared_.get(), &attributes, IBV_SRQ_LIMIT) == 0;
    limit_ = armed ? Limit::armed : Limit::spent;
}

void VerbsReceiveQueue::report_low() {
    ran_low_ |= std::exchange(watching_, false);
    if (limit_ == Limit::armed) limit_ = Limit::spent;
}

void VerbsReceiveQueue::recycle(std::uint32_t buffer) {
    release(buffer);
    if (shared_ && failure_.empty()) post(1);
}

void VerbsReceiveQueue::on_completion(const ibv_wc& completion, std::uint32_t buffer) {
    if (--posted_ < low_) report_low();
    Receiver* receiver = receiver_of(completion.qp_num);
    if (completion.status != IBV_WC_SUCCESS || receiver == nullptr) {
        recycle(buffer);
        if (receiver != nullptr && receiver->wants_failures()) {
            receiver->on_receive_failure(resources_.completions.explain(completion));
        }
        return;
    }
    BufferState& state = states_[buffer];
    // The notice of a write reports the length of the write.
    state.length = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM
                       ? 0
                       : std::min(completion.byte_len, buffer_bytes_);
    state.immediate =
        (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? be32toh(completion.imm_data) : 0;
    receiver->on_arrival(buffer);
}

void VerbsReceiveQueue::on_event(const ibv_async_event& event) {
    if (!shared_) return;  // the send queue speaks for the whole queue pair
    if (event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == shared_.get()) {
        if (limit_ == Limit::armed) report_low();
        limit_ = Limit::idle;
    } else if (event.event_type == IBV_EVENT_SRQ_ERR && event.element.srq == shared_.get()) {
        fail_receivers(name_of(event.event_type));
    } else if (mode_ == ReceiveMode::xrc) {
        for (const auto& [number, sharer] : sharers_) {
            if (breaks(event, sharer.pair)) {
                sharer.receiver->on_receive_failure(name_of(event.event_type));
            }
        }
    }
}

void VerbsReceiveQueue::fail_receivers(std::string_view cause) {
    if (only_.receiver != nullptr) return only_.receiver->on_receive_failure(cause);
    failure_ = cause;
    for (const auto& [number, sharer] : sharers_) sharer.receiver->on_receive_failure(cause);
}

}  // namespace qpchain::verbs

#include "transport/verbs/srd_endpoint.hpp"

#include <algorithm>

#include "transport/verbs/names.hpp"
#include "transport/verbs/send_queue.hpp"

namespace qpchain::verbs {
namespace {

constexpr std::uint32_t srd_send_depth = 256;
constexpr std::uint32_t srd_receive_depth = 512;
// The device's own retries hold a place in the send queue, so they are kept few.
constexpr std::uint8_t most_device_retries = 3;
constexpr std::uint64_t closing_milliseconds = 10000;

QpAttributes packet_attributes(const Resources& resources) {
    return {.label = "srd",
            .receive_depth = std::min(srd_receive_depth, resources.srd->receive_depth),
            .buffer_bytes = resources.device.identity().mtu};
}

}  // namespace

SrdEndpoint::SrdEndpoint(Resources& resources)
    : Listener(resources.completions),
      resources_(resources),
      inline_bytes_(std::min(resources.srd->inline_bytes, resources.device.options().inline_bytes)),
      staging_(resources.staging_for(resources.device.identity().mtu)),
      in_flight_(std::min(srd_send_depth, resources.srd->send_depth)),
      packets_(resources, packet_attributes(resources), nullptr),
      lease_(resources.completions.lease(static_cast<std::uint32_t>(in_flight_.size()))) {
    for (std::uint32_t index = 0; index < in_flight_.size(); ++index) vacant_.push_back(index);
    create_pair();
    activate_pair();
    poster_ = extended_poster(pair_.get());
    packets_.attach(pair_.get(), *this);
    packets_.post(packets_.depth());
    if (stopped_) throw Error(cat(failure_, " on ", resources.device.name()));
}

void SrdEndpoint::create_pair() {
    Device& device = resources_.device;
    ibv_qp_init_attr_ex shape{};
    shape.qp_type = IBV_QPT_DRIVER;
    shape.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    shape.pd = device.domain();
    shape.send_cq = lease_.handle();
    shape.recv_cq = packets_.completion_queue();
    shape.sq_sig_all = 1;
    shape.cap = {.max_send_wr = static_cast<std::uint32_t>(in_flight_.size()),
                 .max_recv_wr = packets_.depth(),
                 .max_send_sge = 1,
                 .max_recv_sge = 1,
                 .max_inline_data = inline_bytes_};
    shape.send_ops_flags = IBV_QP_EX_WITH_SEND;
    if (resources_.srd->writes) {
        shape.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;
    } else if (resources_.srd->reads) {
        shape.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
    }
    claim_ = resources_.budget->take();
    pair_.reset(create_srd_qp(device.context(), shape));
    if (!pair_) throw device.pinning_failure("efadv_create_qp_ex", errno);
    qp_number_ = pair_->qp_num;
}

void SrdEndpoint::activate_pair() {
    const Device& device = resources_.device;
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.port_num = device.port().summary.number;
    attributes.qkey = device.identity().qkey;
    device.modify(pair_.get(), attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    attributes.qp_state = IBV_QPS_RTR;
    device.modify(pair_.get(), attributes, 0);
    attributes.qp_state = IBV_QPS_RTS;
    attributes.rnr_retry = std::min(device.options().rnr_retry, most_device_retries);
    device.modify(pair_.get(), attributes,
                  IBV_QP_SQ_PSN | (resources_.srd->rnr_retry ? IBV_QP_RNR_RETRY : 0));
}

Route SrdEndpoint::route_to(const Identity& peer, std::uint32_t qp_number) {
    ibv_ah_attr path = resources_.device.route_to(peer);
    const auto& gid = path.grh.dgid.global;
    Handle<ibv_ah>& address = addresses_[mix(mix(0, gid.subnet_prefix), gid.interface_id)];
    if (!address) address.reset(ibv_create_ah(resources_.device.domain(), &path));
    if (!address) throw resources_.device.failure("ibv_create_ah", errno);
    return {.address = address.get(), .qp_number = qp_number, .qkey = peer.qkey};
}

std::uint32_t SrdEndpoint::open_channel(SrdChannel& channel) {
    if (stopped_) throw Error(cat(failure_, " on ", resources_.device.name()));
    channels_.push_back(&channel);
    return static_cast<std::uint32_t>(channels_.size() - 1);
}

bool SrdEndpoint::transfers_for(const SrdChannel* channel) const {
    return !stopped_ &&
           std::any_of(in_flight_.begin(), in_flight_.end(), [&](const SrdOperation& operation) {
               return operation.channel == channel && !operation.staged;
           });
}

void SrdEndpoint::close_channel(std::uint32_t number) noexcept {
    const SrdChannel* channel = std::exchange(channels_[number], nullptr);
    // A transfer cannot be recalled, but the device ends it one way or the other.
    const std::uint64_t deadline = now_milliseconds() + closing_milliseconds;
    try {
        while (transfers_for(channel)) {
            resources_.completions.poll();
            after_poll();
            if (now_milliseconds() > deadline) fail("an abandoned transfer did not end");
        }
    } catch (const std::bad_alloc&) {
        stopped_ = true;
        halt(pair_.get());
    }
    for (SrdOperation& operation : in_flight_) {
        if (operation.channel == channel) operation.channel = nullptr;
    }
    // Rotating the queue needs no more room than it has.
    for (std::size_t left = waiting_.size(); left > 0; --left) {
        const SrdOperation operation = waiting_.front();
        waiting_.pop();
        if (operation.channel == channel) {
            discard(operation);
        } else {
            waiting_.push(operation);
        }
    }
}

void SrdEndpoint::queue(const SrdOperation& operation) {
    waiting_.push(operation);
}

void SrdEndpoint::flush() {
    std::uint32_t added = 0;
    for (; !waiting_.empty() && !vacant_.empty() && !stopped_; waiting_.pop()) {
        const SrdOperation& operation = waiting_.front();
        if (operation.channel->is_broken() && !operation.last_word) {
            discard(operation);
            continue;
        }
        WorkRequest request = operation.request;
        request.id = work_id(vacant_.back());
        request.signalled = true;
        if (operation.staged && request.memory.length <= inline_bytes_) {
            request.inline_header = {operation.staged.data,
                                     std::exchange(request.memory.length, 0)};
        }
        poster_->add(request);
        in_flight_[vacant_.back()] = operation;
        vacant_.pop_back();
        ++added;
    }
    if (added == 0) return;
    resources_.counters.work_requests += added;
    ++resources_.counters.doorbells;
    if (const int code = poster_->ring(false)) fail(system_failure("posting a send", code).what());
}

void SrdEndpoint::after_poll() {
    if (receives_used_ > 0) packets_.post(std::exchange(receives_used_, 0));
    flush();
}

void SrdEndpoint::on_completion(const ibv_wc& completion, std::uint32_t index) {
    SrdOperation operation = std::exchange(in_flight_[index], {});
    vacant_.push_back(index);
    SrdChannel* channel = operation.channel;
    const bool not_ready = completion.status == IBV_WC_RNR_RETRY_EXC_ERR;
    if (not_ready && channel != nullptr && !operation.probes) {
        const std::uint64_t now = now_milliseconds();
        if (operation.refused_since == 0) operation.refused_since = now;
        const std::string cause =
            not_ready_for_too_long(resources_.device.options(), operation.refused_since, now);
        if (cause.empty()) return queue(operation);
        discard(operation);
        return channel->on_failure(cause);
    }
    discard(operation);
    switch (not_ready ? IBV_WC_SUCCESS : completion.status) {
        case IBV_WC_SUCCESS:
            if (channel != nullptr && !channel->is_broken()) channel->on_done(operation);
            break;
        // Errors at this end stop the send queue. Those at the far end concern that peer alone.
        case IBV_WC_WR_FLUSH_ERR:
        case IBV_WC_LOC_PROT_ERR:
        case IBV_WC_LOC_LEN_ERR:
        case IBV_WC_LOC_QP_OP_ERR: fail(resources_.completions.explain(completion)); break;
        default:
            if (channel != nullptr) channel->on_failure(resources_.completions.explain(completion));
    }
}

void SrdEndpoint::on_arrival(std::uint32_t buffer) {
    // Its bytes stay until after_poll posts it again.
    packets_.release(buffer);
    ++receives_used_;
    Bytes body = packets_.message(buffer);
    const auto header = take<PacketHeader>(body);
    if (!header || header->channel >= channels_.size()) return;
    SrdChannel* channel = channels_[header->channel];
    if (channel != nullptr && !channel->is_broken()) channel->on_packet(*header, body);
}

void SrdEndpoint::on_event(const ibv_async_event& event) {
    if (breaks(event, pair_.get())) fail(name_of(event.event_type));
}

void SrdEndpoint::discard(const SrdOperation& operation) {
    if (operation.staged) staging_.give_back(operation.staged);
}

void SrdEndpoint::fail(std::string_view cause) {
    if (std::exchange(stopped_, true)) return;
    halt(pair_.get());
    for (SrdChannel* channel : channels_) {
        if (channel != nullptr) channel->on_failure(cause);
    }
    failure_ = cause;
}

}  // namespace qpchain::verbs

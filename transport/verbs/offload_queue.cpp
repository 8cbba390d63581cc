#include "transport/verbs/offload_queue.hpp"

#include "transport/verbs/names.hpp"
#include "transport/verbs/reliable_queue_pair.hpp"

namespace qpchain::verbs {
namespace {

struct OffloadAddress {
    std::uint32_t qp_number = 0;
    std::uint32_t first_psn = 0;
};

// A send's index is the low bits of its number, below this one.
constexpr std::uint32_t receive_index = 1U << 31;

}  // namespace

VerbsOffloadQueue::VerbsOffloadQueue(Resources& resources, std::uint64_t& queues_alive,
                                     const QpAttributes& attributes, ibv_pd* direct_domain,
                                     OffloadObserver* observer)
    : Listener(resources.completions),
      resources_(resources),
      share_(queues_alive, 1),
      claim_(resources.budget->take()),
      observer_(observer),
      attributes_(attributes),
      send_lease_(resources.completions.lease(attributes.send_depth, direct_domain != nullptr)),
      receive_lease_(resources.completions.lease(attributes.receive_depth)),
      receives_(attributes.receive_depth) {
    Device& device = resources.device;
    ibv_qp_init_attr_ex shape =
        reliable_shape(device, IBV_QPT_RC, attributes.send_depth, VerbsPosting::classic);
    if (shape.cap.max_send_wr < attributes.send_depth) {
        throw Error(cat(device.name(), " has send queues of at most ", shape.cap.max_send_wr,
                        " entries, and ", attributes.send_depth, " are needed"));
    }
    shape.send_cq = send_lease_.handle();
    shape.recv_cq = receive_lease_.handle();
    shape.cap.max_recv_wr = attributes.receive_depth;
    shape.cap.max_recv_sge = 1;
    if (direct_domain != nullptr) {
        shape.pd = direct_domain;
        shape.cap.max_inline_data = sizeof(std::uint64_t);
    }
    ibv_qp_init_attr_ex granted = shape;
    pair_.reset(ibv_create_qp_ex(device.context(), &granted));
    if (!pair_) throw device.pinning_failure("ibv_create_qp", errno);
    if (direct_domain != nullptr) {
        auto direct =
            own_mlx5_sends(pair_.get(), shape.cap, send_lease_.queue(), resources.doorbell_halves);
        waiting_ = direct.get();
        poster_ = std::move(direct);
    } else {
        poster_ = classic_poster(pair_.get());
    }
    const bool has_atomics = device.limits().atomic_cap != IBV_ATOMIC_NONE;
    initialize(device, pair_.get(),
               IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                   (has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0));
    for (std::size_t i = 0; i < receives_.size(); ++i) {
        receives_[i].wr_id = work_id(receive_index);
        if (i > 0) receives_[i - 1].next = &receives_[i];
    }
}

// The error state flushes a wait. Satisfying it instead would send unfinished data.
VerbsOffloadQueue::~VerbsOffloadQueue() {
    stopped_ = true;
    halt(pair_.get());
    pair_.reset();
    resources_.completions.drain();
}

std::uint32_t VerbsOffloadQueue::first_psn() const {
    return mix(resources_.device.identity().process, pair_->qp_num) & 0xffffff;
}

Blob VerbsOffloadQueue::address() const {
    Blob blob = blob_of(resources_.device.identity());
    append(blob, bytes_of(OffloadAddress{pair_->qp_num, first_psn()}));
    return blob;
}

void VerbsOffloadQueue::connect(Bytes peer_address) {
    const Device& device = resources_.device;
    const Identity peer = device.reachable(peer_address);
    const auto remote = take<OffloadAddress>(peer_address);
    if (!remote || (remote->qp_number | remote->first_psn) > 0xffffff)
        throw Error("the peer's verbs address is malformed");
    Retries retries(device.options());
    retries.rnr_count = attributes_.rnr_retry.value_or(retries.rnr_count);
    retries.rnr_timer = attributes_.rnr_timer.value_or(retries.rnr_timer);
    establish(device, pair_.get(), peer, remote->qp_number, remote->first_psn, first_psn(),
              retries);
}

// The last `count` of a list that is linked once and for all.
void VerbsOffloadQueue::post_receives(std::uint32_t count) {
    if (count == 0 || stopped_) return;
    ibv_recv_wr* refused = nullptr;
    if (const int code = ibv_post_recv(pair_.get(), &receives_[receives_.size() - count], &refused))
        fail(system_failure("posting a receive", code).what());
}

void VerbsOffloadQueue::add(const OffloadRequest& request) {
    using Kind = OffloadRequest::Kind;
    ++added_;
    if (stopped_) return;
    WorkRequest work{.id = work_id(static_cast<std::uint32_t>(added_) % receive_index),
                     .opcode = IBV_WR_RDMA_WRITE,
                     .fenced = request.is_fenced,
                     .remote_key = static_cast<std::uint32_t>(request.remote.key),
                     .remote_address = request.remote.address,
                     .memory = {request.local.address, static_cast<std::uint32_t>(request.bytes),
                                static_cast<std::uint32_t>(request.local.key)}};
    // The device compares memory as big-endian, whatever the host is. So a flag is stored so.
    const std::uint64_t big_endian = htobe64(request.value);
    switch (request.kind) {
        case Kind::send: work.opcode = IBV_WR_SEND; break;
        case Kind::read: work.opcode = IBV_WR_RDMA_READ; break;
        case Kind::write: break;
        case Kind::write_notice: work.opcode = IBV_WR_RDMA_WRITE_WITH_IMM; break;
        case Kind::set_flag: work.inline_payload = bytes_of(big_endian); break;
        case Kind::await_flag:
            return waiting_->add_wait(work, {Mlx5Wait::Condition::at_least, request.value});
        case Kind::add:
            work.memory.length = sizeof(std::uint64_t);
            return waiting_->add_atomic(work, {.operand = 1});
        // Atomics count in the host's byte order. Read the other way round, 256 is less than 255,
        // so only equality works, and with the bytes of the value swapped.
        case Kind::await_count:
            return waiting_->add_wait(work, {Mlx5Wait::Condition::equal, big_endian});
    }
    poster_->add(work);
}

void VerbsOffloadQueue::ring() {
    if (rung_ == added_ || stopped_) return;
    resources_.counters.work_requests += added_ - std::exchange(rung_, added_);
    ++resources_.counters.doorbells;
    if (const int code = poster_->ring(true)) fail(system_failure("posting a send", code).what());
}

void VerbsOffloadQueue::on_completion(const ibv_wc& completion, std::uint32_t index) {
    if (stopped_) return;
    if (completion.status != IBV_WC_SUCCESS)
        return fail(resources_.completions.explain(completion));
    if (index == receive_index) {
        ++received_;
    } else {
        completed_ += (index - completed_) % receive_index;
    }
    if (observer_ != nullptr) observer_->on_queue_change();
}

void VerbsOffloadQueue::on_event(const ibv_async_event& event) {
    if (!stopped_ && breaks(event, pair_.get())) fail(name_of(event.event_type));
}

void VerbsOffloadQueue::fail(std::string_view cause) {
    if (std::exchange(stopped_, true)) return;
    halt(pair_.get());
    // Short enough to need no memory, in case the cause does not get any.
    failure_ = "out of memory";
    if (observer_ != nullptr) observer_->on_queue_change();
    failure_ = cat(cause, " on ", resources_.device.name());
}

}  // namespace qpchain::verbs

#include "transport/verbs/reliable_queue_pair.hpp"

#include <algorithm>
#include <bit>

namespace qpchain::verbs {

ReliableQueuePair::ReliableQueuePair(Resources& resources, const RemotePort& peer,
                                     const QpAttributes& attributes, VerbsReceiveQueue& receives)
    : VerbsQueuePair(resources, peer, attributes), receives_(receives), pace_(send_depth_) {
    receives.check_fit(attributes);
}

void ReliableQueuePair::start(std::shared_ptr<SendQueue> sends, ibv_qp* inbound) {
    sends_ = std::move(sends);
    if (max_send_bytes_ > sends_->inline_bytes())
        staging_ = &resources_.staging_for(max_send_bytes_);
    address_.send_qp = sends_->pair()->qp_num;
    address_.receive_qp = inbound->qp_num;
    // Not 0, so that a stray packet for an earlier queue pair of this number is unlikely to fit.
    address_.first_psn = mix(address_.process, address_.send_qp) & 0xffffff;
    sends_->join(*this);
    receives_.attach(inbound, *this);
}

ReliableQueuePair::~ReliableQueuePair() {
    broken_ = true;
    if (sends_) sends_->leave(*this);
    sends_.reset();
    while (arrivals_ > 0) receives_.recycle(take_oldest());
    receives_.detach(address_.receive_qp, *this);
}

bool ReliableQueuePair::post_send(const Send& send) {
    if (!accepts(send)) return post_when_broken();
    if (!takes_post()) return refuse();
    WorkRequest request{.immediate = send.immediate, .route = &route_};
    SendQueue::Entry entry{.sender = this};
    if (send.header.size() + send.payload.size() <= sends_->inline_bytes()) {
        request.inline_header = send.header;
        request.inline_payload = send.payload;
    } else {
        entry.staged = staging_->take(staged_ == 0);
        if (!entry.staged) return refuse();
        entry.pool = staging_;
        ++staged_;
        request.memory = entry.staged.fill(send.header, send.payload);
    }
    add(request, entry);
    return true;
}

bool ReliableQueuePair::post_write(const Write& write) {
    if (!accepts(write)) return post_when_broken();
    if (!takes_post()) return refuse();
    start_write({.immediate = write.immediate,
                 .remote_key = remote_key_of(write),
                 .remote_address = write.remote_address,
                 .memory = {reinterpret_cast<std::uintptr_t>(write.source.data()), 0,
                            source_of(write).local_key()}},
                write.source.size());
    return true;
}

void ReliableQueuePair::post_notice(std::uint32_t immediate) {
    if (!broken_) start_write({.immediate = immediate}, 0);
}

void ReliableQueuePair::start_write(const WorkRequest& write, std::uint64_t bytes) {
    write_ = write;
    write_.route = &route_;
    write_bytes_left_ = bytes;
    is_writing_ = true;
    ++posted_;
    continue_write();
}

void ReliableQueuePair::continue_write() {
    // Two packets at most: spreading them over the fabric is not worth a second request.
    constexpr std::uint64_t longest_with_notice = 8 * KiB;
    // Some devices misread a length of 2 GiB.
    const std::uint64_t longest =
        std::min<std::uint64_t>(resources_.device.port().attributes.max_msg_sz, GiB);
    while (is_writing_ && has_room()) {
        write_.memory.length = static_cast<std::uint32_t>(std::min(write_bytes_left_, longest));
        const bool last = write_bytes_left_ <= std::min(longest, longest_with_notice);
        write_.opcode = last ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
        write_.signalled = last;
        add(write_, {.sender = this, .ends_write = last});
        write_.memory.addr += write_.memory.length;
        write_.remote_address += write_.memory.length;
        write_bytes_left_ -= write_.memory.length;
        is_writing_ = !last;
    }
    if (is_writing_) sends_->wait_for_room();
}

inline void ReliableQueuePair::add(WorkRequest& request, const SendQueue::Entry& entry) {
    request.signalled = pace_.next(request.signalled);
    sends_->add(request, entry);
    ++in_flight_;
    wants_doorbell_ = true;
}

// Room comes only from requests that the device has been given.
bool ReliableQueuePair::refuse() {
    ring_doorbell();
    return false;
}

void ReliableQueuePair::ring_doorbell() {
    wants_doorbell_ = false;
    sends_->ring();
}

void ReliableQueuePair::on_sent(bool staged, bool ends_write) {
    --in_flight_;
    if (staged) --staged_;
    if (!ends_write || broken_) return;
    ++retired_;
    tell_observer();
}

void ReliableQueuePair::on_room() {
    if (!is_writing_ || broken_) return;
    continue_write();
    ring_doorbell();
}

void ReliableQueuePair::on_arrival(std::uint32_t buffer) {
    (arrivals_++ == 0 ? oldest_ : receives_.next(newest_)) = buffer;
    newest_ = buffer;
    if (!broken_) resources_.stir(peer_.id);
}

bool ReliableQueuePair::peek(Arrival& arrival, std::size_t header_bytes) {
    if (arrivals_ == 0) return false;
    arrival = split_arrival(receives_.message(oldest_), header_bytes, receives_.immediate(oldest_));
    return true;
}

void ReliableQueuePair::pop() {
    receives_.release(take_oldest());
}

std::uint32_t ReliableQueuePair::take_oldest() {
    --arrivals_;
    return std::exchange(oldest_, receives_.next(oldest_));
}

void initialize(const Device& device, ibv_qp* pair, int remote_access) {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.pkey_index = device.port().pkey_index;
    attributes.port_num = device.port().summary.number;
    attributes.qp_access_flags = static_cast<unsigned>(remote_access);
    device.modify(pair, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

void establish(const Device& device, ibv_qp* pair, const Identity& peer, std::uint32_t remote_qp,
               std::uint32_t remote_psn, std::uint32_t own_psn, std::optional<Retries> special) {
    const Retries retries = special.value_or(Retries(device.options()));
    const unsigned mtu = std::min(device.identity().mtu, peer.mtu);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RTR;
    attributes.path_mtu = static_cast<ibv_mtu>(std::bit_width(mtu / 256));
    attributes.ah_attr = device.route_to(peer);
    attributes.dest_qp_num = remote_qp;
    attributes.rq_psn = remote_psn;
    attributes.min_rnr_timer = retries.rnr_timer;
    attributes.max_dest_rd_atomic = device.limits().max_qp_rd_atom > 0 ? 1 : 0;
    const int receiving =
        pair->qp_type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    device.modify(pair, attributes,
                  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | receiving);

    attributes.qp_state = IBV_QPS_RTS;
    attributes.sq_psn = own_psn;
    attributes.timeout = retries.timeout;
    attributes.retry_cnt = retries.count;
    attributes.rnr_retry = retries.rnr_count;
    attributes.max_rd_atomic = device.limits().max_qp_init_rd_atom > 0 ? 1 : 0;
    const int sending = pair->qp_type == IBV_QPT_XRC_RECV
                            ? 0
                            : IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    device.modify(pair, attributes, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | sending);
}

namespace {

class RcQueuePair final : public ReliableQueuePair {
public:
    RcQueuePair(Resources& resources, const RemotePort& peer, const QpAttributes& attributes,
                VerbsReceiveQueue& receives)
        : ReliableQueuePair(resources, peer, attributes, receives) {
        ibv_qp_init_attr_ex shape =
            reliable_shape(resources.device, IBV_QPT_RC, send_depth_, resources.posting);
        shape.recv_cq = receives.completion_queue();
        shape.srq = receives.shared_queue();
        if (shape.srq == nullptr) {
            shape.cap.max_recv_wr = receives.depth();
            shape.cap.max_recv_sge = 1;
        }
        const auto sends =
            std::make_shared<SendQueue>(resources, resources.budget->take(peer.id), shape,
                                        std::min(attributes.inline_bytes, attributes.buffer_bytes));
        initialize(resources.device, sends->pair(), attributes.bulk ? IBV_ACCESS_REMOTE_WRITE : 0);
        start(sends, sends->pair());
    }

private:
    void connect_to(const Address& remote) override {
        establish(resources_.device, sends().pair(), peer_.identity, remote.receive_qp,
                  remote.first_psn, address_.first_psn);
    }
};

}  // namespace

std::unique_ptr<ReliableQueuePair> make_rc_queue_pair(Resources& resources, const RemotePort& peer,
                                                      const QpAttributes& attributes,
                                                      VerbsReceiveQueue& receives) {
    return std::make_unique<RcQueuePair>(resources, peer, attributes, receives);
}

}  // namespace qpchain::verbs

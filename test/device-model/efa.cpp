// EFA's scalable reliable datagrams: any request of a send queue may be the next to arrive and
// complete, and an error at the far end fails that request alone.
#include <infiniband/efadv.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

// What a receive completion gives as `slid` if the device has no address handle for the sender.
constexpr std::uint16_t unknown_sender = 0xffff;
// The delay between retries is the device's own. This code stands for 1.28 ms.
constexpr unsigned efa_rnr_timer = 14;
// EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE, which older headers lack.
constexpr std::uint32_t rdma_write_capability = 1 << 3;

bool is_local_error(ibv_wc_status status) {
    return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
           status == IBV_WC_LOC_PROT_ERR;
}

bool knows(const Device& device, const Port& port) {
    const auto found = device.address_handles.find(&port);
    return found != device.address_handles.end() && found->second > 0;
}

ibv_wc_status access_by_datagram(QueuePair& sender, const Request& request, const QueuePair& peer) {
    if (!knows(*peer.device, sender.port())) {
        violation(cat(sender.name(), " does RDMA on a device that has no address handle for it"));
        return IBV_WC_GENERAL_ERR;
    }
    std::byte* remote =
        translate(sender, peer.domain, request.remote_key, request.remote_address, request.bytes(),
                  request.is_write() ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ);
    if (!remote) return IBV_WC_GENERAL_ERR;
    Blob data;
    const bool moved = request.is_write() ? gather(sender, request, data)
                                          : scatter(sender, sender.domain, request.segments,
                                                    {remote, request.bytes()});
    if (!moved) return IBV_WC_LOC_PROT_ERR;
    std::copy(data.begin(), data.end(), remote);
    return IBV_WC_SUCCESS;
}

ibv_wc_status deliver_datagram(QueuePair& sender, const Request& request, QueuePair& peer) {
    Blob data;
    if (!gather(sender, request, data)) return IBV_WC_LOC_PROT_ERR;
    const Receive receive = peer.receives.posted.front();
    peer.receives.posted.pop();
    Completion completion{.slots = peer.receives.slots};
    ibv_wc& entry = completion.entry;
    entry.wr_id = receive.id;
    entry.opcode = IBV_WC_RECV;
    entry.byte_len = static_cast<std::uint32_t>(data.size());
    entry.qp_num = peer.number;
    entry.src_qp = sender.number;
    entry.slid = knows(*peer.device, sender.port()) ? sender.port().lid : unknown_sender;
    entry.imm_data = request.immediate;
    entry.wc_flags = request.has_immediate() ? IBV_WC_WITH_IMM : 0;
    ibv_wc_status for_sender = IBV_WC_SUCCESS;
    if (data.size() > receive.segments.bytes()) {
        violation(cat(sender.name(), " sends ", data.size(), " bytes into a receive of ",
                      receive.segments.bytes()));
        entry.status = IBV_WC_LOC_LEN_ERR;
        for_sender = IBV_WC_REM_INV_REQ_ERR;
    } else if (!scatter(peer, peer.domain, receive.segments, data)) {
        entry.status = IBV_WC_LOC_PROT_ERR;
        for_sender = IBV_WC_BAD_RESP_ERR;
    }
    add_completion(*peer.receive_completions, std::move(completion), false);
    return for_sender;
}

// No status means that the request waits.
std::optional<ibv_wc_status> carry_out_datagram(QueuePair& sender, Request& request) {
    if (sender.state() == IBV_QPS_ERR) return IBV_WC_WR_FLUSH_ERR;
    if (!fabric().objects.contains(request.address)) {
        violation(cat(sender.name(), ": an address handle was destroyed while in use"));
        return IBV_WC_LOC_QP_OP_ERR;
    }
    if (request.bytes() >
        (request.is_send() ? sender.port().max_message : sender.device->config.max_rdma_bytes)) {
        violation(cat(sender.name(), ": ", request.bytes(), " bytes are over ",
                      request.is_send() ? "the MTU" : "max_rdma_size"));
        return IBV_WC_LOC_LEN_ERR;
    }
    const Port& to = *request.address->destination;
    if (!packets_cross(sender.port(), to, std::min<std::uint64_t>(request.bytes(), to.mtu)))
        return IBV_WC_RESP_TIMEOUT_ERR;
    const auto found = to.device->queue_pairs.find(request.remote_queue_pair);
    if (found == to.device->queue_pairs.end() || found->second->state() == IBV_QPS_ERR) {
        return IBV_WC_REM_INV_RD_REQ_ERR;
    }
    QueuePair& peer = *found->second;
    if (peer.state() < IBV_QPS_RTR || peer.attributes.qkey != request.queue_key) {
        violation(
            cat(sender.name(), " sends to ", peer.name(), " before RTR or by the wrong qkey"));
        return IBV_WC_REM_INV_RD_REQ_ERR;
    }
    if (!request.is_send()) return access_by_datagram(sender, request, peer);
    if (!peer.receives.posted.empty()) return deliver_datagram(sender, request, peer);
    if (!out_of_rnr_retries(request, sender.attributes.rnr_retry, efa_rnr_timer)) {
        return std::nullopt;
    }
    return IBV_WC_RNR_RETRY_EXC_ERR;
}

}  // namespace

int size_efa_queues(const Device& device, ibv_qp_init_attr_ex& wanted) {
    ibv_qp_cap& cap = wanted.cap;
    if (cap.max_send_sge > efa_max_segments || cap.max_recv_sge > efa_max_segments) return EINVAL;
    if (cap.max_recv_sge == 0) return violation("the EFA provider divides by max_recv_sge");
    cap.max_send_wr = std::bit_ceil(cap.max_send_wr);
    cap.max_recv_wr = std::bit_ceil(cap.max_recv_wr * cap.max_recv_sge) / cap.max_recv_sge;
    return cap.max_send_wr > device.config.max_work_requests ? EINVAL : 0;
}

bool execute_datagram(QueuePair& sender) {
    Fifo<Request>& requests = sender.requests;
    const std::size_t start = random_below(requests.size());
    for (std::size_t tried = 0; tried < requests.size(); ++tried) {
        const std::size_t position = (start + tried) % requests.size();
        const auto status = carry_out_datagram(sender, requests[position]);
        if (!status) continue;
        complete_request(sender, requests[position], *status);
        if (position > 0) {
            ++fabric().counts.reordered;
            requests[position] = std::move(requests.front());
        }
        requests.pop();
        if (is_local_error(*status)) enter_error_state(sender);
        return true;
    }
    return false;
}

extern "C" {

int efadv_query_device(ibv_context* ibvctx, efadv_device_attr* attr, std::uint32_t inlen) {
    const DeviceConfig& config = device_of(ibvctx).config;
    if (config.family != Family::efa) return EOPNOTSUPP;
    if (inlen < sizeof *attr) return EINVAL;
    std::memset(attr, 0, inlen);
    attr->max_sq_wr = attr->max_rq_wr = config.max_work_requests;
    attr->max_sq_sge = attr->max_rq_sge = efa_max_segments;
    attr->inline_buf_size = static_cast<std::uint16_t>(config.max_inline);
    attr->max_rdma_size = config.max_rdma_bytes;
    if (config.max_rdma_bytes > 0) attr->device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
    if (config.rdma_write) attr->device_caps |= rdma_write_capability;
    if (config.rnr_retry) attr->device_caps |= EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
    return 0;
}

ibv_qp* efadv_create_qp_ex(ibv_context* ibvctx, ibv_qp_init_attr_ex* attr_ex,
                           efadv_qp_init_attr* efa, std::uint32_t inlen) {
    const auto lock = lock_fabric();
    if (!device_of(ibvctx).is(Family::efa)) return refuse(EOPNOTSUPP);
    // SRD is type 0, so the whole structure is zero.
    const efadv_qp_init_attr srd{};
    if (attr_ex->qp_type != IBV_QPT_DRIVER || inlen != sizeof srd ||
        std::memcmp(efa, &srd, sizeof srd) != 0) {
        return refuse(violation("efadv_create_qp_ex takes IBV_QPT_DRIVER, SRD and no more"));
    }
    return create_queue_pair(ibvctx, *attr_ex);
}

ibv_qp* efadv_create_driver_qp(ibv_pd* ibvpd, ibv_qp_init_attr* attr, std::uint32_t type) {
    ibv_qp_init_attr_ex extended{};
    std::memcpy(&extended, attr, sizeof *attr);
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = ibvpd;
    efadv_qp_init_attr efa{};
    efa.driver_qp_type = type;
    ibv_qp* made = efadv_create_qp_ex(ibvpd->context, &extended, &efa, sizeof efa);
    if (made) attr->cap = extended.cap;
    return made;
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
    const auto lock = lock_fabric();
    Device& device = device_of(pd->context);
    if (injected_failure(Call::create_ah)) return nullptr;
    Port* destination = nullptr;
    if (const int error = resolve(device, *attr, destination)) return refuse(error);
    auto& address = create_object<AddressHandle>();
    address.context = pd->context;
    address.pd = pd;
    address.destination = destination;
    ++device.address_handles[destination];
    ++model_of(pd).users;
    return &address;
}

int ibv_destroy_ah(ibv_ah* ah) {
    const auto lock = lock_fabric();
    auto& address = static_cast<AddressHandle&>(*ah);
    if (const int error = check_destroyable("ibv_destroy_ah", &address, address)) return error;
    --device_of(address.context).address_handles[address.destination];
    --model_of(address.pd).users;
    fabric().objects.erase(&address);
    return 0;
}

// All handles for one destination have the same number.
int efadv_query_ah(ibv_ah* ibvah, efadv_ah_attr* attr, std::uint32_t inlen) {
    if (!device_of(ibvah->context).is(Family::efa)) return EOPNOTSUPP;
    if (inlen < sizeof *attr) return EINVAL;
    std::memset(attr, 0, inlen);
    attr->ahn = static_cast<AddressHandle*>(ibvah)->destination->lid;
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model

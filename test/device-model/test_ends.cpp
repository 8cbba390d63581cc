#include "test/device-model/test_ends.hpp"

#include <fcntl.h>
#include <infiniband/efadv.h>

#include "support/text.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::device_model::test {
namespace {

ibv_context* open_first_device(unsigned node) {
    select_node(node);
    ibv_device** list = ibv_get_device_list(nullptr);
    ibv_context* context = ibv_open_device(list[0]);
    ibv_free_device_list(list);
    fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
    return context;
}

unsigned access_for(const Shape& shape) {
    return shape.type == IBV_QPT_DRIVER ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ
                                        : all_access;
}

// A case takes the violations that it expects. Any other fails it.
const unit::Fixture without_violations([](void (*run)()) {
    reset();
    run();
    EXPECT_EQUAL(violations(), "");
    reset();
});

}  // namespace

End::End(unsigned node, const Shape& wanted)
    : shape(wanted),
      context(open_first_device(node)),
      domain(ibv_alloc_pd(context)),
      region(ibv_reg_mr(domain, memory.data(), memory.size(), access_for(shape))),
      channel(ibv_create_comp_channel(context)),
      sends(ibv_create_cq(context, shape.completions, nullptr, channel, 0)),
      receives(ibv_create_cq(context, shape.completions, nullptr, channel, 0)) {
    ibv_srq_init_attr attributes{nullptr, {shape.depth, 1, 0}};
    if (shape.shared) shared = ibv_create_srq(domain, &attributes);
    queue_pair = make_queue_pair(shape.type);
    EXPECT(queue_pair != nullptr);
}

ibv_qp* End::make_queue_pair(ibv_qp_type type, ibv_xrcd* xrc) const {
    ibv_qp_init_attr_ex wanted{};
    wanted.send_cq = sends;
    wanted.recv_cq = receives;
    wanted.srq = shared;
    wanted.cap = {shape.depth, shape.depth, 2, 1, 32};
    wanted.qp_type = type;
    wanted.pd = domain;
    wanted.xrcd = xrc;
    wanted.send_ops_flags = shape.operations;
    wanted.comp_mask = xrc ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD;
    if (shape.operations) wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    efadv_qp_init_attr srd{};
    return type == IBV_QPT_DRIVER ? efadv_create_qp_ex(context, &wanted, &srd, sizeof srd)
                                  : ibv_create_qp_ex(context, &wanted);
}

ibv_ah_attr End::route_to(const End& peer) const {
    ibv_port_attr port{};
    EXPECT_EQUAL(ibv_query_port(peer.context, 1, &port), 0);
    ibv_ah_attr route{};
    route.port_num = 1;
    route.dlid = port.lid;
    route.is_global = port.lid == 0;
    route.grh.sgid_index = shape.gid_index;
    EXPECT_EQUAL(ibv_query_gid(peer.context, 1, peer.shape.gid_index, &route.grh.dgid), 0);
    return route;
}

int End::connect(ibv_qp* ours, const End& peer, const ibv_qp* theirs, ibv_qp_state last) const {
    static constexpr std::array<int, 3> connected{
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC};
    static constexpr std::array<int, 3> datagram{IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0,
                                                 IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY};
    ibv_qp_attr wanted{};
    wanted.port_num = 1;
    wanted.qkey = test_queue_key;
    wanted.qp_access_flags = all_access;
    wanted.ah_attr = route_to(peer);
    wanted.path_mtu = IBV_MTU_1024;
    wanted.dest_qp_num = theirs->qp_num;
    wanted.max_rd_atomic = wanted.max_dest_rd_atomic = wanted.min_rnr_timer = 1;
    wanted.timeout = 14;
    wanted.rnr_retry = shape.rnr_retry;
    for (unsigned state = IBV_QPS_INIT; state <= last; ++state) {
        wanted.qp_state = static_cast<ibv_qp_state>(state);
        const int mask = (ours->qp_type == IBV_QPT_DRIVER ? datagram : connected)[state - 1];
        if (const int error = ibv_modify_qp(ours, &wanted, IBV_QP_STATE | mask)) return error;
    }
    return 0;
}

std::uint64_t End::address(std::size_t offset) const {
    return reinterpret_cast<std::uintptr_t>(memory.data()) + offset;
}

ibv_sge End::segment(std::size_t offset, std::uint32_t bytes) const {
    return {address(offset), bytes, region->lkey};
}

int End::receive(std::size_t offset, std::uint32_t bytes) const {
    ibv_sge target = segment(offset, bytes);
    ibv_recv_wr request{offset, nullptr, &target, 1};
    ibv_recv_wr* bad = nullptr;
    return shared ? ibv_post_srq_recv(shared, &request, &bad)
                  : ibv_post_recv(queue_pair, &request, &bad);
}

int End::post(ibv_send_wr request, ibv_sge data) const {
    request.sg_list = &data;
    request.num_sge = 1;
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(queue_pair, &request, &bad);
}

int End::send(std::uint32_t bytes, unsigned flags) const {
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    request.send_flags = flags;
    return post(request, segment(0, bytes));
}

int End::next_event() const {
    ibv_async_event event{};
    if (ibv_get_async_event(context, &event) != 0) return -1;
    ibv_ack_async_event(&event);
    return event.event_type;
}

void two_nodes(const DeviceConfig& device, std::uint64_t seed) {
    reset(seed);
    add_device(0, device);
    add_device(1, device);
}

Pair::Pair(const DeviceConfig& device, const Shape& shape, std::uint64_t seed)
    : a((two_nodes(device, seed), 0), shape), b(1, shape) {
    EXPECT_EQUAL(a.connect(a.queue_pair, b, b.queue_pair), 0);
    EXPECT_EQUAL(b.connect(b.queue_pair, a, a.queue_pair), 0);
}

ibv_send_wr request_of(ibv_wr_opcode opcode, const End& target, std::size_t offset) {
    ibv_send_wr request{};
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {target.address(offset), target.region->rkey};
    return request;
}

std::vector<ibv_wc> drain(ibv_cq* queue) {
    settle();
    std::vector<ibv_wc> entries;
    for (ibv_wc entry{}; ibv_poll_cq(queue, 1, &entry) == 1;) entries.push_back(entry);
    return entries;
}

int only_status(ibv_cq* queue) {
    const std::vector<ibv_wc> entries = drain(queue);
    EXPECT_EQUAL(entries.size(), 1);
    return entries[0].status;
}

std::string violations() {
    return join(take_violations(), "; ");
}

}  // namespace qpchain::device_model::test

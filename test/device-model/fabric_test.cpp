// The model's RoCE addressing, XRC and EFA.
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "support/file_descriptor.hpp"
#include "test/device-model/test_ends.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::device_model::test {
namespace {

using unit::expect_text;

constexpr Shape srd{.type = IBV_QPT_DRIVER,
                    .depth = 32,
                    .operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ};

ibv_xrcd* open_xrc(const End& end, const FileDescriptor& file, int flags = O_CREAT) {
    ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file.get(), flags};
    return ibv_open_xrcd(end.context, &wanted);
}

// Gives the end an XRC queue with one receive, and returns its number.
std::uint32_t add_xrc_queue(End& end, ibv_xrcd* xrc) {
    const std::uint32_t mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                               IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    ibv_srq_init_attr_ex wanted{nullptr,    {4, 1, 0}, mask,         IBV_SRQT_XRC,
                                end.domain, xrc,       end.receives, {}};
    end.shared = ibv_create_srq_ex(end.context, &wanted);
    end.receive(0, 8);
    std::uint32_t number = 0;
    EXPECT_EQUAL(ibv_get_srq_num(end.shared, &number), 0);
    return number;
}

ibv_send_wr datagram_to(const End& from, const End& to) {
    ibv_ah_attr route = from.route_to(to);
    ibv_send_wr request = request_of(IBV_WR_SEND_WITH_IMM, to);
    request.wr.ud = {ibv_create_ah(from.domain, &route), to.queue_pair->qp_num, test_queue_key};
    return request;
}

std::vector<std::uint32_t> srd_arrival_order(std::uint64_t seed) {
    const Pair pair(efa_device(), srd, seed);
    ibv_send_wr request = datagram_to(pair.a, pair.b);
    for (request.imm_data = 0; request.imm_data < 16; ++request.imm_data) {
        pair.b.receive(0, 8);
        EXPECT_EQUAL(pair.a.post(request, pair.a.segment(0, 8)), 0);
    }
    std::vector<std::uint32_t> order;
    for (const ibv_wc& entry : drain(pair.b.receives)) order.push_back(entry.imm_data);
    return order;
}

TEST_CASE(only_a_routable_gid_reaches_another_subnet) {
    DeviceConfig device = roce_device();
    two_nodes(device);
    device.ports[0].subnet = 1;
    add_device(2, device);
    const auto connect = [](unsigned node, std::uint8_t index) {
        const End a(0, {.gid_index = index}), b(node, {.gid_index = index});
        return a.connect(a.queue_pair, b, b.queue_pair);
    };
    EXPECT_EQUAL(connect(1, 0), 0);
    for (const std::uint8_t near_only : {0, 1, 4}) EXPECT_EQUAL(connect(2, near_only), ENETUNREACH);
    for (const std::uint8_t routable : {5, 7}) EXPECT_EQUAL(connect(2, routable), 0);
    EXPECT_EQUAL(connect(1, 2), ENODATA);
    expect_text(violations(), "sgid_index 2 names no GID");
}

TEST_CASE(one_xrc_connection_serves_the_ranks_that_share_a_file) {
    two_nodes(infiniband_device());
    const End sender(0, {.type = IBV_QPT_XRC_SEND});
    End first(1, {}), second(1, {}), outsider(1, {});
    const FileDescriptor file(memfd_create("xrc", 0)), other_file(memfd_create("xrc", 0));
    EXPECT(open_xrc(first, file, 0) == nullptr);
    ibv_xrcd* first_xrc = open_xrc(first, file);
    ibv_xrcd* second_xrc = open_xrc(second, file, 0);
    ibv_qp* receiver = first.make_queue_pair(IBV_QPT_XRC_RECV, first_xrc);
    EXPECT_EQUAL(first.connect(receiver, sender, sender.queue_pair, IBV_QPS_RTR), 0);
    EXPECT_EQUAL(sender.connect(sender.queue_pair, first, receiver), 0);

    // The connection outlives its maker's handle.
    const std::uint32_t number = receiver->qp_num;
    ibv_qp_open_attr open{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                          number, second_xrc, nullptr, IBV_QPT_XRC_RECV};
    EXPECT(ibv_open_qp(second.context, &open) != nullptr);
    EXPECT_EQUAL(ibv_destroy_qp(receiver), 0);

    const auto send_to = [&](End& end, ibv_xrcd* xrc) {
        ibv_send_wr request = request_of(IBV_WR_SEND, end);
        request.qp_type.xrc.remote_srqn = add_xrc_queue(end, xrc);
        sender.post(request, sender.segment(0, 8));
        return only_status(sender.sends);
    };
    EXPECT_EQUAL(send_to(first, first_xrc), IBV_WC_SUCCESS);
    EXPECT_EQUAL(send_to(second, second_xrc), IBV_WC_SUCCESS);
    EXPECT_EQUAL(only_status(first.receives), IBV_WC_SUCCESS);
    EXPECT_EQUAL(drain(second.receives).at(0).qp_num, number);
    EXPECT_EQUAL(send_to(outsider, open_xrc(outsider, other_file)), IBV_WC_REM_INV_REQ_ERR);
    expect_text(violations(), "is not in the XRC domain");
}

TEST_CASE(srd_reorders_by_the_seed_and_loses_nothing) {
    std::vector<std::uint32_t> order = srd_arrival_order(1);
    EXPECT(order == srd_arrival_order(1));
    EXPECT(!(order == srd_arrival_order(2)));
    EXPECT(!std::is_sorted(order.begin(), order.end()));
    std::sort(order.begin(), order.end());
    for (std::uint32_t i = 0; i < 16; ++i) EXPECT_EQUAL(order.at(i), i);
}

TEST_CASE(srd_has_its_own_rules) {
    const Pair pair(efa_device(), srd);
    const End &a = pair.a, &b = pair.b;
    EXPECT(a.make_queue_pair(IBV_QPT_RC) == nullptr);
    EXPECT(ibv_reg_mr(a.domain, a.region->addr, 8, all_access) == nullptr);
    ibv_send_wr request = datagram_to(a, b);
    request.send_flags = 0;
    EXPECT_EQUAL(a.post(request, a.segment(0, 8)), EINVAL);
    expect_text(violations(), "only signalled");

    // No receive fails the send but spares the queue pair.
    request.send_flags = IBV_SEND_SIGNALED;
    a.post(request, a.segment(0, 8));
    EXPECT_EQUAL(only_status(a.sends), IBV_WC_RNR_RETRY_EXC_ERR);
    b.receive(0, 16384);
    a.post(request, a.segment(0, 8928));
    EXPECT_EQUAL(only_status(a.sends), IBV_WC_SUCCESS);
    a.post(request, a.segment(0, 8929));
    EXPECT_EQUAL(only_status(a.sends), IBV_WC_LOC_LEN_ERR);
    expect_text(violations(), "over the MTU");
}

TEST_CASE(an_srd_read_needs_handles_both_ways) {
    Pair pair(efa_device(), srd);
    End &a = pair.a, &b = pair.b;
    b.memory[3] = 9;
    const auto read = [&] {
        ibv_qp_ex* builder = ibv_qp_to_qp_ex(a.queue_pair);
        ibv_wr_start(builder);
        builder->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_rdma_read(builder, b.region->rkey, b.address(3));
        ibv_wr_set_sge(builder, a.region->lkey, a.address(0), 1);
        ibv_wr_set_ud_addr(builder, datagram_to(a, b).wr.ud.ah, b.queue_pair->qp_num,
                           test_queue_key);
        EXPECT_EQUAL(ibv_wr_complete(builder), 0);
        return only_status(a.sends);
    };
    EXPECT_EQUAL(read(), IBV_WC_GENERAL_ERR);
    expect_text(violations(), "no address handle");
    datagram_to(b, a);
    EXPECT_EQUAL(read(), IBV_WC_SUCCESS);
    EXPECT_EQUAL(a.memory[0], 9);
}

}  // namespace

}  // namespace qpchain::device_model::test

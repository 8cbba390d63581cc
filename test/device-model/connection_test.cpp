// The model on RC connections: what it carries out, and what it refuses.
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "test/device-model/test_ends.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::device_model::test {
namespace {

using unit::expect_text;

TEST_CASE(a_source_is_read_late_unless_inline) {
    Pair pair;
    End &a = pair.a, &b = pair.b;
    b.receive(0, 8);
    b.receive(8, 8);
    a.memory[0] = 1;
    EXPECT_EQUAL(a.send(1, IBV_SEND_INLINE), 0);
    EXPECT_EQUAL(a.send(1), 0);
    a.memory[0] = 2;
    EXPECT_EQUAL(drain(b.receives).size(), 2);
    EXPECT_EQUAL(b.memory[0], 1);
    EXPECT_EQUAL(b.memory[8], 2);
    EXPECT_EQUAL(counts().work_requests, 2);
    EXPECT_EQUAL(counts().inline_requests, 1);
    EXPECT_EQUAL(counts().doorbells, 2);
}

TEST_CASE(a_device_has_only_so_many_queue_pairs) {
    DeviceConfig device = infiniband_device();
    device.max_queue_pairs = 2;
    const Pair pair(device);
    EXPECT(pair.a.make_queue_pair(IBV_QPT_RC) != nullptr);
    EXPECT(pair.a.make_queue_pair(IBV_QPT_RC) == nullptr);
    EXPECT_EQUAL(device_counts(0, "ib0").most_queue_pairs, 2);
}

TEST_CASE(relaxed_writes_land_only_with_a_completion) {
    Pair pair;
    End &a = pair.a, &b = pair.b;
    b.region = ibv_reg_mr_iova2(b.domain, b.memory.data(), b.memory.size(), b.address(0),
                                all_access | IBV_ACCESS_RELAXED_ORDERING);
    const auto write = [&](ibv_wr_opcode opcode, std::size_t offset, std::uint32_t bytes) {
        ibv_send_wr request = request_of(opcode, b, offset);
        request.send_flags = IBV_SEND_SIGNALED;
        a.post(request, a.segment(0, bytes));
        EXPECT_EQUAL(only_status(a.sends), IBV_WC_SUCCESS);
    };
    a.memory[0] = 9;
    write(IBV_WR_RDMA_WRITE, 64, 8);
    EXPECT_EQUAL(b.memory[64], 0);
    b.receive(0, 0);
    write(IBV_WR_RDMA_WRITE_WITH_IMM, 128, 8);
    EXPECT_EQUAL(b.memory[64], 9);
    EXPECT_EQUAL(b.memory[128], 9);
    EXPECT_EQUAL(counts().plain_write_bytes, 8);
    write(IBV_WR_RDMA_WRITE, 64, 8);
    EXPECT_EQUAL(violations(), "");
    write(IBV_WR_RDMA_WRITE, 68, 8);
    expect_text(violations(), "relaxed ordering overlap");
}

TEST_CASE(writes_reads_and_atomics_reach_the_peer) {
    Pair pair;
    End &a = pair.a, &b = pair.b;
    b.receive(100, 0);
    a.memory[0] = 40;
    ibv_send_wr write = request_of(IBV_WR_RDMA_WRITE_WITH_IMM, b, 64);
    write.imm_data = 7;
    a.post(write, a.segment(0, 8));
    ibv_send_wr add = request_of(IBV_WR_ATOMIC_FETCH_AND_ADD, b);
    add.wr.atomic = {b.address(64), 2, 0, b.region->rkey};
    a.post(add, a.segment(8, 8));
    a.post(request_of(IBV_WR_RDMA_READ, b, 64), a.segment(16, 8));
    EXPECT_EQUAL(drain(a.sends).size(), 3);
    EXPECT_EQUAL(a.memory[8], 40);
    EXPECT_EQUAL(a.memory[16], 42);
    const ibv_wc notice = drain(b.receives).at(0);
    EXPECT_EQUAL(notice.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQUAL(notice.imm_data, 7);
    EXPECT_EQUAL(notice.wr_id, 100);
}

TEST_CASE(states_and_masks_are_enforced) {
    two_nodes(infiniband_device());
    const End a(0, {}), b(1, {});
    EXPECT_EQUAL(a.receive(0, 8), EINVAL);
    expect_text(violations(), "is in RESET");
    ibv_qp_attr wanted{};
    wanted.port_num = 1;
    wanted.qp_state = IBV_QPS_RTR;
    EXPECT_EQUAL(ibv_modify_qp(a.queue_pair, &wanted, IBV_QP_STATE), EINVAL);
    expect_text(violations(), "RESET to RTR is no transition");
    wanted.qp_state = IBV_QPS_INIT;
    const int partial = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX;
    EXPECT_EQUAL(ibv_modify_qp(a.queue_pair, &wanted, partial), EINVAL);
    expect_text(violations(), "lacks the attribute mask 8");
    EXPECT_EQUAL(ibv_modify_qp(a.queue_pair, &wanted, partial | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY),
                 EINVAL);
    expect_text(violations(), "does not take the attribute mask 64");
    EXPECT_EQUAL(a.send(1), EINVAL);
    expect_text(violations(), "not in RTS");

    EXPECT_EQUAL(a.connect(a.queue_pair, b, b.queue_pair), 0);
    EXPECT_EQUAL(b.connect(b.queue_pair, a, a.queue_pair, IBV_QPS_INIT), 0);
    a.send(1);
    EXPECT_EQUAL(only_status(a.sends), IBV_WC_RETRY_EXC_ERR);
    expect_text(violations(), "has not reached RTR");
}

TEST_CASE(unsignalled_sends_hold_slots_until_a_later_one_is_polled) {
    const Pair pair;
    for (unsigned i = 0; i < 4; ++i) {
        EXPECT_EQUAL(pair.b.receive(0, 8), 0);
        EXPECT_EQUAL(pair.a.send(1, i == 2 ? IBV_SEND_SIGNALED : 0), 0);
    }
    settle();
    EXPECT_EQUAL(pair.a.send(1), ENOMEM);
    expect_text(violations(), "is full at 4");
    EXPECT_EQUAL(pair.b.receive(0, 8), ENOMEM);
    expect_text(violations(), "receive queue of 4 is full");
    EXPECT_EQUAL(only_status(pair.a.sends), IBV_WC_SUCCESS);
    for (unsigned i = 0; i < 4; ++i) EXPECT_EQUAL(pair.a.send(1), i < 3 ? 0 : ENOMEM);
    expect_text(violations(), "is full at 4");
}

TEST_CASE(an_overrun_queue_falls_silent) {
    const Pair pair(infiniband_device(), {.completions = 2});
    for (int i = 0; i < 3; ++i) {
        pair.a.post(request_of(IBV_WR_RDMA_WRITE, pair.b), pair.a.segment(0, 1));
    }
    EXPECT_EQUAL(drain(pair.a.sends).size(), 0);
    expect_text(violations(), "of 2 entries overran");
    EXPECT_EQUAL(pair.a.next_event(), IBV_EVENT_CQ_ERR);
}

TEST_CASE(keys_rights_and_bounds_are_checked) {
    using Spoil = void (*)(Pair&, ibv_send_wr&, ibv_sge&);
    const auto check = [](Spoil spoil, int status, const char* cause) {
        Pair pair;
        pair.a.memory[0] = 1;
        ibv_send_wr write = request_of(IBV_WR_RDMA_WRITE, pair.b);
        ibv_sge source = pair.a.segment(0, 8);
        spoil(pair, write, source);
        pair.a.post(write, source);
        pair.a.send(1);
        const std::vector<ibv_wc> entries = drain(pair.a.sends);
        EXPECT_EQUAL(entries.at(0).status, status);
        EXPECT_EQUAL(entries.at(1).status, IBV_WC_WR_FLUSH_ERR);
        EXPECT_EQUAL(pair.b.memory[0], 0);
        expect_text(violations(), cause);
    };
    check([](Pair& p, ibv_send_wr&, ibv_sge& s) { s.lkey = p.a.region->rkey; }, IBV_WC_LOC_PROT_ERR,
          "no such key");
    check([](Pair&, ibv_send_wr&, ibv_sge& s) { --s.addr; }, IBV_WC_LOC_PROT_ERR, "does not cover");
    check([](Pair& p, ibv_send_wr& w, ibv_sge&) { w.wr.rdma.remote_addr += p.b.memory.size() - 7; },
          IBV_WC_REM_ACCESS_ERR, "does not cover");
    check([](Pair& p, ibv_send_wr&, ibv_sge&) { ibv_dereg_mr(p.b.region); }, IBV_WC_REM_ACCESS_ERR,
          "no such key");
    check([](Pair& p, ibv_send_wr& w,
             ibv_sge&) { w.wr.rdma.rkey = ibv_reg_mr(p.b.domain, p.b.memory.data(), 8, 0)->rkey; },
          IBV_WC_REM_ACCESS_ERR, "lacks the access right");
    check(
        [](Pair& p, ibv_send_wr&, ibv_sge& s) {
            s.lkey = ibv_reg_mr(ibv_alloc_pd(p.a.context), p.a.memory.data(), 8, 0)->lkey;
        },
        IBV_WC_LOC_PROT_ERR, "another protection domain");
    check([](Pair& p, ibv_send_wr&, ibv_sge&) { pages_released(p.a.memory.data(), 1); },
          IBV_WC_LOC_PROT_ERR, "stale");
}

TEST_CASE(length_limits_are_enforced) {
    DeviceConfig device = infiniband_device();
    device.ports[0].max_message = 100;
    const Pair pair(device);
    EXPECT_EQUAL(pair.a.send(33, IBV_SEND_INLINE), EINVAL);
    expect_text(violations(), "max_inline_data");
    pair.a.send(101);
    EXPECT_EQUAL(only_status(pair.a.sends), IBV_WC_LOC_LEN_ERR);
    expect_text(violations(), "max_msg_sz");

    const Pair other;
    other.b.receive(0, 8);
    other.a.send(9);
    EXPECT_EQUAL(only_status(other.a.sends), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQUAL(only_status(other.b.receives), IBV_WC_LOC_LEN_ERR);
    expect_text(violations(), "9 bytes into a receive of 8");
}

TEST_CASE(a_missing_receive_is_retried_as_configured) {
    for (const std::uint8_t retries : {0, 3, 7}) {
        const Pair pair(infiniband_device(), {.rnr_retry = retries});
        pair.a.send(1);
        std::vector<ibv_wc> entries = drain(pair.a.sends);
        EXPECT_EQUAL(entries.size(), retries == 0 ? 1 : 0);
        for (int i = 0; i < 20000 && entries.empty(); ++i) entries = drain(pair.a.sends);
        EXPECT_EQUAL(counts().receiver_not_ready, 1);
        if (retries < 7) {
            EXPECT_EQUAL(entries.at(0).status, IBV_WC_RNR_RETRY_EXC_ERR);
        } else {
            pair.b.receive(0, 8);
            EXPECT_EQUAL(only_status(pair.a.sends), IBV_WC_SUCCESS);
        }
    }
}

TEST_CASE(a_limit_event_comes_once_for_each_arming) {
    const Pair pair(infiniband_device(), {.shared = true});
    for (int i = 0; i < 4; ++i) pair.b.receive(0, 8);
    ibv_srq_attr limit{0, 0, 3};
    EXPECT_EQUAL(ibv_modify_srq(pair.b.shared, &limit, IBV_SRQ_LIMIT), 0);
    for (int left = 3; left >= 0; --left) {
        pair.a.send(1);
        settle();
        EXPECT_EQUAL(pair.b.next_event(), left == 2 ? IBV_EVENT_SRQ_LIMIT_REACHED : -1);
    }
}

TEST_CASE(builders_post_all_of_a_batch_or_none) {
    const Pair pair(infiniband_device(), {.operations = IBV_QP_EX_WITH_SEND});
    ibv_qp_ex* builder = ibv_qp_to_qp_ex(pair.a.queue_pair);
    const auto post_two = [&](void (*second)(ibv_qp_ex*)) {
        ibv_wr_start(builder);
        builder->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_send(builder);
        ibv_wr_set_sge(builder, pair.a.region->lkey, pair.a.address(0), 5);
        second(builder);
        return ibv_wr_complete(builder);
    };
    EXPECT_EQUAL(post_two([](ibv_qp_ex* qp) { ibv_wr_send(qp); }), EINVAL);
    expect_text(violations(), "no data setter");
    EXPECT_EQUAL(post_two([](ibv_qp_ex* qp) { ibv_wr_rdma_write(qp, 0, 0); }), EINVAL);
    expect_text(violations(), "not in send_ops_flags");
    EXPECT_EQUAL(counts().work_requests, 0);
    pair.b.receive(0, 8);
    pair.b.receive(8, 8);
    const auto empty_send = [](ibv_qp_ex* qp) {
        ibv_wr_send(qp);
        ibv_wr_set_sge_list(qp, 0, nullptr);
    };
    EXPECT_EQUAL(post_two(empty_send), 0);
    const std::vector<ibv_wc> entries = drain(pair.b.receives);
    EXPECT_EQUAL(entries.at(0).byte_len, 5);
    EXPECT_EQUAL(entries.at(1).byte_len, 0);
    EXPECT_EQUAL(counts().doorbells, 1);
}

TEST_CASE(a_sleeper_wakes_and_objects_go_in_order) {
    const Pair pair;
    const End& b = pair.b;
    b.receive(0, 8);
    EXPECT_EQUAL(ibv_req_notify_cq(b.receives, 0), 0);
    pollfd wait{b.channel->fd, POLLIN, 0};
    EXPECT_EQUAL(poll(&wait, 1, 0), 0);
    pair.a.send(1);
    EXPECT_EQUAL(poll(&wait, 1, 10000), 1);
    ibv_cq* woken = nullptr;
    void* ignored = nullptr;
    EXPECT_EQUAL(ibv_get_cq_event(b.channel, &woken, &ignored), 0);
    EXPECT(woken == b.receives);
    EXPECT_EQUAL(poll(&wait, 1, 0), 0);

    EXPECT_EQUAL(ibv_destroy_cq(b.sends), EBUSY);
    EXPECT_EQUAL(ibv_dealloc_pd(b.domain), EBUSY);
    expect_text(violations(), "ibv_dealloc_pd: still used by 2");
    const std::uint64_t before = counts().objects;
    EXPECT_EQUAL(ibv_destroy_qp(b.queue_pair), 0);
    EXPECT_EQUAL(ibv_destroy_cq(b.receives), EBUSY);
    expect_text(violations(), "unacknowledged");
    ibv_ack_cq_events(b.receives, 1);
    EXPECT_EQUAL(ibv_destroy_cq(b.receives) | ibv_destroy_cq(b.sends), 0);
    EXPECT_EQUAL(ibv_dereg_mr(b.region), 0);
    EXPECT_EQUAL(ibv_destroy_comp_channel(b.channel) | ibv_dealloc_pd(b.domain), 0);
    EXPECT_EQUAL(ibv_close_device(b.context), 0);
    EXPECT_EQUAL(counts().objects, before / 2);
}

TEST_CASE(registration_fails_as_pinning_does) {
    const Pair pair;
    const std::size_t page = static_cast<std::size_t>(getpagesize());
    void* pages = mmap(nullptr, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const auto error_of = [&](std::size_t bytes, unsigned access) {
        return ibv_reg_mr(pair.a.domain, pages, bytes, access) ? 0 : errno;
    };
    EXPECT_EQUAL(error_of(page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    expect_text(violations(), "need local write");
    fail_call(Call::reg_mr, 2, EAGAIN);
    EXPECT_EQUAL(error_of(page, 0), 0);
    EXPECT(failure_pending());
    EXPECT_EQUAL(error_of(page, 0), EAGAIN);
    munmap(static_cast<char*>(pages) + 2 * page, page);
    EXPECT_EQUAL(error_of(3 * page, 0), EFAULT);
    limit_locked_bytes(0, page);
    EXPECT_EQUAL(error_of(1, 0), ENOMEM);
    munmap(pages, 2 * page);
}

TEST_CASE(faults_can_be_injected) {
    const Pair pair;
    pair.a.receive(0, 8);
    break_queue_pairs(0);
    EXPECT_EQUAL(pair.a.next_event(), IBV_EVENT_QP_FATAL);
    EXPECT_EQUAL(only_status(pair.a.receives), IBV_WC_WR_FLUSH_ERR);
    pair.b.send(1);
    EXPECT_EQUAL(only_status(pair.b.sends), IBV_WC_RETRY_EXC_ERR);

    const Pair other;
    other.b.receive(0, 8);
    set_port_active(1, "ib0", 1, false);
    EXPECT_EQUAL(other.b.next_event(), IBV_EVENT_PORT_ERR);
    other.a.send(1);
    EXPECT_EQUAL(only_status(other.a.sends), IBV_WC_RETRY_EXC_ERR);
}

}  // namespace

}  // namespace qpchain::device_model::test

// The model's mlx5 rings. Entries are written here with the header's own structures and helpers,
// which the model's decoder does not use.
#include <infiniband/mlx5dv.h>
#include <poll.h>

#include <cstring>

#include "support/bytes.hpp"
#include "test/device-model/test_ends.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::device_model::test {
namespace {

using unit::expect_text;

template <class Segment>
void add_segment(Blob& entry, const Segment& segment) {
    append(entry, {reinterpret_cast<const std::byte*>(&segment), sizeof segment});
}

Blob pointer_to(const End& end, std::size_t offset, std::uint32_t bytes) {
    mlx5_wqe_data_seg segment{};
    mlx5dv_set_data_seg(&segment, bytes, end.region->lkey, end.address(offset));
    Blob body;
    add_segment(body, segment);
    return body;
}

Blob remote_address_in(const End& end) {
    Blob body;
    add_segment(body, mlx5_wqe_raddr_seg{htobe64(end.address(0)), htobe32(end.region->rkey), 0});
    return body;
}

struct DirectPair : Pair {
    explicit DirectPair(const DeviceConfig& device = mlx5_device(), int completions = 7)
        : Pair(device, {.completions = completions}) {
        mlx5dv_obj objects{};
        objects.qp = {a.queue_pair, &ring};
        objects.cq = {a.sends, &completion_ring};
        EXPECT_EQUAL(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), 0);
    }

    std::byte& ring_byte(std::size_t block, std::size_t offset) const {
        const std::size_t size = std::size_t{ring.sq.wqe_cnt} * ring.sq.stride;
        return static_cast<std::byte*>(ring.sq.buf)[(block * ring.sq.stride + offset) % size];
    }

    // Returns the entry's index.
    std::uint16_t write(std::uint8_t opcode, const Blob& body) {
        const std::size_t bytes = round_up(sizeof(mlx5_wqe_ctrl_seg) + body.size(), 16);
        mlx5_wqe_ctrl_seg control{};
        mlx5dv_set_ctrl_seg(&control, next, opcode, 0, a.queue_pair->qp_num,
                            MLX5_WQE_CTRL_CQ_UPDATE, static_cast<std::uint8_t>(bytes / 16), 0,
                            htobe32(next));
        Blob entry;
        add_segment(entry, control);
        append(entry, body);
        for (std::size_t i = 0; i < entry.size(); ++i) ring_byte(next, i) = entry[i];
        last = next;
        next = static_cast<std::uint16_t>(next + round_up(bytes, 64) / 64);
        return last;
    }

    void store_record() const { ring.dbrec[MLX5_SND_DBR] = htobe32(next); }
    void store_register() const { std::memcpy(ring.bf.reg, &ring_byte(last, 0), 8); }
    void ring_doorbell() const {
        store_record();
        store_register();
        settle();
    }

    const mlx5_cqe64* poll_ring() {
        const std::size_t end = consumed % completion_ring.cqe_cnt + 1;
        auto* entry = reinterpret_cast<mlx5_cqe64*>(static_cast<std::byte*>(completion_ring.buf) +
                                                    end * completion_ring.cqe_size) -
                      1;
        if (mlx5dv_get_cqe_opcode(entry) == MLX5_CQE_INVALID ||
            mlx5dv_get_cqe_owner(entry) != ((consumed & completion_ring.cqe_cnt) != 0)) {
            return nullptr;
        }
        completion_ring.dbrec[0] = htobe32(++consumed);
        return entry;
    }

    mlx5dv_qp ring{};
    mlx5dv_cq completion_ring{};
    std::uint16_t next = 0;
    std::uint16_t last = 0;
    std::uint32_t consumed = 0;
};

// Entries of three blocks start at every position of the ring, and run past the 16-bit index.
TEST_CASE(inline_entries_survive_both_wraps) {
    DeviceConfig device = mlx5_device();
    device.cqe_bytes = 128;
    DirectPair pair(device);
    constexpr std::uint32_t length = 150;
    for (unsigned round = 0; round < 65536 / 3 + 10; ++round) {
        Blob body = blob_of(htobe32(length | MLX5_INLINE_SEG));
        body.resize(4 + length, static_cast<std::byte>(round));
        pair.b.receive(0, length);
        const std::uint16_t index = pair.write(MLX5_OPCODE_SEND_IMM, body);
        pair.ring_doorbell();
        const mlx5_cqe64* entry = pair.poll_ring();
        EXPECT(entry != nullptr);
        EXPECT_EQUAL(be16toh(entry->wqe_counter), index);
        EXPECT_EQUAL(be32toh(entry->sop_drop_qpn),
                     MLX5_OPCODE_SEND_IMM << 24 | pair.a.queue_pair->qp_num);
        EXPECT(pair.poll_ring() == nullptr);
        EXPECT_EQUAL(be32toh(drain(pair.b.receives).at(0).imm_data), index);
        EXPECT(std::memcmp(pair.b.memory.data(), &body[4], length) == 0);
    }
}

TEST_CASE(gathered_writes_and_atomics_are_decoded) {
    DirectPair pair;
    pair.a.memory[0] = 5;
    pair.a.memory[100] = 6;
    Blob write = remote_address_in(pair.b);
    append(write, pointer_to(pair.a, 0, 1));
    append(write, pointer_to(pair.a, 100, 1));
    pair.write(MLX5_OPCODE_RDMA_WRITE, write);
    const auto atomic = [&](std::uint8_t opcode, mlx5_wqe_atomic_seg operands, std::size_t result) {
        Blob body = remote_address_in(pair.b);
        add_segment(body, operands);
        append(body, pointer_to(pair.a, result, 8));
        pair.write(opcode, body);
    };
    atomic(MLX5_OPCODE_ATOMIC_FA, {htobe64(1), 0}, 8);
    atomic(MLX5_OPCODE_ATOMIC_CS, {htobe64(77), htobe64(0x0606)}, 16);
    pair.store_record();
    settle();
    EXPECT(pair.poll_ring() == nullptr);
    pair.ring_doorbell();
    EXPECT_EQUAL(pair.a.memory[8], 5);
    EXPECT_EQUAL(pair.a.memory[16], 6);
    EXPECT_EQUAL(pair.b.memory[0], 77);
    EXPECT_EQUAL(counts().direct_requests, 3);
    EXPECT_EQUAL(counts().doorbells, 1);
}

TEST_CASE(a_wrong_byte_in_an_entry_is_an_error) {
    const auto check = [](std::size_t offset, std::uint8_t value, const char* cause) {
        DirectPair pair;
        pair.b.receive(0, 8);
        const std::uint16_t index = pair.write(MLX5_OPCODE_SEND, pointer_to(pair.a, 0, 8));
        pair.write(MLX5_OPCODE_NOP, {});
        pair.ring_byte(index, offset) = std::byte{value};
        pair.ring_doorbell();
        expect_text(violations(), cause);
        const auto* entry = reinterpret_cast<const mlx5_err_cqe*>(pair.poll_ring());
        EXPECT_EQUAL(entry->op_own >> 4, MLX5_CQE_REQ_ERR);
        EXPECT_EQUAL(entry->syndrome, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
        EXPECT_EQUAL(pair.b.memory[0], 0);
    };
    check(2, 1, "index is not its position");
    check(3, 0x7f, "opcode is unknown");
    check(3, MLX5_OPCODE_ATOMIC_FA, "reserved bits of its remote address");
    check(6, 0, "another queue pair");
    check(7, 0, "size is out of range");
    check(7, 9, "beyond the doorbell record");
    check(9, 1, "reserved bits of its control");
    check(19, 0, "length 0");
}

TEST_CASE(doorbells_and_ring_ownership_are_checked) {
    DirectPair pair;
    pair.write(MLX5_OPCODE_NOP, {});
    pair.store_register();
    settle();
    expect_text(violations(), "doorbell record is not");
    while (pair.next <= pair.ring.sq.wqe_cnt) pair.write(MLX5_OPCODE_NOP, {});
    pair.ring_doorbell();
    expect_text(violations(), "overwritten before their completion");
    ibv_wc entry{};
    EXPECT(ibv_poll_cq(pair.a.sends, 1, &entry) < 0);
    expect_text(violations(), "gave away");

    DirectPair small(mlx5_device(), 1);
    for (int i = 0; i < 3; ++i) small.write(MLX5_OPCODE_NOP, {});
    small.ring_doorbell();
    expect_text(violations(), "overran");
}

TEST_CASE(a_blue_flame_copy_must_equal_its_entry) {
    DeviceConfig device = mlx5_device();
    device.checks_blue_flame = true;
    DirectPair pair(device);
    const auto post_copying = [&pair](std::size_t bytes) {
        Blob body = blob_of(htobe32(100 | MLX5_INLINE_SEG));
        body.resize(104, std::byte{7});
        pair.b.receive(0, 100);
        pair.write(MLX5_OPCODE_SEND, body);
        pair.store_record();
        std::memcpy(pair.ring.bf.reg, &pair.ring_byte(pair.last, 0), bytes);
        settle();
        EXPECT(pair.poll_ring() != nullptr);
        return violations();
    };
    EXPECT_EQUAL(post_copying(8), "");
    EXPECT_EQUAL(counts().blue_flame_requests, 0);
    EXPECT_EQUAL(post_copying(128), "");
    expect_text(post_copying(64), "differs from its entry");
    EXPECT_EQUAL(counts().blue_flame_requests, 1);
}

TEST_CASE(a_direct_queue_is_armed_through_its_register) {
    DirectPair pair;
    const auto wakes_when_armed_with = [&](std::uint32_t events_seen) {
        const std::uint32_t command = events_seen << 28 | pair.consumed;
        pair.completion_ring.dbrec[1] = htobe32(command);
        static_cast<std::uint64_t*>(pair.completion_ring.cq_uar)[MLX5_CQ_DOORBELL / 8] =
            htobe64(std::uint64_t{command} << 32 | pair.completion_ring.cqn);
        pair.write(MLX5_OPCODE_NOP, {});
        pair.ring_doorbell();
        EXPECT(pair.poll_ring() != nullptr);
        pollfd wait{pair.a.channel->fd, POLLIN, 0};
        ibv_cq* woken = nullptr;
        void* ignored = nullptr;
        return poll(&wait, 1, 0) == 1 && ibv_get_cq_event(pair.a.channel, &woken, &ignored) == 0;
    };
    EXPECT(wakes_when_armed_with(0));
    EXPECT(!wakes_when_armed_with(0));
    EXPECT(wakes_when_armed_with(1));
}

}  // namespace

}  // namespace qpchain::device_model::test

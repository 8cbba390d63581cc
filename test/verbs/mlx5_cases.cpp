// Direct posting: the bytes of an entry, wrap-around, and atomics.
#include <array>

#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"
#include "transport/verbs/mlx5_direct.hpp"
#include "transport/verbs/reliable_queue_pair.hpp"

namespace qpchain::verbs_test {
namespace {

using namespace contract;

std::string hex_words(Bytes bytes) {
    std::string text;
    for (std::size_t i = 0; i < bytes.size(); ++i) {
        if (i > 0 && i % 4 == 0) text += ' ';
        const auto value = static_cast<unsigned>(bytes[i]);
        text += {"0123456789abcdef"[value >> 4], "0123456789abcdef"[value & 15]};
    }
    return text;
}

void expect_words(Bytes bytes, std::string_view words) {
    const std::string found = hex_words(bytes.first((words.size() + 1) / 9 * 4));
    EXPECT(found == words, "expected ", words, ", found ", found);
}

// The expected words are worked out from the layouts in mlx5dv.h.
TEST_CASE(entries_have_the_right_bytes) {
    Blob ring(4 * 64, std::byte{0xee});
    std::array<std::uint32_t, 2> record{};
    std::array<std::uint64_t, 64> registers{};
    mlx5dv_qp layout{};
    layout.dbrec = record.data();
    layout.sq = {ring.data(), 4, 64};
    layout.bf = {registers.data(), 256};
    verbs::Mlx5CompletionQueue completions(nullptr, 0, {});
    verbs::DoorbellHalves halves;
    verbs::Mlx5Poster poster(0xabcdef, layout, {2, 0, 1, 0, 100}, completions, halves);
    const auto entry = [&](std::size_t index) { return Bytes(ring).subspan(64 * index); };

    poster.add({.immediate = 0x01020304});
    expect_words(entry(0), "0000000b abcdef01 00000000 01020304");
    const verbs::WorkRequest write{.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                   .immediate = 7,
                                   .remote_key = 0x99,
                                   .remote_address = 0x1122334455667788,
                                   .memory = {0xa0b0c0d0e0, 0x1000, 0x55}};
    poster.add(write);
    poster.ring(true);
    expect_words(entry(1),
                 "00000109 abcdef03 00000008 00000007 11223344 55667788 00000099 00000000 "
                 "00001000 00000055 000000a0 b0c0d0e0");
    expect_words(bytes_of(record), "00000000 00000002");
    expect_words(bytes_of(registers[0]), "00000109 abcdef03");

    poster.add_atomic({.remote_key = 0x99, .remote_address = 0x800, .memory = {0x900, 8, 0x55}},
                      {verbs::Mlx5Atomic::Kind::compare_and_swap, 5, 6});
    expect_words(entry(2),
                 "00000211 abcdef04 00000000 00000000 00000000 00000800 00000099 00000000 "
                 "00000000 00000005 00000000 00000006 00000008 00000055 00000000 00000900");

    // 44 bytes fit the last block, and the other 8 wrap.
    const Blob header(40, std::byte{0x11});
    const Blob payload(12, std::byte{0x22});
    poster.add({.signalled = true, .inline_header = header, .inline_payload = payload});
    poster.ring(false);
    expect_words(entry(3), "0000030b abcdef05 00000008 00000000 80000034 11111111");
    expect_words(entry(3).subspan(56), "11111111 22222222");
    expect_words(entry(0), "22222222 22222222");
    expect_words(bytes_of(record), "00000000 00000005");
    expect_words(bytes_of(registers[32]), "0000030b abcdef05");
}

TEST_CASE(queue_pairs_that_share_a_register_take_its_halves_in_turn) {
    Blob rings(8 * 64);
    std::array<std::uint32_t, 2> record{};
    std::array<std::uint64_t, 64> registers{};
    mlx5dv_qp layout{};
    layout.dbrec = record.data();
    layout.bf = {registers.data(), 256};
    verbs::Mlx5CompletionQueue completions(nullptr, 0, {});
    verbs::DoorbellHalves halves;
    for (const std::size_t number : {1, 2}) {
        layout.sq = {rings.data() + (number - 1) * 4 * 64, 4, 64};
        verbs::Mlx5Poster poster(number, layout, {2, 0, 1, 0, 0}, completions, halves);
        poster.add({.immediate = 5});
        poster.ring(false);
    }
    expect_words(bytes_of(registers), "0000000b 00000101 00000000 00000005");
    expect_words(bytes_of(registers).subspan(256), "0000000b 00000201 00000000 00000005");
}

TEST_CASE(a_single_short_request_goes_by_blue_flame) {
    const auto copies = [](std::uint32_t register_bytes, MessageSize size, unsigned batch) {
        Mode mode = mode_named("mlx5");
        mode.device.blue_flame_bytes = register_bytes;
        mode.device.checks_blue_flame = true;
        Setup setup = start_model(mode);
        {
            Rig rig(setup.subject());
            End& end = rig.connect(0, 1, rig.data_attributes());
            // Entries of three blocks wrap at the ring's end in each possible place.
            for (int round = 0; round < 100; ++round) {
                for (unsigned i = 0; i < batch; ++i) EXPECT(end.try_send(size));
                end.ring();
                model::settle();
                rig.poll();
                rig.receive_all(*end.other);
            }
        }
        expect_clean_model();
        return model::counts().blue_flame_requests;
    };
    // The first has an immediate of 0, so its copy looks like a plain doorbell.
    EXPECT_EQUAL(copies(256, {0, 0}, 1), 99);
    EXPECT_EQUAL(copies(256, {24, 8}, 1), 100);
    EXPECT_EQUAL(copies(256, {40, 110}, 1), 100);
    EXPECT_EQUAL(copies(256, {40, 4000}, 1), 100);  // the entry only points to the data
    EXPECT_EQUAL(copies(256, {24, 8}, 2), 0);
    EXPECT_EQUAL(copies(128, {40, 110}, 1), 0);
    EXPECT_EQUAL(copies(0, {24, 8}, 1), 0);
}

// Entries of three and four blocks take the 16-bit counter past its end, and the completion queue
// round several times.
TEST_CASE(counters_wrap) {
    Setup setup = start_model(mode_named("mlx5"));
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.data_attributes());
    constexpr std::uint32_t count = 20000;
    rig.stream({&end}, count, [](std::uint32_t number) {
        return MessageSize{40, 110 + number % 50};
    });
    EXPECT(model::counts().direct_requests == count && model::counts().inline_requests == count,
           "they were not all inline and direct");
}

// Collectives need no atomics, so this drives a poster on a queue pair joined to itself.
TEST_CASE(atomics_run) {
    using namespace verbs;
    const Setup setup = start_model(mode_named("mlx5"));
    TransportCounters counters;
    Resources resources(
        setup.options, usable_ports(setup.options).front(),
        std::make_shared<QpBudget>(VerbsBudget{}), nullptr, [](const std::string&) {}, counters);
    const Device& device = resources.device;
    std::array<std::uint64_t, 4> words{40};
    const Handle<ibv_mr> region =
        resources.cache.pin(bytes_of(words), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    const CompletionLease sends = resources.completions.lease(4, true);
    const CompletionLease receives = resources.completions.lease(1);
    ibv_qp_init_attr_ex shape = reliable_shape(device, IBV_QPT_RC, 4, VerbsPosting::mlx5);
    shape.send_cq = sends.handle();
    shape.recv_cq = receives.handle();
    const Handle<ibv_qp> pair(ibv_create_qp_ex(device.context(), &shape));
    ibv_qp_attr start{};
    start.qp_state = IBV_QPS_INIT;
    start.port_num = 1;
    start.qp_access_flags = IBV_ACCESS_REMOTE_ATOMIC;
    device.modify(pair.get(), start, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    establish(device, pair.get(), device.identity(), pair->qp_num, 0, 0);

    const auto owner =
        own_mlx5_sends(pair.get(), shape.cap, sends.queue(), resources.doorbell_halves);
    auto& poster = dynamic_cast<Mlx5Poster&>(*owner);
    const auto address = reinterpret_cast<std::uintptr_t>(words.data());
    using enum Mlx5Atomic::Kind;
    std::uint64_t number = 0;
    for (const Mlx5Atomic& atomic :
         {Mlx5Atomic{fetch_and_add, 2}, Mlx5Atomic{compare_and_swap, 9, 41},
          Mlx5Atomic{compare_and_swap, 7, 42}}) {
        ++number;
        poster.add_atomic({.id = number,
                           .remote_key = region->rkey,
                           .remote_address = address,
                           .memory = {address + 8 * number, 8, region->lkey}},
                          atomic);
    }
    poster.ring(true);
    model::settle();
    std::array<ibv_wc, 4> found{};
    EXPECT(
        sends.queue().poll(found) == 1 && found[0].status == IBV_WC_SUCCESS && found[0].wr_id == 3,
        "the batch did not complete as one");
    EXPECT((words == std::array<std::uint64_t, 4>{7, 40, 42, 42}), "the atomics gave wrong values");
}

}  // namespace

}  // namespace qpchain::verbs_test

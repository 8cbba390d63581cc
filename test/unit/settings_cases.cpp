// Parameters, the setup table and the progress thread's place.
#include <hwloc.h>

#include "core/settings.hpp"
#include "core/thread_placement.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::unit {
namespace {

// Returns what the ranks compare.
std::string apply_one(Settings& settings, std::string_view name, std::string_view value) {
    std::vector<std::string> values;
    for (const Parameter& parameter : declare_parameters(settings))
        values.emplace_back(parameter.name == name ? value : parameter.default_value);
    return apply_values(settings, values);
}

std::string refusal_of_value(std::string_view name, std::string_view value) {
    Settings settings;
    return refusal_of([&] { apply_one(settings, name, value); });
}

TEST_CASE(every_default_is_valid_and_every_number_has_a_limit) {
    Settings settings;
    for (const Parameter& parameter : declare_parameters(settings)) {
        within(parameter.name, [&] {
            parameter.parse(parameter.default_value);
            if (!parse_number(parameter.default_value)) return;
            expect_text(refusal_of_value(parameter.name, "18446744073709551615"),
                        cat("coll_qpchain_", parameter.name, " cannot be "));
        });
    }
}

TEST_CASE(each_role_is_described_and_preposted) {
    const SetupTable table;
    const std::array<std::string_view, role_count> names{"barrier", "regular", "sync", "credit",
                                                         "large-buffer"};
    struct Counted final : ReceiveQueue {
        void post(std::uint32_t count) override { posted += count; }
        std::uint32_t posted = 0;
    };
    for (std::size_t index = 0; index < role_count; ++index) {
        const auto role = static_cast<Role>(index);
        EXPECT_EQUAL(table[role].name, names[index]);
        EXPECT_EQUAL(table[role].buffer_bytes == 0,
                     role == Role::barrier || role == Role::large_buffer);
        for (const QueueShape& shape : {table[role].per_peer, table[role].shared}) {
            EXPECT(shape.rd_low > 0 && shape.rd_low < shape.rd_num);
            Counted queue;
            table[role].prepost_recv(shape, queue, 0);
            EXPECT_EQUAL(queue.posted, table.attributes_of(role, shape).receive_depth);
            EXPECT_EQUAL(table[role].prepost_recv(shape, queue, shape.rd_low + shape.rd_rsv),
                         shape.prepost_window());
        }
    }
    EXPECT(table[Role::credit].per_peer.rd_rsv > 0);
}

TEST_CASE(large_jobs_share_receive_queues_unless_told_otherwise) {
    SetupTable table;
    const auto mode_of = [&](bool can_share, std::uint32_t ranks) {
        return table.shape_of(Role::regular, can_share, ranks).mode;
    };
    EXPECT(mode_of(true, 255) == ReceiveMode::per_peer);
    EXPECT(mode_of(true, 256) == ReceiveMode::shared);
    EXPECT(mode_of(false, 256) == ReceiveMode::per_peer);
    apply_receive_queues(table, "P,4096,8");
    EXPECT(mode_of(true, 4096) == ReceiveMode::per_peer);
    apply_receive_queues(table, "X,4096,64");
    EXPECT(mode_of(true, 2) == ReceiveMode::xrc);
}

TEST_CASE(receive_queues_fills_in_and_refuses) {
    SetupTable table;
    EXPECT_EQUAL(apply_receive_queues(table, " p, 4k ,16"), "P,4096,16,12,8,0");
    EXPECT_EQUAL(table[Role::regular].buffer_bytes, 4096);
    expect_text(refusal_of_value("receive_queues", "P,64,8"), "size of the regular entry");
    expect_text(refusal_of_value("receive_queues", "P,4096,8,8"), "rd_low of the regular entry");
    expect_text(refusal_of_value("receive_queues", "P,4096,5000"), "from 2 to 4096");
    expect_text(refusal_of_value("receive_queues", "P,256,4:P,256,4:P,256,4:P,256,4,2,2,0:P,256,4"),
                "rd_rsv of the credit entry");
}

TEST_CASE(ranks_compare_meanings_and_not_spellings) {
    const auto agreed = [](std::string_view name, std::string_view value) {
        Settings settings;
        return apply_one(settings, name, value);
    };
    EXPECT_EQUAL(agreed("transports", "PML, shm"), agreed("transports", "shm,pml"));
    EXPECT_EQUAL(agreed("transports", "Auto"), agreed("transports", "shm,verbs,ucx,pml"));
    EXPECT_EQUAL(agreed("run_ahead", "64k"), agreed("run_ahead", "65536"));
    EXPECT_EQUAL(agreed("progress", "thread"), agreed("progress", "inline"));
    EXPECT(agreed("reproducible", "1") != agreed("reproducible", "0"));
}

// On two NUMA nodes of two cores of two hardware threads, numbered in order.
std::string placement_of(const NodeAssignment& assignment, bool always = false) {
    hwloc_topology_t machine = nullptr;
    EXPECT(hwloc_topology_init(&machine) == 0);
    const std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> owner(
        machine, &hwloc_topology_destroy);
    EXPECT(hwloc_topology_set_synthetic(machine, "numa:2 core:2 pu:2") == 0);
    EXPECT(hwloc_topology_load(machine) == 0);
    const std::optional<ThreadPlacement> placement = place_thread(machine, assignment, always);
    if (!placement) return "no thread";
    return placement->processors.empty() ? "with its rank" : cat("on ", placement->processors[0]);
}

TEST_CASE(the_thread_takes_a_core_that_no_rank_has) {
    EXPECT_EQUAL(placement_of({{"0-1", "4-5"}, 0}), "on 2");
    EXPECT_EQUAL(placement_of({{"0-1", "4-5"}, 1}), "on 6");
    EXPECT_EQUAL(placement_of({{"0-1", "4-5"}, 0, "4-7"}), "on 6");
    EXPECT_EQUAL(placement_of({{"", ""}, 0}), "with its rank");
    EXPECT_EQUAL(placement_of({{"0-3", "4-7"}, 0}), "no thread");
    EXPECT_EQUAL(placement_of({{"0", "2", "4", "6"}, 1}), "no thread");
    EXPECT_EQUAL(placement_of({{"0", "2", "4", "6"}, 1}, true), "on 3");
    EXPECT_EQUAL(placement_of({{"0-1", "2-3", "4-5", "6-7"}, 1}, true), "with its rank");
}

}  // namespace
}  // namespace qpchain::unit

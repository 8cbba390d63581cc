// Whole collectives through the engine, in a seeded order of events.
#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/schedule.hpp"

namespace qpchain::unit {
namespace {

// Enough for the longest messages to pass the transports' eager sizes.
constexpr std::uint64_t past_eager = 150 * KiB;

void run_every_algorithm(Medium medium, std::uint64_t seed, std::uint64_t most_bytes) {
    Cluster cluster(random_cluster(static_cast<PeerId>(1 + (seed + 2) % 9), {medium}, seed));
    Schedule schedule(cluster);
    Series& series = schedule.add_series(seed % 2 == 0 ? Form::nonblocking : Form::blocking);
    for (const Algorithm* algorithm : all_algorithms())
        schedule.add_random(series, *algorithm, most_bytes / cluster.size());
    schedule.run();
}

void run_mixture(std::vector<Medium> media, std::uint64_t seed, std::uint64_t most_bytes) {
    ClusterOptions options =
        random_cluster(static_cast<PeerId>(2 + seed % 5), std::move(media), seed);
    if (options.media.size() > 1) options.ranks_per_node = 2;
    Cluster cluster(options);
    Schedule schedule(cluster);
    schedule.add_mixture(6, 5, most_bytes);
    if (seed % 2 == 1) schedule.block_at(0);
    schedule.run();
}

TEST_CASE(every_algorithm_on_loose_wires) {
    for_seeds(36, [](std::uint64_t seed) { run_every_algorithm(Medium::wires, seed, past_eager); });
}

TEST_CASE(every_algorithm_on_shm) {
    for_seeds(9,
              [](std::uint64_t seed) { run_every_algorithm(Medium::shm, seed, 3 * past_eager); });
}

TEST_CASE(every_algorithm_on_pml) {
    for_seeds(9,
              [](std::uint64_t seed) { run_every_algorithm(Medium::pml, seed, 3 * past_eager); });
}

TEST_CASE(many_streams_on_loose_wires) {
    for_seeds(100, [](std::uint64_t seed) { run_mixture({Medium::wires}, seed, 40 * KiB); });
}

TEST_CASE(many_streams_on_shm) {
    for_seeds(20, [](std::uint64_t seed) { run_mixture({Medium::shm}, seed, past_eager); });
}

TEST_CASE(many_streams_on_shm_within_nodes_and_pml_between) {
    for_seeds(20, [](std::uint64_t seed) {
        run_mixture({Medium::shm, Medium::pml}, seed, past_eager);
    });
}

TEST_CASE(many_streams_at_33_ranks) {
    for_seeds(3, [](std::uint64_t seed) {
        Cluster cluster(random_cluster(33, {Medium::wires}, seed));
        Schedule schedule(cluster);
        schedule.add_mixture(4, 4, 3 * KiB);
        schedule.run();
    });
}

// More calls than a compact signal can number, across the wrap of every counter.
TEST_CASE(thousands_of_barriers_outstanding) {
    for_seeds(6, [](std::uint64_t seed) {
        Cluster cluster(random_cluster(3, {seed % 2 == 0 ? Medium::wires : Medium::shm}, seed));
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::nonblocking);
        const Algorithm& signals = find_algorithm(Collective::barrier, "recursive_k_ing");
        schedule.add(series, same_calls({}, 3), &signals, 700);
        schedule.run();
        for (int call = 0; call < 1300; ++call) schedule.add(series, same_calls({}, 3), &signals);
        schedule.pause(2);
        schedule.turns(20'000);
        schedule.pause(2, false);
        schedule.run();
        EXPECT(cluster[0].traffic(Role::barrier).messages > 700);
    });
}

TEST_CASE(every_role_carries_traffic) {
    for (const Medium medium : {Medium::wires, Medium::shm, Medium::pml}) {
        Cluster cluster({.media = {medium}, .wires = {.remote_write = true}});
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::blocking);
        schedule.add(series, same_calls({}, 2), nullptr, 100);
        for (const std::uint64_t bytes : {8 * KiB / 8, 1 * MiB})
            schedule.add(series,
                         same_calls({.collective = Collective::allreduce, .bytes = bytes}, 2));
        schedule.run();
        for (std::size_t role = 0; role < role_count; ++role) {
            EXPECT(cluster[0].traffic(static_cast<Role>(role)).messages > 0);
            EXPECT_EQUAL(cluster[0].transport_to(1, static_cast<Role>(role)), name_of(medium));
        }
        EXPECT_EQUAL(cluster[0].traffic(Role::large_buffer).bytes, 1 * MiB);
    }
}

TEST_CASE(an_allreduce_of_8_bytes_is_32_on_the_wire) {
    for (const auto& [bytes, on_the_wire] : {std::pair{8U, 32U}, {1U, 25U}, {9U, 49U}}) {
        Cluster cluster({});
        std::vector<std::size_t> lengths;
        cluster.wires().tamper = [&](Parcel& parcel) {
            if (parcel.label == "regular") lengths.push_back(parcel.bytes.size());
        };
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking),
                     same_calls({.collective = Collective::allreduce, .bytes = bytes}, 2), nullptr,
                     50);
        schedule.block_at(0);
        schedule.run();
        EXPECT(lengths == std::vector<std::size_t>(100, on_the_wire));
    }
}

// The harness itself must be able to fail.
TEST_CASE(the_harness_notices_a_changed_byte_and_a_missing_rank) {
    const auto calls = same_calls({.collective = Collective::allreduce, .bytes = 64}, 2);
    expect_text(refusal_of([&] {
                    Cluster cluster({});
                    cluster.wires().tamper = [](Parcel& parcel) {
                        if (parcel.label == "regular") parcel.bytes.back() ^= std::byte{1};
                    };
                    Schedule schedule(cluster);
                    schedule.add(schedule.add_series(Form::blocking), calls);
                    schedule.run();
                }),
                "byte 63 of 64 is wrong");
    expect_text(refusal_of([&] {
                    Cluster cluster({});
                    Schedule schedule(cluster);
                    schedule.add(schedule.add_series(Form::blocking), calls);
                    schedule.pause(1);
                    schedule.run();
                }),
                "a hang");
}

}  // namespace
}  // namespace qpchain::unit

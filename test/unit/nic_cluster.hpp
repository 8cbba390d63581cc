// Clusters whose processes run collectives on the NICs of the device model.
#pragma once

#include "test/unit/device_cluster.hpp"

namespace qpchain::unit {

inline Mode mode_with(Mechanism mechanism) {
    if (mechanism == Mechanism::gate) return {"gate", model::roce_device()};
    return {"wait-on-data", model::connectx7_device()};
}

// The host executor uses wires, so that only gated queue pairs are on the device.
inline void on_nics(const Mode& mode, PeerId size, std::uint64_t seed,
                    const std::function<void(Cluster&, Schedule&)>& body,
                    const std::function<void(verbs_test::Setup&)>& adjust = {},
                    EngineOptions engine = {}) {
    engine.offload = Offload::nic;
    ClusterOptions options{.size = size, .seed = seed, .engine = engine};
    // Polls move the devices too, and a step looks at every doorbell.
    options.move_device = [turns = 0U, size]() mutable {
        if (++turns % (size * size) == 0) model::step();
    };
    options.adjust = [](NetworkSetup& setup) { std::ranges::reverse(setup.transports); };
    on_model(
        mode, options,
        [&](Cluster& cluster) {
            Schedule schedule(cluster);
            schedule.keep_polling();
            body(cluster, schedule);
        },
        adjust);
}

inline void with_each_mechanism(const std::function<void(const Mode&, Mechanism)>& body) {
    for (const Mechanism mechanism : mechanisms) body(mode_with(mechanism), mechanism);
}

inline Rank size_of(const Exercise& exercise) {
    return exercise.series().size();
}

inline void expect_calls(Exercise& exercise, std::optional<Mechanism> by, std::uint32_t calls) {
    for (Rank rank = 0; rank < size_of(exercise); ++rank) {
        within(exercise.describe(), [&] { EXPECT_EQUAL(exercise[rank].calls_by[by], calls); });
    }
}

inline Exercise& add_request(Schedule& schedule, const Call& call, PeerId size,
                             std::uint32_t rounds = 1, std::string_view algorithm = {}) {
    return schedule.add(
        schedule.add_series(Form::persistent), same_calls(call, static_cast<Rank>(size)),
        algorithm.empty() ? nullptr : &find_algorithm(call.collective, algorithm), rounds);
}

}  // namespace qpchain::unit

// Clusters whose processes use the verbs transport on the device model.
#pragma once

#include "test/unit/harness/cases.hpp"
#include "test/unit/harness/heap.hpp"
#include "test/unit/harness/schedule.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::unit {

namespace model = device_model;
using verbs_test::Mode;

inline constexpr PeerId ranks_per_node = 4;

// Runs `body` on a cluster whose processes each have the mode's device, and then checks the model.
inline void on_model(const Mode& mode, ClusterOptions options,
                     const std::function<void(Cluster&)>& body,
                     const std::function<void(verbs_test::Setup&)>& adjust = {}) {
    within(mode.name, [&] {
        verbs_test::Setup setup =
            start_model(mode, options.seed, (options.size - 1) / ranks_per_node + 1);
        // An XRC domain belongs to one node's device, and the model's nodes share one folder.
        if (options.size > ranks_per_node) setup.options.node_directory.clear();
        setup.before_open = [](PeerId self) { model::select_node(self / ranks_per_node); };
        if (adjust) adjust(setup);
        options.media.insert(options.media.begin(), Medium::device);
        options.open_device = setup.subject().open;
        if (!options.move_device) options.move_device = model::step;
        if (mode.receives != ReceiveMode::per_peer) {
            const std::string message = mode.receives == ReceiveMode::xrc ? "X" : "S";
            const std::string control = message + ",256,32,16,4:";
            apply_receive_queues(options.table, cat(control, message, ",2048,32,16,4:", control,
                                                    control, message, ",0,32,16,4"));
        }
        heap.is_exempt = model::inside_call;
        {
            Cluster cluster(options);
            body(cluster);
        }
        verbs_test::expect_clean_model();
    });
}

inline std::vector<Call> calls_of(Collective collective, std::uint64_t bytes, PeerId size) {
    return same_calls({.collective = collective, .bytes = bytes}, static_cast<Rank>(size));
}

}  // namespace qpchain::unit

// Which ports and transport a pair of processes gets: path search, rails and the budget.
#include <unistd.h>

#include <chrono>
#include <map>

#include "test/unit/device_cluster.hpp"

namespace qpchain::unit {
namespace {

// For each process, which has a node of its own, the network of each of its devices.
using Cabling = std::vector<std::vector<std::uint8_t>>;

void plug_in(verbs_test::Setup& setup, const Mode& mode, const Cabling& cabling,
             std::uint64_t seed) {
    model::reset(seed);
    for (unsigned node = 0; node < cabling.size(); ++node) {
        for (std::size_t index = 0; index < cabling[node].size(); ++index) {
            model::DeviceConfig device = mode.device;
            device.name = cat("nic", index);
            device.ports[0].network = cabling[node][index];
            model::add_device(node, device);
        }
    }
    setup.before_open = model::select_node;
    setup.options.node_directory.clear();
}

// Runs a mixture of calls, with pml behind the devices. Returns the verbose lines.
std::string connections_with(const Mode& mode, const Cabling& cabling, std::uint64_t seed) {
    std::string lines;
    ClusterOptions options =
        random_cluster(static_cast<PeerId>(cabling.size()), {Medium::pml}, seed);
    options.adjust = [&lines](NetworkSetup& setup) {
        setup.trace = [&lines](const std::string& line) { lines += line + '\n'; };
    };
    const auto run = [](Cluster& cluster) {
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::blocking);
        schedule.add(series, calls_of(Collective::alltoall, 70 * KiB, cluster.size()),
                     &find_algorithm(Collective::alltoall, "pairwise"), 2);
        schedule.add_mixture(2, 2, 50 * KiB);
        schedule.run();
    };
    on_model(mode, options, run,
             [&](verbs_test::Setup& setup) { plug_in(setup, mode, cabling, seed); });
    return lines;
}

void expect_connection(const std::string& lines, PeerId from, PeerId to, std::string_view over) {
    for (const char* role : {"sync", "regular"})
        expect_text(lines, cat("rank ", from, " reaches rank ", to, " for ", role, " over ", over));
}

TEST_CASE(each_pair_finds_ports_that_reach_each_other) {
    for_seeds(1, [](std::uint64_t seed) {
        for (const Mode& mode : verbs_test::all_modes()) {
            const std::string lines =
                connections_with(mode, {{0, 1}, {1, 0}, {2, 3, 1}, {0}}, ++seed);
            // One end keeps its first port; given the choice, the lower rank does.
            expect_connection(lines, 0, 1, "nic0");
            expect_connection(lines, 1, 0, "nic1");
            expect_connection(lines, 1, 2, "nic0");
            expect_connection(lines, 2, 1, "nic2");
            expect_connection(lines, 1, 3, "nic1");
            // Neither can.
            expect_connection(lines, 0, 2, "nic1");
            expect_connection(lines, 2, 0, "nic2");
            expect_connection(lines, 0, 3, "nic0");
            // No network in common.
            expect_connection(lines, 2, 3, "Open MPI");
            expect_connection(lines, 3, 2, "Open MPI");
            expect_text(lines, "(device: nic0:1 does not reach ");
        }
    });
}

TEST_CASE(ports_with_no_path_and_no_next_transport_stop_the_job) {
    const Mode& mode = verbs_test::mode_named("rc-classic");
    const auto run = [](Cluster& cluster) {
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking), calls_of(Collective::barrier, 0, 2));
        schedule.keep_polling();
        schedule.run_until([&] { return schedule.is_finished(); });
        expect_text(cluster[0].stop_cause(), "ib0:1 does not reach LID");
    };
    on_model(mode, {.media = {}}, run, [&](verbs_test::Setup& setup) {
        model::DeviceConfig other = mode.device;
        other.ports[0].network = 1;
        model::add_device(1, other);
        setup.before_open = model::select_node;
    });
}

TEST_CASE(a_damaged_path_report_is_refused) {
    constexpr std::size_t body = OobQueue::prefix_bytes + sizeof(HandshakeHeader);
    // With no entry, with half an entry's header, and with a header but no address.
    for (const std::size_t kept : {0U, 2U, 4U}) {
        on_model(verbs_test::mode_named("rc-classic"), {.media = {}}, [kept](Cluster& cluster) {
            cluster.oob_network().tamper = [kept](OobMessage& sent) {
                Bytes message = Bytes(sent.bytes).subspan(OobQueue::prefix_bytes);
                if (take<HandshakeHeader>(message)->kind == HandshakeKind::path)
                    sent.bytes.resize(body + kept);
            };
            Schedule schedule(cluster);
            schedule.add(schedule.add_series(Form::blocking), calls_of(Collective::barrier, 0, 2));
            schedule.keep_polling();
            schedule.run_until([&] { return schedule.is_finished(); });
            EXPECT_EQUAL(schedule.count(Outcome::endpoint_failed), 2);
            expect_text(cluster.printed(), "malformed handshake");
        });
    }
}

// The bytes that each of the root's devices wrote for a long bcast, in tenths of the message.
std::string shares_of_bcast(const Mode& mode, const Cabling& cabling,
                            const std::function<void(VerbsOptions&)>& adjust = {}) {
    constexpr std::uint64_t bytes = 1280 * KiB;
    std::vector<std::string> shares;
    const auto run = [&](Cluster& cluster) {
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking), calls_of(Collective::bcast, bytes, 2));
        schedule.run();
        for (std::size_t index = 0; index < cabling[0].size(); ++index) {
            const auto written = model::device_counts(0, cat("nic", index)).written_bytes;
            shares.push_back(cat((written * 10 + bytes / 2) / bytes));
        }
    };
    on_model(mode, {.media = {}}, run, [&](verbs_test::Setup& setup) {
        plug_in(setup, mode, cabling, 1);
        if (adjust) adjust(setup.options);
    });
    return join(shares, " ");
}

TEST_CASE(long_messages_are_striped_over_the_ports_that_reach_the_peer) {
    for (const char* name : {"rc-classic", "srq-extended", "mlx5"}) {
        const Mode& mode = verbs_test::mode_named(name);
        EXPECT_EQUAL(shares_of_bcast(mode, {{0, 0}, {0, 0}}), "5 5");
        EXPECT_EQUAL(shares_of_bcast(mode, {{0, 1}, {1, 0}}), "5 5");
        EXPECT_EQUAL(shares_of_bcast(mode, {{0, 5, 1}, {0, 1}}), "5 0 5");
        EXPECT_EQUAL(shares_of_bcast(mode, {{0, 1}, {0, 2}}), "10 0");
        EXPECT_EQUAL(shares_of_bcast(mode, {{0, 0}, {0}}), "10 0");
    }
}

TEST_CASE(parameters_limit_the_rails) {
    const Mode& mode = verbs_test::mode_named("rc-extended");
    const Cabling four{{0, 1, 2, 3}, {0, 1, 2, 3}};
    const auto with_rails = [&](std::uint8_t rails) {
        return shares_of_bcast(mode, four, [=](VerbsOptions& options) { options.rails = rails; });
    };
    EXPECT_EQUAL(shares_of_bcast(mode, four), "5 5 0 0");
    EXPECT_EQUAL(with_rails(1), "10 0 0 0");
    EXPECT_EQUAL(with_rails(3), "3 3 3 0");
    EXPECT_EQUAL(with_rails(4), "3 3 3 3");
    EXPECT_EQUAL(
        shares_of_bcast(mode, four, [](VerbsOptions& options) { options.device = "nic2"; }),
        "0 0 10 0");
    EXPECT_EQUAL(shares_of_bcast(mode, four, [](VerbsOptions& options) { options.local_rank = 3; }),
                 "5 0 0 5");
}

TEST_CASE(a_port_of_a_worse_kind_is_no_rail) {
    const Mode& mode = verbs_test::mode_named("rc-classic");
    const auto add_roce = [](VerbsOptions&) {
        for (const unsigned node : {0, 1}) model::add_device(node, model::roce_device());
    };
    EXPECT_EQUAL(shares_of_bcast(mode, {{0, 1}, {0, 2}}, add_roce), "10 0");
}

TEST_CASE(a_path_too_slow_for_haste_is_still_found) {
    const Mode& mode = verbs_test::mode_named("rc-classic");
    const auto run = [](Cluster& cluster) {
        Schedule schedule(cluster);
        schedule.add(schedule.add_series(Form::blocking), calls_of(Collective::barrier, 0, 2));
        schedule.keep_polling();
        // Each probe is one request at each end: four pairs in haste, and then the first again.
        model::hold(true);
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        while (model::counts().work_requests < 10) {
            EXPECT(std::chrono::steady_clock::now() < deadline);
            schedule.turns(100);
            usleep(1000);
        }
        model::hold(false);
        schedule.run();
        EXPECT_EQUAL(cluster[0].transport_to(1, Role::sync), "device");
    };
    on_model(mode, {.media = {Medium::pml}}, run, [&](verbs_test::Setup& setup) {
        plug_in(setup, mode, {{0, 0}, {0, 0}}, 1);
    });
}

// All pairs meet at once, so probes compete with the roles of pairs that are further on.
TEST_CASE(past_the_budget_pairs_take_the_next_transport_with_all_their_roles) {
    constexpr PeerId size = 3 * ranks_per_node;
    constexpr std::uint32_t budget = ranks_per_node * 20;
    const auto run = [](Cluster& cluster) {
        Schedule schedule(cluster);
        Series& series = schedule.add_series(Form::blocking);
        schedule.add(series, calls_of(Collective::alltoall, 40 * KiB, size),
                     &find_algorithm(Collective::alltoall, "pairwise"));
        schedule.add(series, calls_of(Collective::barrier, 0, size));
        schedule.run();
        std::map<std::string_view, unsigned> ends;
        for (PeerId self = 0; self < size; ++self) {
            for (PeerId peer = 0; peer < size; ++peer) {
                const std::string_view first = cluster[self].transport_to(peer, Role::sync);
                ++ends[first];
                for (std::size_t role = 0; role < role_count; ++role) {
                    const auto taken = cluster[self].transport_to(peer, static_cast<Role>(role));
                    EXPECT(taken == first || taken == "none");
                }
            }
        }
        EXPECT(ends["device"] > 0 && ends["pml"] > 0);
        for (unsigned node = 0; node < 3; ++node) {
            EXPECT(model::device_counts(node, "ib0").most_queue_pairs +
                       model::device_counts(node, "ib1").most_queue_pairs <=
                   budget);
        }
    };
    const Mode& mode = verbs_test::mode_named("rc-classic");
    for_seeds(3, [&](std::uint64_t seed) {
        on_model(mode, {.size = size, .seed = seed, .media = {Medium::pml}}, run,
                 [&](verbs_test::Setup& setup) {
                     model::DeviceConfig second = mode.device;
                     second.name = "ib1";
                     for (unsigned node = 0; node < 3; ++node) model::add_device(node, second);
                     setup.options.node_queue_pairs = budget;
                     setup.options.local_ranks = ranks_per_node;
                 });
    });
}

}  // namespace
}  // namespace qpchain::unit

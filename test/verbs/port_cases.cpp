// Parameters, and the choice of device, port and GID.
#include <set>

#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"
#include "transport/verbs/ports.hpp"

namespace qpchain::verbs_test {
namespace {

using unit::expect_text;

using namespace contract;

std::string set_parameter(VerbsOptions& options, std::string_view name, std::string_view value) {
    Parameters parameters;
    declare_parameters(options, parameters);
    for (const Parameter& parameter : parameters) {
        if (parameter.name == name) return parameter.parse(value);
    }
    throw std::logic_error(cat("no parameter ", name));
}

VerbsOptions options_with(std::string_view name, std::string_view value) {
    VerbsOptions options;
    set_parameter(options, name, value);
    return options;
}

std::string described(const VerbsOptions& options = {}) {
    return open_verbs_transport(options, nullptr, {})->describe();
}

TEST_CASE(parameters_are_checked) {
    VerbsOptions options;
    Parameters parameters;
    declare_parameters(options, parameters);
    for (const Parameter& parameter : parameters) {
        EXPECT(parameter.parse(parameter.default_value) == parameter.default_value, parameter.name);
    }
    EXPECT(set_parameter(options, "verbs_device", " mlx5_1 : 2") == "mlx5_1:2" &&
               options.device == "mlx5_1" && options.port == 2,
           "verbs_device");
    EXPECT(set_parameter(options, "verbs_pkey", "0x80FF") == "33023", "verbs_pkey");
    EXPECT(set_parameter(options, "verbs_mtu", "1024") == "1024" && options.mtu == 1024,
           "verbs_mtu");
    using Pair = std::pair<const char*, const char*>;
    for (const Pair& bad : std::initializer_list<Pair>{{"verbs_device", ""},
                                                       {"verbs_device", "a:0"},
                                                       {"verbs_device", "a:256"},
                                                       {"verbs_device", "a:1:2"},
                                                       {"verbs_device", ":1"},
                                                       {"verbs_gid_index", "256"},
                                                       {"verbs_gid_index", "-1"},
                                                       {"verbs_pkey", "0x10000"},
                                                       {"verbs_pkey", "0x"},
                                                       {"verbs_pkey", "12z"},
                                                       {"verbs_mtu", "1500"},
                                                       {"verbs_timeout", "0"},
                                                       {"verbs_rnr_retry", "8"},
                                                       {"verbs_rails", "0"},
                                                       {"verbs_rails", "5"},
                                                       {"verbs_node_queue_pairs", "0"},
                                                       {"verbs_posting", "quick"},
                                                       {"verbs_service_level", "16"}}) {
        expect_text(ordinary_error_of([&] { options_with(bad.first, bad.second); }), "use ");
    }
}

TEST_CASE(no_device_is_an_ordinary_error) {
    EXPECT(ordinary_error_of([] { described(); }) == "no RDMA device", "the wrong message");
    EXPECT(survey_verbs_ports({}).empty(), "a port was found");
    model::add_device(0, model::efa_device());
    expect_text(ordinary_error_of([] { described(); }), "set verbs_protocol to srd");
}

TEST_CASE(wrong_names_are_fatal) {
    model::add_device(0, model::roce_device());
    for (const auto& [name, value] :
         {std::pair{"verbs_device", "roce1"}, std::pair{"verbs_device", "roce0:2"},
          std::pair{"verbs_gid_index", "200"}, std::pair{"verbs_pkey", "5"}}) {
        const VerbsOptions options = options_with(name, value);
        const std::string text = unsupported_request_of([&] { described(options); });
        expect_text(text, cat("coll_qpchain_", name));
        expect_text(text, "roce0:1");
    }
}

TEST_CASE(best_port_is_chosen) {
    model::DeviceConfig two_ports = model::infiniband_device();
    two_ports.ports = {{.active = false}, {}};
    model::add_device(0, model::roce_device());
    model::add_device(0, two_ports);
    model::add_device(0, model::mlx5_device());
    expect_text(described(), "ib0:2, InfiniBand");
    const std::vector<VerbsPort> ports = survey_verbs_ports({});
    EXPECT(ports.size() == 4 && ports[0].usable && !ports[0].chosen && ports[2].chosen, "survey");
    expect_text(ports[0].reason, "better kind");
    expect_text(ports[1].reason, "the port is down");
    expect_text(ports[3].reason, "equal port");
    expect_text(described(options_with("verbs_device", "roce0")), "roce0:1");
    expect_text(described(options_with("verbs_posting", "mlx5")), "mlx5_0:1");
}

TEST_CASE(a_nodes_ranks_spread_over_its_equal_ports) {
    model::add_device(0, model::roce_device());
    for (const char* name : {"a", "b", "c"}) {
        model::DeviceConfig device = model::infiniband_device();
        device.name = name;
        model::add_device(0, device);
    }
    // For each rank, its ports from first to last.
    const auto ports_of_ranks = [](VerbsOptions options) {
        std::vector<std::string> ranks;
        for (; options.local_rank < 4; ++options.local_rank) {
            const auto first = open_verbs_transport(options, nullptr, {});
            std::string& letters = ranks.emplace_back(1, first->describe().front());
            for (const auto& other : first->open_other_ports())
                letters += other->describe().front();
        }
        return join(ranks, " ");
    };
    EXPECT_EQUAL(ports_of_ranks({}), "abcr bcar cabr abcr");
    EXPECT_EQUAL(ports_of_ranks(options_with("verbs_device", "b")), "b b b b");
}

TEST_CASE(ranks_spread_over_their_sockets_ports_however_they_are_mapped) {
    for (std::uint32_t sockets = 1; sockets <= 4; ++sockets) {
        for (std::uint32_t each = 1; each <= 4; ++each) {
            for (const bool round_robin : {false, true}) {
                // With as many ranks as ports, no two may share one.
                std::set<std::pair<std::uint32_t, std::size_t>> taken;
                for (std::uint32_t rank = 0; rank < sockets * each; ++rank) {
                    taken.emplace(
                        round_robin ? rank % sockets : rank / each,
                        verbs::spread_over_ports(rank, each, std::size_t{sockets} * each));
                }
                EXPECT_EQUAL(taken.size(), sockets * each);
            }
        }
    }
}

TEST_CASE(best_gid_is_chosen) {
    using enum model::Gid;
    const auto chosen = [](std::vector<model::Gid> table, const VerbsOptions& options = {}) {
        model::reset();
        model::DeviceConfig device = model::roce_device();
        device.ports[0].gids = std::move(table);
        model::add_device(0, device);
        return described(options);
    };
    expect_text(chosen({link_local_v1, hole, ipv6_v2, ipv4_v1, ipv4_v2, ipv4_v2}), "IPv4, GID 4");
    expect_text(chosen({link_local_v2, ipv4_v1, ipv6_v2}), "IPv6, GID 2");
    expect_text(chosen({hole, link_local_v1, link_local_v2}), "IPv6, GID 2");
    expect_text(chosen({ipv4_v1, ipv4_v2}, options_with("verbs_gid_index", "0")), "v1, GID 0");
    expect_text(ordinary_error_of([&] { chosen({hole, hole}); }), "no GID");
}

// Process 0 has the first device, and process 1 the second.
void talk_between(const model::DeviceConfig& first, const model::DeviceConfig& second) {
    Setup setup = start_model({"mixed", first}, 1, 1);
    model::add_device(1, second);
    Rig rig(setup.subject());
    End& end = rig.connect(0, 1, rig.data_attributes());
    rig.stream({&end, end.other}, 12, varied_size);
}

TEST_CASE(unlike_ports) {
    model::DeviceConfig other = model::infiniband_device();
    other.ports[0].mtu = 1024;
    talk_between(model::infiniband_device(), other);
    expect_clean_model();

    other = model::roce_device();
    other.ports[0].subnet = 3;
    talk_between(model::roce_device(), other);
    expect_clean_model();

    other = model::efa_device();
    other.ports[0].max_message = 2000;
    talk_between(model::efa_device(), other);
    expect_clean_model();

    other.rdma_write = true;
    expect_text(ordinary_error_of([&] { talk_between(model::efa_device(), other); }),
                "another way");
    expect_text(ordinary_error_of([] { talk_between(model::roce_device(), model::mlx5_device()); }),
                "the peer on InfiniBand");
}

TEST_CASE(unlike_queue_pairs_are_refused) {
    in_every_mode([](const Mode&, Setup& setup) {
        Rig rig(setup.subject(), 3);
        End& data = rig.create(0, 1, rig.data_attributes());
        const auto refusal = [&](const End& wrong) {
            return ordinary_error_of([&] { data.pair->connect(wrong.pair->address()); });
        };
        expect_text(refusal(rig.create(1, 0, rig.signal_attributes())), "another buffer size");
        expect_text(refusal(rig.create(2, 0, rig.data_attributes())), "malformed");
    });
}

}  // namespace

}  // namespace qpchain::verbs_test

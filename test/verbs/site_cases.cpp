// Following the site's settings for UCX.
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using unit::expect_text;

using namespace contract;
using Variables = std::vector<std::pair<const char*, std::string>>;

class ScopedEnvironment {
public:
    explicit ScopedEnvironment(Variables variables) : variables_(std::move(variables)) {
        for (const auto& [name, value] : variables_) setenv(name, value.c_str(), 1);
    }
    ScopedEnvironment(const ScopedEnvironment&) = delete;
    ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
    ~ScopedEnvironment() {
        for (const auto& variable : variables_) unsetenv(variable.first);
    }

private:
    Variables variables_;
};

void write_file(const std::filesystem::path& path, std::string_view text) {
    create_directories(path.parent_path());
    std::ofstream(path) << text;
}

model::DeviceConfig with_pkeys(std::vector<std::uint16_t> pkeys) {
    model::DeviceConfig device = model::mlx5_device();
    device.ports[0].pkeys = std::move(pkeys);
    return device;
}

// What a message between two such devices carries.
model::Marking marking_on(const model::DeviceConfig& device, const Variables& variables,
                          const VerbsOptions& options = {}) {
    const ScopedEnvironment environment(variables);
    Setup setup = start_model({"site", device});
    setup.options = options;
    Rig rig(setup.subject());
    rig.stream({&rig.connect(0, 1, rig.data_attributes())}, 1, varied_size);
    return model::latest_marking();
}

// The port that this node would use, and each setting with its reason; or why there is none.
std::string decisions(const Variables& variables, const VerbsOptions& options) {
    const ScopedEnvironment environment(variables);
    try {
        std::string text = open_verbs_transport(options, nullptr, {})->describe();
        for (const VerbsPort& port : survey_verbs_ports(options)) {
            if (!port.chosen) continue;
            for (const auto& [name, value, reason] : port.settings)
                text += cat('\n', name, ' ', value, ": ", reason);
        }
        return text;
    } catch (const UnsupportedRequest&) {
        throw;
    } catch (const Error& error) {
        return error.what();
    }
}

VerbsOptions unrequested() {
    VerbsOptions options;
    options.by_default = true;
    return options;
}

TEST_CASE(the_site_may_turn_relaxed_ordering_off) {
    model::add_device(0, model::mlx5_device());
    const auto ordering = [](const char* site, VerbsOrdering own) {
        const ScopedEnvironment environment(Variables{{"UCX_IB_PCI_RELAXED_ORDERING", site}});
        VerbsOptions options;
        options.ordering = own;
        const std::vector<VerbsPort> ports = survey_verbs_ports(options);
        for (const auto& [name, value, reason] : ports.at(0).settings) {
            if (name == "PCIe ordering") return value;
        }
        return std::string();
    };
    EXPECT_EQUAL(ordering("auto", VerbsOrdering::automatic), "relaxed");
    EXPECT_EQUAL(ordering("off", VerbsOrdering::automatic), "strict");
    EXPECT_EQUAL(ordering("n", VerbsOrdering::relaxed), "relaxed");
}

TEST_CASE(ucx_net_devices_is_followed) {
    for (const char* name : {"mlx5_0", "mlx5_1", "mlx5_10"}) {
        model::DeviceConfig device = model::mlx5_device();
        device.name = name;
        device.ports.resize(2);
        model::add_device(0, device);
    }
    for (const auto& [list, port] : Variables{{"all", "mlx5_0:1,"},
                                              {"", "mlx5_0:1,"},
                                              {"eth0,mlx5_10:2", "mlx5_10:2,"},
                                              {"mlx5_1", "mlx5_1:1,"},
                                              {"mlx5_[2-10]:2", "mlx5_10:2,"},
                                              {"^mlx5_0,mlx5_1:1", "mlx5_1:2,"}}) {
        expect_text(decisions({{"UCX_NET_DEVICES", list}}, unrequested()), port);
        expect_text(decisions({{"UCX_NET_DEVICES", list}}, {}), port);
    }
    expect_text(decisions({{"UCX_NET_DEVICES", "mlx5_1"}, {"MPI_UCX_NET_DEVICES", "mlx5_10"}}, {}),
                "mlx5_10:1,");
    VerbsOptions named = unrequested();
    named.device = "mlx5_10";
    expect_text(decisions({{"UCX_NET_DEVICES", "mlx5_1:1"}}, named), "mlx5_10:1,");
}

TEST_CASE(unusable_ucx_settings_stop_nothing) {
    model::add_device(0, model::mlx5_device());
    VerbsOptions direct = unrequested();
    direct.posting = VerbsPosting::mlx5;
    for (const auto& variable : Variables{{"UCX_NET_DEVICES", "eth0"},
                                          {"UCX_NET_DEVICES", "mlx5_[0-"},
                                          {"UCX_IB_GID_INDEX", "9"},
                                          {"UCX_IB_PKEY", "0x33"}}) {
        const std::string origin = cat(variable.first, '=', variable.second);
        // The next transport takes over, unless the user asked for this one.
        const std::string refusal = decisions({variable}, unrequested());
        expect_text(refusal, "no usable RDMA port");
        expect_text(refusal, origin);
        expect_text(decisions({variable}, {}), origin + " is ignored");
        expect_text(decisions({variable}, direct), origin + " is ignored");
    }
    for (const auto& variable : Variables{{"UCX_IB_SL", "16"},
                                          {"UCX_IB_TRAFFIC_CLASS", "high"},
                                          {"UCX_IB_GID_INDEX", "-1"},
                                          {"UCX_IB_PKEY", "0x"}}) {
        expect_text(decisions({variable}, unrequested()), "is ignored: it is not valid");
    }
}

TEST_CASE(ucx_gid_index_is_followed) {
    model::add_device(0, model::roce_device());
    expect_text(decisions({{"UCX_IB_GID_INDEX", "7"}}, {}), "GID index 7: UCX_IB_GID_INDEX=7");
    expect_text(decisions({{"UCX_IB_GID_INDEX", "auto"}}, {}), "IPv4, GID 5");
    expect_text(decisions({{"UCX_IB_GID_INDEX", "7"}, {"UCX_NET_DEVICES", "lo"}}, {}), "GID 7");
    VerbsOptions own;
    own.gid_index = 0;
    expect_text(decisions({{"UCX_IB_GID_INDEX", "7"}}, own), "v1, GID 0");
}

TEST_CASE(pkey_has_full_membership) {
    const model::DeviceConfig device = with_pkeys({0x7fff, 0, 0x8000, 0x0012, 0x8011, 0x8012});
    EXPECT(marking_on(device, {}).pkey == 0x8011, "not the first full member");
    EXPECT(marking_on(device, {{"UCX_IB_PKEY", "0x12"}}).pkey == 0x8012, "not UCX's partition");
    VerbsOptions own;
    own.pkey = 0x11;
    EXPECT(marking_on(device, {{"UCX_IB_PKEY", "0x12"}}, own).pkey == 0x8011, "not our partition");
    own.pkey = 0;
    EXPECT(marking_on(with_pkeys({0x8011, 0x8012}), {{"UCX_IB_PKEY", "0x12"}}, own).pkey == 0x8011,
           "0 is not the port's first");
    expect_text(ordinary_error_of([&] { marking_on(device, {}, own); }),
                "P_Key 0x7fff, the peer 0x7fff");
    EXPECT(
        marking_on(model::roce_device(), {{"UCX_IB_PKEY", "0x12"}}, unrequested()).pkey == 0xffff,
        "RoCE has no partitions");
}

TEST_CASE(service_level_has_every_spelling) {
    Variables variables;
    for (const char* name : {"UCX_IB_SL", "UCX_RC_SL", "UCX_RC_VERBS_SL", "UCX_RC_MLX5_SL"}) {
        EXPECT(marking_on(model::mlx5_device(), variables).service_level == variables.size(), name);
        variables.emplace_back(name, cat(variables.size() + 1));
    }
    EXPECT(marking_on(model::mlx5_device(), variables).service_level == 4, "not mlx5's level");
    EXPECT(marking_on(model::broadcom_device(), variables).service_level == 3, "mlx5's level");
    VerbsOptions own;
    own.service_level = 0;
    EXPECT(marking_on(model::mlx5_device(), variables, own).service_level == 0, "0 was overruled");
}

TEST_CASE(traffic_class_is_ucxs) {
    const auto class_on_roce = [](const Variables& variables, const VerbsOptions& options = {}) {
        return marking_on(model::roce_device(), variables, options).traffic_class;
    };
    EXPECT(class_on_roce({}) == 106, "not UCX's default");
    EXPECT(class_on_roce({{"UCX_IB_GID_INDEX", "4"}}) == 0, "RoCE v1 has no DSCP");
    EXPECT(class_on_roce({{"UCX_IB_TRAFFIC_CLASS", "0"}}) == 0, "not UCX's setting");
    VerbsOptions own;
    own.traffic_class = 0;
    EXPECT(class_on_roce({{"UCX_RC_TRAFFIC_CLASS", "96"}}, own) == 0, "0 was overruled");
    const std::string& sysfs = scratch_folder();
    write_file(sysfs + "/class/infiniband/roce0/tc/1/traffic_class", "Global tclass=160\n");
    EXPECT(class_on_roce({{"SYSFS_PATH", sysfs}}) == 160, "not the port's global class");
}

TEST_CASE(ucx_conf_is_read) {
    model::add_device(0, model::mlx5_device());
    const std::string& folder = scratch_folder();
    write_file(folder + "/ucx.conf",
               "# UCX_RC_SL=1\n[Grace]\nCPU model=Grace\nUCX_RC_SL=2\n"
               "[All]\n UCX_IB_SL = 3 ; lossless\r\n");
    expect_text(decisions({{"UCX_CONFIG_DIR", folder}}, {}),
                cat("service level 3: UCX_IB_SL=3 in ", folder, "/ucx.conf"));
    expect_text(decisions({{"UCX_CONFIG_DIR", folder}, {"UCX_IB_SL", "4"}}, {}), "level 4");
}

}  // namespace

}  // namespace qpchain::verbs_test

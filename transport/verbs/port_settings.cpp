#include "transport/verbs/port_settings.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "transport/verbs/names.hpp"
#include "transport/verbs/sysfs.hpp"
#include "transport/verbs/vendors.hpp"

namespace qpchain::verbs {
namespace {

// DSCP 26 with ECN, which sites make lossless because it is UCX's default.
constexpr std::uint8_t roce_v2_traffic_class = 106;

struct GidKind {
    Fabric fabric;
    bool link_local;

    // Any routable RoCE v2 address beats a link-local one, and that beats RoCE v1.
    auto merit() const { return std::tuple(fabric > Fabric::roce_v1, !link_local, fabric); }
};

GidKind kind_of(const ibv_gid_entry& entry) {
    constexpr std::array<std::uint8_t, 12> ipv4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    const std::uint8_t* raw = entry.gid.raw;
    if (entry.gid_type == IBV_GID_TYPE_IB) return {Fabric::infiniband, false};
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V1) return {Fabric::roce_v1, true};
    if (std::equal(ipv4_prefix.begin(), ipv4_prefix.end(), raw)) {
        return {Fabric::roce_v2_ipv4, raw[12] == 169 && raw[13] == 254};
    }
    return {Fabric::roce_v2_ipv6, raw[0] == 0xfe && (raw[1] & 0xc0) == 0x80};
}

// Takes the best GID among entries `first` to `last`. False if there is none.
bool take_gid(Port& port, int first, int last) {
    std::optional<GidKind> best;
    for (int index = first; index <= last && index < port.attributes.gid_tbl_len; ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(port.context.get(), port.summary.number, index, &entry, 0) != 0) {
            continue;  // tables have holes
        }
        const GidKind kind = kind_of(entry);
        if (best && kind.merit() <= best->merit()) continue;
        best = kind;
        port.gid = entry.gid;
        port.fabric = kind.fabric;
        port.link_local = kind.link_local;
        port.summary.gid_index = static_cast<std::uint8_t>(index);
    }
    return best.has_value();
}

std::uint16_t pkey_at(const Port& port, std::uint16_t index) {
    __be16 key = 0;
    const int code = ibv_query_pkey(port.context.get(), port.summary.number, index, &key);
    return code == 0 ? be16toh(key) : 0;
}

// Takes the first key with full membership, else the first with limited membership, in the
// partition if one is given. False if there is none.
bool take_pkey(Port& port, std::optional<std::uint16_t> partition) {
    bool found = false;
    for (std::uint16_t index = 0; index < port.attributes.pkey_tbl_len; ++index) {
        const std::uint16_t key = pkey_at(port, index);
        if (partition_of(key) == 0) continue;  // an unused entry
        if (partition && partition_of(key) != partition_of(*partition)) continue;
        if (found && !is_full_member(key)) continue;
        found = true;
        port.pkey = key;
        port.pkey_index = index;
        if (is_full_member(key)) break;
    }
    return found;
}

std::string parameter_named(std::string_view name) {
    return cat(parameter_prefix, name);
}

class SettingsChooser {
public:
    SettingsChooser(Port& port, const VerbsOptions& options, const UcxConfig& ucx)
        : port_(port), options_(options), ucx_(ucx) {}

    void check_device_list() {
        // Open MPI gives UCX the prefix MPI, which applies to this variable but not to the rest.
        const auto list = ucx_.find({"MPI_UCX_NET_DEVICES", "UCX_NET_DEVICES"});
        if (!list || !options_.device.empty()) return;
        port_.unlisted = !allows_port(list->value, port_.summary.device, port_.summary.number);
        if (port_.unlisted) port_.conflicts.push_back(list->origin + " leaves it out");
        record(
            "port", cat(port_.summary.device, ':', port_.summary.number),
            port_.unlisted ? list->origin + " is ignored: it allows no usable port" : list->origin);
    }

    void choose_gid() {
        const std::string reason = gid_reason();
        if (options_.protocol == VerbsProtocol::srd) port_.fabric = Fabric::efa;
        port_.summary.link = name_of(port_.fabric);
        port_.summary.gid = format_gid(port_.gid.raw);
        record("GID index", cat(port_.summary.gid_index), reason);
    }

    void choose_pkey() {
        const std::string reason = pkey_reason();
        record("P_Key", format_pkey(port_.pkey), reason);
    }

    void choose_service_level() {
        const Number level = first_given(options_.service_level, "verbs_service_level", "SL", 15,
                                         {0, "the default"});
        port_.service_level = static_cast<std::uint8_t>(level.value);
        record("service level", cat(level.value), level.reason);
    }

    void choose_traffic_class() {
        Number standard{0, "the default"};
        if (port_.fabric == Fabric::roce_v2_ipv4 || port_.fabric == Fabric::roce_v2_ipv6) {
            const auto global = global_traffic_class(port_.summary.device, port_.summary.number);
            standard = global ? Number{*global, "the port's global traffic class"}
                              : Number{roce_v2_traffic_class, "UCX's default on RoCE v2"};
        }
        const Number chosen = first_given(options_.traffic_class, "verbs_traffic_class",
                                          "TRAFFIC_CLASS", 255, standard);
        port_.traffic_class = static_cast<std::uint8_t>(chosen.value);
        record("traffic class", cat(chosen.value), chosen.reason);
    }

    void choose_ordering() {
        const auto [relaxed, reason] = ordering();
        port_.relaxed_ordering = relaxed;
        record("PCIe ordering", relaxed ? "relaxed" : "strict", reason);
    }

    void explain_posting() {
        if (options_.posting != VerbsPosting::automatic) {
            record("posting",
                   std::string(posting_names[static_cast<std::size_t>(options_.posting)]),
                   parameter_named("verbs_posting"));
        } else if (options_.protocol == VerbsProtocol::srd) {
            record("posting", "extended", "SRD needs it");
        } else if (trusts_extended_posting(port_.limits)) {
            record("posting", "extended", "it is known to work here, where the driver offers it");
        } else {
            record("posting", "classic", "extended posting is not known to work on this device");
        }
    }

private:
    struct Number {
        std::uint16_t value;
        std::string reason;
    };

    std::string gid_reason() {
        if (const auto index = options_.gid_index) {
            if (take_gid(port_, *index, *index)) return parameter_named("verbs_gid_index");
            throw Error(cat("it has no GID at index ", *index));
        }
        // A queue pair names its GID in 8 bits.
        if (const auto index = site_number({"UCX_IB_GID_INDEX"}, 255)) {
            if (take_gid(port_, index->value, index->value)) return index->reason;
            note_conflict(*index, "it has no GID for ");
        }
        const bool ethernet = port_.attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
        if (!take_gid(port_, 0, ethernet ? 255 : 0)) throw Error("it has no GID");
        return ethernet ? "the most widely routable" : "the default";
    }

    std::string pkey_reason() {
        if (options_.pkey.value_or(0) != 0) {
            if (take_pkey(port_, options_.pkey)) return parameter_named("verbs_pkey");
            throw Error(cat("it is not in the partition of verbs_pkey ", *options_.pkey));
        }
        if (options_.pkey || port_.fabric != Fabric::infiniband) {
            port_.pkey = pkey_at(port_, 0);
            return options_.pkey ? parameter_named("verbs_pkey") : "the port's first";
        }
        if (const auto key = site_number(spellings_of("PKEY"), 0xffff)) {
            if (take_pkey(port_, key->value)) return key->reason;
            note_conflict(*key, "it is not in the partition of ");
        }
        if (!take_pkey(port_, std::nullopt)) throw Error("it is in no partition");
        return is_full_member(port_.pkey) ? "the first with full membership"
                                          : "the first; none has full membership";
    }

    // Whether it is relaxed, and why.
    std::pair<bool, std::string> ordering() const {
        if (options_.protocol == VerbsProtocol::srd)
            return {false, "SRD has no connection on which a notice follows its data"};
        if (options_.ordering != VerbsOrdering::automatic)
            return {options_.ordering == VerbsOrdering::relaxed, parameter_named("verbs_ordering")};
        if (const auto site = ucx_.value_of("UCX_IB_PCI_RELAXED_ORDERING")) {
            const std::string value = lower_case(site->value);
            if (value == "off" || value == "no" || value == "n" || value == "0")
                return {false, site->origin};
        }
        return {true, "the default for large buffers, if the device has it"};
    }

    Number first_given(std::optional<std::uint8_t> own, std::string_view parameter,
                       std::string_view field, std::uint16_t most, const Number& standard) {
        if (own) return {*own, parameter_named(parameter)};
        return site_number(spellings_of(field), most).value_or(standard);
    }

    // The names under which UCX's RC transport for this device reads a field, strongest first.
    std::vector<std::string> spellings_of(std::string_view field) const {
        std::vector<std::string> names;
        if (options_.protocol == VerbsProtocol::rc) {
            if (is_mellanox(port_.limits)) names.push_back(cat("UCX_RC_MLX5_", field));
            names.push_back(cat("UCX_RC_VERBS_", field));
            names.push_back(cat("UCX_RC_", field));
        }
        names.push_back(cat("UCX_IB_", field));
        return names;
    }

    // Nothing if the setting is absent, auto or invalid.
    std::optional<Number> site_number(const std::vector<std::string>& names, std::uint16_t most) {
        const auto variable = ucx_.find(names);
        if (!variable || lower_case(variable->value) == "auto") return std::nullopt;
        const auto number = parse_decimal_or_hex(variable->value);
        if (number && *number <= most) return Number{*number, variable->origin};
        ignored_ = variable->origin + " is ignored: it is not valid";
        return std::nullopt;
    }

    void note_conflict(const Number& setting, std::string_view complaint) {
        port_.conflicts.push_back(cat(complaint, setting.reason));
        ignored_ = setting.reason + " is ignored: no usable port has it";
    }

    void record(std::string name, std::string value, std::string reason) {
        if (!ignored_.empty()) reason += "; " + std::exchange(ignored_, {});
        port_.summary.settings.push_back({std::move(name), std::move(value), std::move(reason)});
    }

    Port& port_;
    const VerbsOptions& options_;
    const UcxConfig& ucx_;
    std::string ignored_;  // for the reason of the setting being chosen
};

}  // namespace

void choose_settings(Port& port, const VerbsOptions& options, const UcxConfig& ucx) {
    SettingsChooser chooser(port, options, ucx);
    chooser.check_device_list();
    chooser.choose_gid();
    chooser.choose_pkey();
    chooser.choose_service_level();
    chooser.choose_traffic_class();
    chooser.choose_ordering();
    chooser.explain_posting();
}

}  // namespace qpchain::verbs

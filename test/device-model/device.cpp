// Devices, their ports and addresses, and the queries on them.
#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

constexpr std::uint64_t link_local_prefix = 0xfe80ULL << 48;
constexpr std::uint64_t ipv4_marker = 0xffffULL << 32;

ibv_gid_entry make_gid(Gid kind, const Port& port) {
    std::uint64_t prefix = link_local_prefix;
    std::uint64_t host = 0x0200'00ff'fe00'0000ULL | port.lid;
    if (kind == Gid::ipv4_v1 || kind == Gid::ipv4_v2) {
        prefix = 0;
        host = ipv4_marker | 10U << 24 | std::uint32_t{port.subnet} << 16 | port.lid;
    } else if (kind == Gid::ipv6_v2) {
        prefix = 0x2001'0db8ULL << 32 | port.subnet;
    } else if (port.link == LinkLayer::infiniband) {
        prefix |= port.subnet;
    }
    const bool first_version = kind == Gid::link_local_v1 || kind == Gid::ipv4_v1;
    ibv_gid_entry entry{};
    entry.gid.global.subnet_prefix = htobe64(prefix);
    entry.gid.global.interface_id = htobe64(host);
    if (port.link == LinkLayer::ethernet) {
        entry.gid_type = first_version ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
        entry.ndev_ifindex = 2;
    }
    return entry;
}

void add_port(Device& device, const PortConfig& config, std::uint16_t lid) {
    Port& port = device.ports.emplace_back(Port{config, &device, lid, {}});
    if (port.link == LinkLayer::infiniband) port.gids = {Gid::link_local_v1};
    for (const Gid kind : port.gids) {
        ibv_gid_entry entry{};
        if (kind != Gid::hole) {
            entry = make_gid(kind, port);
            entry.gid_index = static_cast<std::uint32_t>(port.table.size());
            entry.port_num = static_cast<std::uint32_t>(device.ports.size());
        }
        port.table.push_back(entry);
    }
}

bool is_ipv4(const ibv_gid& gid) {
    return gid.global.subnet_prefix == 0 && be64toh(gid.global.interface_id) >> 32 == 0xffff;
}

bool answers_to(const Port& port, const ibv_gid& gid, std::uint32_t type) {
    return std::any_of(port.table.begin(), port.table.end(), [&](const ibv_gid_entry& entry) {
        return entry.port_num != 0 && entry.gid_type == type &&
               std::memcmp(&entry.gid, &gid, sizeof gid) == 0;
    });
}

bool leads_to(const Port& from, const ibv_ah_attr& address, const Port& to) {
    const bool efa = from.device->is(Family::efa);
    if (from.link != to.link || efa != to.device->is(Family::efa)) return false;
    const bool near = from.subnet == to.subnet;
    if (from.link == LinkLayer::infiniband && !efa) {
        return near && address.dlid == to.lid &&
               (!address.is_global || answers_to(to, address.grh.dgid, IBV_GID_TYPE_IB));
    }
    const Gid source = from.gids[address.grh.sgid_index];
    return (near || source == Gid::ipv4_v2 || source == Gid::ipv6_v2) &&
           answers_to(to, address.grh.dgid, from.table[address.grh.sgid_index].gid_type);
}

std::uint32_t vendor_of(Family family) {
    switch (family) {
        case Family::mlx5: return 0x02c9;
        case Family::efa: return 0x1d0f;
        case Family::broadcom: return 0x14e4;
        case Family::generic: break;
    }
    return 0xffffff;  // as Soft-RoCE
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* out, std::size_t) {
    const auto lock = lock_fabric();
    const Port* port = device_of(context).port(number);
    if (!port) return EINVAL;
    *out = {};
    out->state = port->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    out->phys_state = port->active ? 5 : 3;
    out->max_mtu = IBV_MTU_4096;
    out->active_mtu = static_cast<ibv_mtu>(std::countr_zero(port->mtu) - 7);
    out->gid_tbl_len = static_cast<int>(port->table.size());
    out->max_msg_sz = port->max_message;
    out->pkey_tbl_len = static_cast<std::uint16_t>(port->pkeys.size());
    out->active_width = 2;   // 4x
    out->active_speed = 32;  // EDR
    if (port->link == LinkLayer::ethernet) {
        out->link_layer = IBV_LINK_LAYER_ETHERNET;
        out->flags = IBV_QPF_GRH_REQUIRED;
    } else if (!port->device->is(Family::efa)) {
        out->link_layer = IBV_LINK_LAYER_INFINIBAND;
        out->lid = port->lid;
        out->sm_lid = 1;
    }
    return 0;
}

}  // namespace

void add_device(unsigned node, const DeviceConfig& config) {
    const auto lock = lock_fabric();
    std::size_t ports = 0;
    for (const auto& other : fabric().devices) ports += other->ports.size();
    Device& device = *fabric().devices.emplace_back(std::make_unique<Device>());
    device.config = config;
    device.node = node;
    device.index = static_cast<std::uint32_t>(fabric().devices.size() - 1);
    device.node_type = device.is(Family::efa) ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
    device.transport_type = device.is(Family::efa) ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
    config.name.copy(device.name, sizeof device.name - 1);
    for (const PortConfig& port : config.ports) {
        add_port(device, port, static_cast<std::uint16_t>(++ports));
    }
}

int resolve(Device& device, const ibv_ah_attr& address, Port*& destination) {
    const Port* from = device.port(address.port_num);
    if (!from) return violation(cat("an address names port ", address.port_num));
    const bool by_gid = from->link == LinkLayer::ethernet || device.is(Family::efa);
    if (by_gid && !address.is_global) return violation("an address on this link needs is_global");
    if (address.is_global) {
        const std::size_t index = address.grh.sgid_index;
        if (index >= from->table.size() || from->table[index].port_num == 0) {
            return violation(cat("sgid_index ", index, " names no GID"), ENODATA);
        }
        if (is_ipv4(from->table[index].gid) != is_ipv4(address.grh.dgid)) return EINVAL;
    }
    destination = nullptr;
    for (const auto& other : fabric().devices) {
        for (Port& port : other->ports) {
            if (leads_to(*from, address, port)) destination = &port;
        }
    }
    // Ethernet resolves the neighbour now. InfiniBand finds out by timing out.
    return by_gid && !destination ? ENETUNREACH : 0;
}

bool packets_cross(const Port& from, const Port& to, std::uint64_t packet_bytes) {
    return from.active && to.active && from.network == to.network &&
           packet_bytes <= std::min(from.switch_mtu, to.switch_mtu);
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
    const auto lock = lock_fabric();
    auto list = std::make_shared<std::vector<ibv_device*>>();
    for (const auto& device : fabric().devices) {
        if (device->node == selected_node()) list->push_back(device.get());
    }
    if (num_devices) *num_devices = static_cast<int>(list->size());
    list->push_back(nullptr);
    fabric().objects.emplace(list->data(), list);
    return list->data();
}

void ibv_free_device_list(ibv_device** list) {
    const auto lock = lock_fabric();
    if (fabric().objects.erase(list) == 0) violation("ibv_free_device_list: no such list");
}

const char* ibv_get_device_name(ibv_device* device) {
    return device->name;
}

int ibv_get_device_index(ibv_device* device) {
    return static_cast<int>(static_cast<Device*>(device)->index);
}

__be64 ibv_get_device_guid(ibv_device* device) {
    return htobe64(0x0200'0000'0000'0001ULL + static_cast<Device*>(device)->index);
}

ibv_context* ibv_open_device(ibv_device* device) {
    const auto lock = lock_fabric();
    EventQueue events;
    if (injected_failure(Call::open_device) || !events.open()) return nullptr;
    auto& context = create_object<Context>();
    context.device = static_cast<Device*>(device);
    context.events = std::move(events);
    context.sz = sizeof(verbs_context);
    context.query_port = query_port;
    context.context.device = device;
    context.context.cmd_fd = -1;
    context.context.async_fd = context.events.descriptor.get();
    context.context.num_comp_vectors = 1;
    context.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    install_completion_calls(context);
    install_domain_calls(context);
    install_receive_calls(context);
    install_queue_pair_calls(context);
    install_posting_calls(context);
    context.device->contexts.push_back(&context);
    ++fabric().contexts;
    return &context.context;
}

int ibv_close_device(ibv_context* context) {
    const auto lock = lock_fabric();
    Context& closing = context_of(context);
    if (check_destroyable("ibv_close_device", &closing, closing)) return -1;
    std::erase(closing.device->contexts, &closing);
    --fabric().contexts;
    fabric().objects.erase(&closing);
    return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
    const Device& device = device_of(context);
    const DeviceConfig& config = device.config;
    const bool efa = device.is(Family::efa);
    *device_attr = {};
    std::strcpy(device_attr->fw_ver, "model");
    device_attr->node_guid = device_attr->sys_image_guid = ibv_get_device_guid(context->device);
    device_attr->max_mr_size = ~std::uint64_t{0};
    device_attr->page_size_cap = ~std::uint64_t{0xfff};
    device_attr->vendor_id = vendor_of(config.family);
    device_attr->max_qp = static_cast<int>(config.max_queue_pairs);
    device_attr->max_cq = device_attr->max_mr = device_attr->max_pd = device_attr->max_ah = 1 << 18;
    device_attr->max_qp_wr = static_cast<int>(config.max_work_requests);
    device_attr->max_cqe = static_cast<int>(config.max_completions);
    device_attr->max_sge = efa ? efa_max_segments : max_segments;
    device_attr->max_sge_rd = efa ? 1 : max_segments;
    device_attr->max_pkeys = 1;
    device_attr->phys_port_cnt = static_cast<std::uint8_t>(device.ports.size());
    if (!efa) {
        device_attr->device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT;
        device_attr->max_qp_rd_atom = device_attr->max_qp_init_rd_atom = max_outstanding_reads;
        device_attr->atomic_cap = IBV_ATOMIC_HCA;
    }
    if (config.xrc) device_attr->device_cap_flags |= IBV_DEVICE_XRC;
    if (config.shared_queues) {
        device_attr->max_srq = 1 << 18;
        device_attr->max_srq_wr = device_attr->max_qp_wr;
        device_attr->max_srq_sge = max_segments;
    }
    return 0;
}

// The header's macro of this name reaches query_port above, but also refers to this symbol.
int(ibv_query_port)(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* port_attr) {
    return query_port(context, port, reinterpret_cast<ibv_port_attr*>(port_attr), 0);
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t index,
                      ibv_gid_entry* entry, std::uint32_t flags, std::size_t) {
    const Port* port = device_of(context).port(port_num);
    if (flags != 0 || !port || index >= port->table.size()) return EINVAL;
    if (port->table[index].port_num == 0) return ENODATA;
    *entry = port->table[index];
    return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries,
                             std::uint32_t flags, std::size_t) {
    if (flags != 0) return -EINVAL;
    std::size_t count = 0;
    for (const Port& port : device_of(context).ports) {
        for (const ibv_gid_entry& entry : port.table) {
            if (entry.port_num == 0) continue;
            if (count == max_entries) return -EINVAL;
            entries[count++] = entry;
        }
    }
    return static_cast<ssize_t>(count);
}

int ibv_query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
    ibv_gid_entry entry{};
    const int error = ibv_query_gid_ex(context, port, static_cast<std::uint32_t>(index), &entry, 0);
    if (error != 0 && error != ENODATA) return -1;
    *gid = entry.gid;
    return 0;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port, int index, __be16* pkey) {
    const Port* found = device_of(context).port(port);
    if (!found || static_cast<std::size_t>(index) >= found->pkeys.size()) return -1;
    *pkey = htobe16(found->pkeys[static_cast<std::size_t>(index)]);
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model

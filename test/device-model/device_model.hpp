// A strict model of RDMA devices, linked into a test in place of libibverbs, libefa and libmlx5.
//
// The program under test calls the real headers' functions. The model accepts what rdma-core
// documents and its providers allow, answers the rest as a device would, and records every misuse
// as a violation. All "processes" share one address space: each is one opened device context.
//
// Work is done late. A post only queues; the devices move a little, in an order drawn from the
// seed, whenever anyone polls a completion queue through the library or calls step(). Sources that
// are not inline are read only then. Once a completion queue has been armed, a thread also moves
// them while nobody polls, so that sleepers wake.
//
// A write to a region with relaxed ordering lands as late as ibv_reg_mr(3) allows: at the next
// receive completion, read or atomic on its own connection, however long ago the sender saw it
// complete.
//
// Not modelled: timing, packet loss, memory barriers, UC and UD, memory windows, mlx5 receive
// rings, and BlueFlame registers that several queue pairs share. Every function is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace qpchain::device_model {

enum class Family : std::uint8_t { generic, mlx5, efa, broadcom };
enum class LinkLayer : std::uint8_t { infiniband, ethernet };

// An entry of a RoCE GID table. Only `ipv4_v2` and `ipv6_v2` reach another subnet.
enum class Gid : std::uint8_t { hole, link_local_v1, link_local_v2, ipv4_v1, ipv4_v2, ipv6_v2 };

struct PortConfig {
    LinkLayer link = LinkLayer::infiniband;
    bool active = true;
    std::uint8_t subnet = 0;
    std::uint32_t mtu = 4096;
    std::uint32_t max_message = 1U << 30;  // max_msg_sz; on EFA, the longest send
    std::vector<Gid> gids{};               // Ethernet only
    std::vector<std::uint16_t> pkeys{0xffff};
    // Ports on different networks resolve each other's addresses, as through a gateway or on two
    // InfiniBand planes with one prefix, but no packet gets across.
    std::uint8_t network = 0;
    std::uint32_t switch_mtu = 4096;  // longer packets to or from this port are dropped
};

struct DeviceConfig {
    std::string name;
    Family family = Family::generic;
    std::vector<PortConfig> ports{PortConfig{}};
    std::uint32_t max_inline = 220;
    std::uint32_t max_work_requests = 16384;  // in any one queue
    std::uint32_t max_completions = 1U << 22;
    std::uint32_t max_queue_pairs = 1U << 18;
    bool refuses_relaxed_ordering = false;  // a driver that does not ignore the optional flag
    bool shared_queues = true;
    bool xrc = true;
    bool extended_posting = true;  // ibv_wr_*
    bool completion_events = true;

    std::uint32_t blue_flame_bytes = 256;  // mlx5: 0 for a plain doorbell register
    // mlx5: a BlueFlame copy that differs from the ring is a violation. Stores to a register
    // overwrite each other, so this is only for a program that calls settle() after each.
    bool checks_blue_flame = false;
    std::uint32_t cqe_bytes = 64;  // mlx5: 128 is what MLX5_CQE_SIZE can ask for
    // mlx5: the entry of a ConnectX-7, which reads memory as big-endian. A later adapter may not.
    enum class WaitOnData : std::uint8_t { none, big_endian, host_order };
    WaitOnData wait_on_data = WaitOnData::none;
    std::uint32_t max_rdma_bytes = 1U << 30;  // EFA: 0 for a device without RDMA read
    bool rdma_write = false;                  // EFA: as rdma-core 46 reports it, without immediates
    bool rnr_retry = true;                    // EFA
};

DeviceConfig infiniband_device();  // "ib0"
DeviceConfig roce_device();       // "roce0": like Soft-RoCE; holes, and the routable GID at index 5
DeviceConfig mlx5_device();       // "mlx5_0", on InfiniBand
DeviceConfig connectx7_device();  // the same, with wait-on-data
DeviceConfig efa_device();        // "efa_0"
DeviceConfig broadcom_device();   // "bnxt_re0", on RoCE, with the faults of rdma-core 56's provider

// Forgets all devices, objects, counts, violations and faults.
void reset(std::uint64_t seed = 1);
void add_device(unsigned node, const DeviceConfig& config);
// The node whose devices ibv_get_device_list shows to this thread; at first 0.
void select_node(unsigned node);

// Moves the devices as one poll does. A program that polls only mlx5 rings has to call it.
void step();
// Does all work that is not waiting for a receive or for a word.
void settle();
// The same in an order drawn from the seed, a few requests at a time.
void settle_at_random();
// While held, the devices do nothing.
void hold(bool held);

// True while this thread runs the model's code, for a test that watches its own allocations.
bool inside_call();

// What was misused since the last call, a sentence each.
std::vector<std::string> take_violations();

struct Counts {
    std::uint64_t work_requests = 0;  // on send queues
    std::uint64_t inline_requests = 0;
    std::uint64_t extended_requests = 0;  // through ibv_wr_*
    std::uint64_t direct_requests = 0;    // decoded from an mlx5 ring
    // Stores to an mlx5 register overwrite each other, so those count exactly only with a step()
    // after each.
    std::uint64_t doorbells = 0;
    std::uint64_t blue_flame_requests = 0;  // written whole to the register; counted likewise
    std::uint64_t rdma_writes = 0;
    std::uint64_t plain_write_bytes = 0;    // with no immediate, so that adaptive routing applies
    std::uint64_t relaxed_write_bytes = 0;  // into regions with relaxed ordering
    std::uint64_t rdma_reads = 0;
    std::uint64_t atomics = 0;
    std::uint64_t waits = 0;
    std::uint64_t registrations = 0;
    std::uint64_t receiver_not_ready = 0;  // requests that found no receive at first
    std::uint64_t reordered = 0;           // SRD requests that overtook an earlier one
    std::uint64_t limit_events = 0;

    // Alive now.
    std::uint64_t objects = 0;  // of every kind, contexts and device lists included
    std::uint64_t queue_pairs = 0;
    std::uint64_t regions = 0;
    std::uint64_t locked_bytes = 0;
};

Counts counts();

struct DeviceCounts {
    std::uint64_t most_queue_pairs = 0;  // alive at once
    std::uint64_t written_bytes = 0;     // by RDMA writes that it sent on RC and XRC
};

DeviceCounts device_counts(unsigned node, const std::string& device);

// From the headers of the latest request that crossed a reliable connection.
struct Marking {
    std::uint16_t pkey = 0;
    std::uint8_t service_level = 0;
    std::uint8_t traffic_class = 0;
};

Marking latest_marking();

enum class Call : std::uint8_t {
    any_setup,  // each of those up to modify_qp
    open_device,
    alloc_pd,
    reg_mr,
    create_channel,
    create_cq,
    create_srq,
    open_xrcd,
    create_qp,
    create_ah,
    modify_qp,
    post_send,
    post_recv,
};

// The n-th such call from now, counted from 1, fails with `error`. 0 cancels.
void fail_call(Call call, unsigned nth, int error);
// True until that call has come.
bool failure_pending();
// As RLIMIT_MEMLOCK, for each context on the node. Only memory regions count, in whole pages.
void limit_locked_bytes(unsigned node, std::uint64_t bytes);
// Forces the node's queue pair with this number, or for 0 all of them, into the error state.
void break_queue_pairs(unsigned node, std::uint32_t number = 0);
void set_port_active(unsigned node, const std::string& device, unsigned port, bool active);
// Says that these pages were unmapped. Using a region that pinned them is then a violation.
void pages_released(const void* address, std::size_t bytes);

}  // namespace qpchain::device_model

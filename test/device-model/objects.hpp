// The model's state. Each object extends the public structure that the program holds, and one
// lock, taken by every entry point, guards them all.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "support/bytes.hpp"
#include "support/fifo.hpp"
#include "support/file_descriptor.hpp"
#include "support/text.hpp"
#include "test/device-model/device_model.hpp"

namespace qpchain::device_model {

inline constexpr std::uint32_t max_segments = 4;
inline constexpr std::uint32_t efa_max_segments = 2;
inline constexpr std::uint8_t max_outstanding_reads = 16;
inline constexpr std::uint8_t rnr_retry_forever = 7;
inline constexpr std::uint32_t low_24_bits = 0xffffff;
// Numbers repeat between devices, as they do in a cluster.
inline constexpr std::uint32_t first_number = 0x11;

struct Context;
struct Device;
struct MemoryRegion;
struct QueuePair;
struct SharedQueue;
struct CompletionRing;
struct SendRing;

struct Port : PortConfig {
    Device* device = nullptr;
    std::uint16_t lid = 0;
    std::vector<ibv_gid_entry> table;  // a hole has port_num 0
};

struct XrcDomain {
    std::uint64_t file_system = 0;
    std::uint64_t inode = 0;  // 0 if private
    FileDescriptor file;      // keeps the inode's number from being reused
};

struct Device : ibv_device {
    DeviceConfig config;
    unsigned node = 0;
    std::uint32_t index = 0;
    std::vector<Port> ports;
    std::vector<Context*> contexts;
    std::unordered_map<std::uint32_t, QueuePair*> queue_pairs;
    std::unordered_map<std::uint32_t, SharedQueue*> xrc_queues;
    std::unordered_map<std::uint32_t, MemoryRegion*> regions;  // by local and by remote key
    std::vector<std::weak_ptr<XrcDomain>> xrc_domains;
    std::unordered_map<const Port*, unsigned> address_handles;  // how many lead to each port
    std::uint32_t next_queue_pair = first_number;
    std::uint32_t next_xrc_queue = first_number;
    std::uint32_t next_key = 0x1000;
    DeviceCounts counts;

    bool is(Family family) const { return config.family == family; }
    Port* port(unsigned number) { return number - 1 < ports.size() ? &ports[number - 1] : nullptr; }
};

// What must be gone before an object may be destroyed.
struct Dependents {
    unsigned users = 0;
    unsigned unacknowledged_events = 0;
};

// Events behind a descriptor that is readable while there are any.
struct EventQueue {
    struct Event {
        ibv_async_event details;
        Dependents* subject;  // null for a port
    };
    FileDescriptor descriptor;
    std::vector<Event> events;

    bool open();
    void push(const Event& event);
    void forget(const Dependents& subject);
    // Blocks unless the descriptor was made non-blocking. Call it without the lock.
    bool take(ibv_async_event& details);
};

struct Context : verbs_context, Dependents {
    Device* device = nullptr;
    EventQueue events;
    std::uint64_t locked_bytes = 0;
    std::vector<QueuePair*> direct_queue_pairs;
};

struct ThreadDomain : ibv_td, Dependents {};

// A parent domain has both of these, and protects as the first does.
struct ProtectionDomain : ibv_pd, Dependents {
    ProtectionDomain* within = nullptr;
    ThreadDomain* thread_domain = nullptr;
};

struct MemoryRegion : ibv_mr, Dependents {
    unsigned access = 0;
    std::uint64_t base = 0;  // the address by which work requests know its first byte
    bool relaxed = false;
    bool stale = false;
};

struct AddressHandle : ibv_ah, Dependents {
    Port* destination = nullptr;
};

struct Channel : ibv_comp_channel, Dependents {
    EventQueue events;
};

// Entries of a work queue stay taken until the program has polled their completion, which may
// outlive the queue.
struct Slots {
    std::uint32_t capacity = 0;
    std::uint32_t taken = 0;
};

struct Completion {
    ibv_wc entry{};
    std::shared_ptr<Slots> slots{};
    std::uint32_t releases = 1;
    bool orphaned = false;  // its queue pair is gone
};

struct CompletionQueue : ibv_cq_ex, Dependents {
    enum class Armed : std::uint8_t { no, solicited, any };
    Fifo<Completion> entries;
    ibv_wc current{};  // between ibv_start_poll and ibv_end_poll
    Armed armed = Armed::no;
    bool overrun = false;
    std::uint32_t events_raised = 0;
    std::uint32_t cqe_bytes = 0;
    std::shared_ptr<CompletionRing> ring;  // once mlx5dv_init_obj has given it away

    ibv_cq* plain() { return ibv_cq_ex_to_cq(this); }
};

struct Segments {
    std::array<ibv_sge, max_segments> items{};
    std::uint32_t count = 0;

    std::span<const ibv_sge> view() const { return {items.data(), count}; }
    std::uint64_t bytes() const;
};

struct Receive {
    std::uint64_t id = 0;
    Segments segments;
};

struct ReceiveQueue {
    Fifo<Receive> posted;
    std::shared_ptr<Slots> slots = std::make_shared<Slots>();
    std::uint32_t segment_limit = 0;
};

struct XrcHandle : ibv_xrcd, Dependents {
    std::shared_ptr<XrcDomain> domain;
};

struct SharedQueue : ibv_srq, Dependents {
    ReceiveQueue receives;
    std::uint32_t limit = 0;
    // XRC only.
    XrcHandle* xrc = nullptr;
    CompletionQueue* completions = nullptr;
    std::uint32_t number = 0;
};

struct WaitOnData {
    std::uint32_t condition = 0;
    std::uint32_t key = 0;
    std::uint64_t address = 0;
    std::uint64_t value = 0;
    std::uint64_t mask = 0;
};

// A send-queue entry, however it was posted.
struct Request {
    std::uint64_t id = 0;
    ibv_wr_opcode opcode = IBV_WR_SEND;
    unsigned flags = 0;
    __be32 immediate = 0;
    Segments segments;
    Blob inline_data;
    std::uint64_t remote_address = 0;
    std::uint32_t remote_key = 0;
    std::uint64_t compare_or_add = 0;
    std::uint64_t swap = 0;
    std::uint32_t xrc_queue = 0;
    // SRD.
    const AddressHandle* address = nullptr;
    std::uint32_t remote_queue_pair = 0;
    std::uint32_t queue_key = 0;
    // When it first found no receive.
    std::uint64_t waiting_since_step = 0;
    std::uint64_t waiting_since_us = 0;
    // mlx5 rings.
    bool no_operation = false;
    bool malformed = false;
    std::optional<WaitOnData> wait;

    bool is_inline() const { return (flags & IBV_SEND_INLINE) != 0; }
    bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
    bool is_write() const {
        return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    bool is_atomic() const {
        return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    }
    bool has_immediate() const {
        return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    std::uint64_t bytes() const { return inline_data.size() + segments.bytes(); }
};

// What the program holds. Only an XRC receive queue pair can have several.
struct QueuePairHandle : ibv_qp_ex, Dependents {
    std::shared_ptr<QueuePair> queue_pair;
    XrcHandle* xrc = nullptr;
    bool extended = false;
    std::uint64_t operations = 0;

    // Between ibv_wr_start and ibv_wr_complete.
    bool building = false;
    bool lacks_data = false;
    bool lacks_address = false;
    int batch_error = 0;
    std::vector<Request> batch;
};

// Acknowledged, but not yet in memory.
struct LateWrite {
    std::uint32_t key = 0;
    std::byte* target = nullptr;
    Blob data;
};

struct QueuePair {
    Device* device = nullptr;
    std::vector<QueuePairHandle*> handles;
    std::uint32_t number = 0;
    ibv_qp_type type = IBV_QPT_RC;
    ibv_qp_attr attributes{};  // with the state and the capacities
    bool signal_all = false;
    ibv_pd* domain = nullptr;
    CompletionQueue* send_completions = nullptr;
    CompletionQueue* receive_completions = nullptr;
    SharedQueue* shared = nullptr;
    std::shared_ptr<XrcDomain> xrc_domain;
    Port* destination = nullptr;  // null if the address leads nowhere

    ReceiveQueue receives;
    std::vector<LateWrite> late_writes;
    Fifo<Request> requests;
    std::shared_ptr<Slots> send_slots = std::make_shared<Slots>();
    std::uint32_t unsignalled = 0;  // done, and released by the next completion
    bool scheduled = false;

    // mlx5.
    std::uint32_t ring_blocks = 0;
    bool scatters_responses = false;
    bool posted_by_library = false;
    std::shared_ptr<SendRing> ring;

    ibv_qp_state state() const { return attributes.qp_state; }
    bool is_datagram() const { return type == IBV_QPT_DRIVER; }
    Port& port() const { return *device->port(attributes.port_num); }
    std::uint16_t pkey() const { return port().pkeys[attributes.pkey_index]; }
    std::string name() const { return cat("queue pair ", number, " of node ", device->node); }
};

struct Fabric {
    std::vector<std::unique_ptr<Device>> devices;
    std::unordered_map<const void*, std::shared_ptr<void>> objects;
    std::unordered_map<unsigned, std::uint64_t> locked_limits;
    std::vector<QueuePair*> scheduled;
    std::vector<QueuePair*> direct_queue_pairs;
    std::vector<CompletionQueue*> direct_completion_queues;
    std::vector<std::string> violations;
    Counts counts;
    Marking latest_marking;
    std::uint64_t random_state = 1;
    std::uint64_t steps = 1;
    std::size_t next_to_scan = 0;
    unsigned contexts = 0;
    bool held = false;
    Call failing_call = Call::any_setup;
    unsigned calls_until_failure = 0;
    int failure = 0;
};

// fabric.cpp
Fabric& fabric();
// Between ibv_wr_start and the end of its batch.
inline thread_local bool builds_batch = false;

class FabricMutex {
public:
    void lock();
    void unlock();

private:
    std::mutex mutex_;
};

[[nodiscard]] std::unique_lock<FabricMutex> lock_fabric();
unsigned selected_node();
std::uint64_t random_below(std::uint64_t bound);
// Records a violation and returns `error`.
int violation(const std::string& what, int error = EINVAL);
// The error that this call was told to fail with, or 0. It is also put in errno.
int injected_failure(Call call);
// 0 if `object` is alive and nothing depends on it; otherwise a violation of `call`.
int check_destroyable(const char* call, const void* object, const Dependents& dependents);

inline std::nullptr_t refuse(int error) {
    errno = error;
    return nullptr;
}

template <class Object>
Object& create_object() {
    auto object = std::make_shared<Object>();
    fabric().objects.emplace(object.get(), object);
    return *object;
}

inline Context& context_of(ibv_context* context) {
    return static_cast<Context&>(*verbs_get_ctx(context));
}
inline Device& device_of(ibv_context* context) {
    return *context_of(context).device;
}
inline ProtectionDomain& model_of(ibv_pd* domain) {
    return static_cast<ProtectionDomain&>(*domain);
}
inline CompletionQueue& model_of(ibv_cq* queue) {
    return static_cast<CompletionQueue&>(*reinterpret_cast<ibv_cq_ex*>(queue));
}
inline SharedQueue& model_of(ibv_srq* queue) {
    return static_cast<SharedQueue&>(*queue);
}
inline QueuePairHandle& model_of(ibv_qp* handle) {
    return static_cast<QueuePairHandle&>(*reinterpret_cast<ibv_qp_ex*>(handle));
}

// scheduler.cpp
void schedule(QueuePair& queue_pair);
// `poller` is the context whose call drives this step, if any.
void take_step(Context* poller);
void keep_moving_for_sleepers();
// Call it without the lock.
void stop_device_thread();
// Whether a request that has found no receive has now used up its retries.
bool out_of_rnr_retries(Request& request, unsigned retries, unsigned timer_code);

// device.cpp
// Checks an address vector and finds the port it leads to, which may be none.
int resolve(Device& device, const ibv_ah_attr& address, Port*& destination);
bool packets_cross(const Port& from, const Port& to, std::uint64_t packet_bytes);

// memory.cpp
void install_domain_calls(Context& context);
// Where `bytes` at `address` lie, if `key` grants `access` to them in `domain`. Otherwise null, and
// a violation by `user`.
std::byte* translate(const QueuePair& user, ibv_pd* domain, std::uint32_t key,
                     std::uint64_t address, std::uint64_t bytes, unsigned access);
// `target` is what translate gave for the remote `key`.
void write_remotely(QueuePair& responder, std::uint32_t key, std::byte* target, Bytes data);
void land_late_writes(QueuePair& responder);
bool gather(const QueuePair& user, const Request& request, Blob& data);
bool scatter(const QueuePair& user, ibv_pd* domain, const Segments& segments, Bytes data);

// events.cpp
void raise_event(ibv_context* context, const ibv_async_event& details, Dependents* subject);
void raise_event(QueuePair& queue_pair, ibv_event_type type);
void notify_if_armed(CompletionQueue& queue, bool solicited);

// completion_queue.cpp
void install_completion_calls(Context& context);
CompletionQueue* create_completion_queue(ibv_context* context, const ibv_cq_init_attr_ex& wanted);
void add_completion(CompletionQueue& queue, Completion completion, bool solicited);
void report_overrun(CompletionQueue& queue);
void orphan_completions(CompletionQueue& queue, std::uint32_t queue_pair);

// receive_queue.cpp
void install_receive_calls(Context& context);
void flush_receives(QueuePair& queue_pair);
void check_limit(SharedQueue& queue);

// queue_pair.cpp
void install_queue_pair_calls(Context& context);
ibv_qp* create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex& wanted);

// queue_pair_state.cpp
void enter_error_state(QueuePair& queue_pair);

// posting.cpp
void install_posting_calls(Context& context);
void install_builders(QueuePairHandle& handle);
void count_request(const Request& request);

// execution.cpp
// Does the next request of a send queue. False if there is none, or if it has to wait.
bool execute_next(QueuePair& sender);
void complete_request(QueuePair& sender, const Request& request, ibv_wc_status status,
                      Bytes response = {});

// efa.cpp
int size_efa_queues(const Device& device, ibv_qp_init_attr_ex& wanted);
bool execute_datagram(QueuePair& sender);

// mlx5.cpp
int size_mlx5_send_queue(QueuePair& queue_pair, ibv_qp_init_attr_ex& wanted);

// mlx5_rings.cpp
void notice_doorbell(QueuePair& queue_pair);
void notice_arming(CompletionQueue& queue);
// Decodes the next rung entry into `requests`. False if there is none.
bool fetch_from_ring(QueuePair& queue_pair);
void complete_in_ring(QueuePair& sender, const Request& request, ibv_wc_status status,
                      Bytes response);

}  // namespace qpchain::device_model

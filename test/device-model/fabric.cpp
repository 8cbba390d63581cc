// The state of the whole model, and the calls by which a test sets it up and disturbs it.
#include <utility>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

// A loop that repeats one mistake should not use up the memory.
constexpr std::size_t max_violations = 100;

thread_local unsigned node_of_thread = 0;
thread_local bool holds_fabric = false;

}  // namespace

Fabric& fabric() {
    static Fabric state;
    return state;
}

void FabricMutex::lock() {
    mutex_.lock();
    holds_fabric = true;
}

void FabricMutex::unlock() {
    holds_fabric = false;
    mutex_.unlock();
}

bool inside_call() {
    return holds_fabric || builds_batch;
}

std::unique_lock<FabricMutex> lock_fabric() {
    static FabricMutex mutex;
    return std::unique_lock(mutex);
}

unsigned selected_node() {
    return node_of_thread;
}

std::uint64_t random_below(std::uint64_t bound) {
    fabric().random_state = mix(fabric().random_state, 0);
    return fabric().random_state % bound;
}

int violation(const std::string& what, int error) {
    if (fabric().violations.size() < max_violations) fabric().violations.push_back(what);
    return error;
}

int injected_failure(Call call) {
    Fabric& state = fabric();
    const bool matches = call == state.failing_call ||
                         (state.failing_call == Call::any_setup && call <= Call::modify_qp);
    if (!matches || state.calls_until_failure == 0 || --state.calls_until_failure > 0) return 0;
    errno = state.failure;
    return state.failure;
}

int check_destroyable(const char* call, const void* object, const Dependents& dependents) {
    if (!fabric().objects.contains(object)) return violation(cat(call, ": no such object"));
    if (dependents.users > 0) {
        return violation(cat(call, ": still used by ", dependents.users, " objects"), EBUSY);
    }
    if (dependents.unacknowledged_events > 0) {
        return violation(cat(call, " would wait for ever for unacknowledged events"), EBUSY);
    }
    return 0;
}

DeviceConfig infiniband_device() {
    return {.name = "ib0"};
}

DeviceConfig roce_device() {
    const PortConfig port{.link = LinkLayer::ethernet,
                          .mtu = 1024,
                          .max_message = 8 * MiB,
                          .gids = {Gid::link_local_v1, Gid::link_local_v2, Gid::hole, Gid::hole,
                                   Gid::ipv4_v1, Gid::ipv4_v2, Gid::hole, Gid::ipv6_v2}};
    return {.name = "roce0", .ports = {port}, .max_inline = 512, .xrc = false};
}

DeviceConfig mlx5_device() {
    return {.name = "mlx5_0", .family = Family::mlx5, .max_inline = 412};
}

DeviceConfig connectx7_device() {
    DeviceConfig device = mlx5_device();
    device.wait_on_data = DeviceConfig::WaitOnData::big_endian;
    return device;
}

DeviceConfig efa_device() {
    return {.name = "efa_0",
            .family = Family::efa,
            .ports = {PortConfig{.max_message = 8928}},
            .max_inline = 32,
            .max_work_requests = 4096,
            .shared_queues = false,
            .xrc = false};
}

DeviceConfig broadcom_device() {
    DeviceConfig device = roce_device();
    device.name = "bnxt_re0";
    device.family = Family::broadcom;
    device.max_inline = 96;
    return device;
}

void reset(std::uint64_t seed) {
    stop_device_thread();
    const auto lock = lock_fabric();
    fabric() = Fabric{};
    fabric().random_state = seed;
    node_of_thread = 0;
}

void select_node(unsigned node) {
    node_of_thread = node;
}

std::vector<std::string> take_violations() {
    const auto lock = lock_fabric();
    return std::exchange(fabric().violations, {});
}

Counts counts() {
    const auto lock = lock_fabric();
    Counts now = fabric().counts;
    now.objects = fabric().objects.size();
    for (const auto& device : fabric().devices) now.queue_pairs += device->queue_pairs.size();
    return now;
}

DeviceCounts device_counts(unsigned node, const std::string& device) {
    const auto lock = lock_fabric();
    for (const auto& each : fabric().devices) {
        if (each->node == node && each->config.name == device) return each->counts;
    }
    violation(cat("node ", node, " has no device ", device));
    return {};
}

Marking latest_marking() {
    const auto lock = lock_fabric();
    return fabric().latest_marking;
}

void fail_call(Call call, unsigned nth, int error) {
    const auto lock = lock_fabric();
    fabric().failing_call = call;
    fabric().calls_until_failure = nth;
    fabric().failure = error;
}

bool failure_pending() {
    const auto lock = lock_fabric();
    return fabric().calls_until_failure > 0;
}

void limit_locked_bytes(unsigned node, std::uint64_t bytes) {
    const auto lock = lock_fabric();
    fabric().locked_limits[node] = bytes;
}

void break_queue_pairs(unsigned node, std::uint32_t number) {
    const auto lock = lock_fabric();
    for (const auto& device : fabric().devices) {
        if (device->node != node) continue;
        for (const auto& [its_number, queue_pair] : device->queue_pairs) {
            if (number != 0 && number != its_number) continue;
            raise_event(*queue_pair, IBV_EVENT_QP_FATAL);
            enter_error_state(*queue_pair);
        }
    }
}

void set_port_active(unsigned node, const std::string& device, unsigned port, bool active) {
    const auto lock = lock_fabric();
    for (const auto& candidate : fabric().devices) {
        if (candidate->node != node || candidate->config.name != device) continue;
        candidate->ports.at(port - 1).active = active;
        ibv_async_event event{};
        event.element.port_num = static_cast<int>(port);
        event.event_type = active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR;
        for (Context* context : candidate->contexts) raise_event(&context->context, event, nullptr);
    }
}

}  // namespace qpchain::device_model

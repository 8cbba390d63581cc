#include "transport/verbs/resources.hpp"

#include "transport/verbs/send_queue.hpp"

namespace qpchain::verbs {
namespace {

std::optional<SrdLimits> srd_limits(const Device& device) {
    if (device.options().protocol != VerbsProtocol::srd) return std::nullopt;
    return require_srd(device.context());
}

// No attribute announces the extended API, so a queue pair is tried.
bool offers_extended_posting(Device& device, const QpBudget& budget) {
    budget.require_room_for_a_moment();
    const Handle<ibv_cq> queue(ibv_create_cq(device.context(), 2, nullptr, nullptr, 0));
    if (!queue) throw device.pinning_failure("ibv_create_cq", errno);
    ibv_qp_init_attr_ex shape = reliable_shape(device, IBV_QPT_RC, 1, VerbsPosting::extended);
    shape.send_cq = shape.recv_cq = queue.get();
    shape.cap.max_recv_wr = shape.cap.max_recv_sge = 1;
    const Handle<ibv_qp> pair(ibv_create_qp_ex(device.context(), &shape));
    if (pair) return ibv_qp_to_qp_ex(pair.get()) != nullptr;
    if (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL) return false;
    throw device.pinning_failure("ibv_create_qp_ex", errno);
}

VerbsPosting resolve_posting(Device& device, const QpBudget& budget) {
    const VerbsPosting wanted = device.options().posting;
    if (device.options().protocol == VerbsProtocol::srd) {
        if (wanted == VerbsPosting::classic) throw device.lacks("classic posting for SRD");
        return VerbsPosting::extended;
    }
    if (wanted == VerbsPosting::classic || wanted == VerbsPosting::mlx5) return wanted;
    if (wanted == VerbsPosting::automatic && !trusts_extended_posting(device.limits())) {
        return VerbsPosting::classic;
    }
    if (offers_extended_posting(device, budget)) return VerbsPosting::extended;
    if (wanted == VerbsPosting::extended) throw device.lacks("the extended posting API");
    return VerbsPosting::classic;
}

}  // namespace

Resources::Resources(const VerbsOptions& options, Port port,
                     std::shared_ptr<QpBudget> process_budget, MemoryWatcher* watcher,
                     std::function<void(const std::string&)> warn, TransportCounters& totals)
    : budget(std::move(process_budget)),
      device(options, std::move(port), std::move(warn)),
      srd(srd_limits(device)),
      counters(totals),
      cache(device, watcher,
            srd && !srd->writes ? RegistrationCache::Transfer::pull
                                : RegistrationCache::Transfer::push,
            totals),
      completions(device),
      posting(resolve_posting(device, *budget)) {}

}  // namespace qpchain::verbs

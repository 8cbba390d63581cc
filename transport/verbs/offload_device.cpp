#include "transport/verbs/offload_device.hpp"

#include "support/cpu.hpp"
#include "transport/verbs/offload_checks.hpp"
#include "transport/verbs/offload_queue.hpp"

namespace qpchain::verbs {
namespace {

DeviceAddress address_with(const std::byte* data, std::uint32_t key) {
    return {reinterpret_cast<std::uintptr_t>(data), key};
}

class OwnPages final : public OffloadMemory {
public:
    OwnPages(RegistrationCache& cache, std::uint64_t& pinned, std::size_t bytes, int access)
        : share_(pinned, bytes), pages_(cache, bytes, access) {
        data = pages_.data();
        local = address_with(data, pages_.key());
        remote = address_with(data, pages_.remote_key());
    }

private:
    Share share_;
    PinnedMemory pages_;
};

// Outside the registration cache, whose regions may have relaxed ordering: a flag could then land
// before its data.
class PinnedBuffer final : public OffloadMemory {
public:
    PinnedBuffer(RegistrationCache& cache, std::uint64_t& pinned, Bytes memory, int access)
        : share_(pinned, round_up(memory.size(), page_size())),
          watch_(cache, memory),
          region_(cache.pin(memory, access)) {
        data = const_cast<std::byte*>(memory.data());
        local = address_with(data, region_->lkey);
        remote = address_with(data, region_->rkey);
    }

    bool is_stale() override { return watch_.has_seen_release(); }

private:
    Share share_;
    RegistrationCache::Watch watch_;
    Handle<ibv_mr> region_;
};

}  // namespace

std::string VerbsOffloadDevice::gate_refusal() const {
    const Device& device = resources_.device;
    if (resources_.srd) return device.name() + " has no reliable connections";
    if ((device.limits().device_cap_flags & IBV_DEVICE_RC_RNR_NAK_GEN) == 0)
        return device.name() + " cannot hold a send until its receiver is ready";
    return device.limits().max_qp_rd_atom > 0 ? "" : device.name() + " has no RDMA reads";
}

std::string VerbsOffloadDevice::wait_refusal() {
    if (wait_refusal_) return *wait_refusal_;
    const Device& device = resources_.device;
    if (!is_mellanox(device.limits()) || !offers_wait_on_data(device.context()))
        return wait_refusal_.emplace(device.name() + " lacks wait-on-data");
    if (device.limits().atomic_cap == IBV_ATOMIC_NONE)
        return wait_refusal_.emplace(device.name() + " has no atomics in the host's byte order");
    try {
        const std::string fault = fault_in_wait_on_data(*this);
        return wait_refusal_.emplace(
            fault.empty() ? "" : cat(failed_loopback_test, " on ", device.name(), ": ", fault));
    } catch (const Error& shortage) {
        // It may have passed by the next request.
        return shortage.what();
    }
}

// Some devices misread a length of 2 GiB.
std::uint64_t VerbsOffloadDevice::longest_write() const {
    return std::min<std::uint64_t>(resources_.device.port().attributes.max_msg_sz, GiB);
}

// A doorbell register has two halves that must be written in turn, and the library keeps its own
// count. So if it posts the endpoints' requests, queues that are posted directly need a register of
// their own, which a thread domain gives.
ibv_pd* VerbsOffloadDevice::domain_for_direct_posting() {
    const Device& device = resources_.device;
    if (resources_.posting == VerbsPosting::mlx5) return device.domain();
    if (parent_domain_) return parent_domain_.get();
    ibv_td_init_attr plain{};
    thread_domain_.reset(ibv_alloc_td(device.context(), &plain));
    if (!thread_domain_) throw device.failure("ibv_alloc_td", errno);
    ibv_parent_domain_init_attr parts{};
    parts.pd = device.domain();
    parts.td = thread_domain_.get();
    parent_domain_.reset(ibv_alloc_parent_domain(device.context(), &parts));
    if (!parent_domain_) throw device.failure("ibv_alloc_parent_domain", errno);
    return parent_domain_.get();
}

// Half of the budget is always left for the endpoints.
std::unique_ptr<OffloadQueue> VerbsOffloadDevice::create_queue(const QpAttributes& attributes,
                                                               bool waits_on_data,
                                                               OffloadObserver* observer) {
    const std::uint32_t cap = resources_.device.options().offload_queue_pairs;
    const VerbsBudget& budget = resources_.budget->share();
    if (queues_ >= cap) {
        throw Error(cat("its ", cap, " gated queue pairs (", parameter_prefix,
                        "offload_queue_pairs) are not enough"));
    }
    if (queues_ >= budget.queue_pairs / 2) {
        throw Error(cat("gated queue pairs may take only half of its budget of ",
                        budget.queue_pairs, ": ", budget.reason));
    }
    const bool posts_directly = waits_on_data || resources_.posting == VerbsPosting::mlx5;
    return std::make_unique<VerbsOffloadQueue>(
        resources_, queues_, attributes, posts_directly ? domain_for_direct_posting() : nullptr,
        observer);
}

void VerbsOffloadDevice::require_room_for(std::size_t bytes) const {
    const std::uint64_t cap = resources_.device.options().offload_bytes;
    if (pinned_bytes_ + bytes <= cap) return;
    throw Error(cat("its ", format_bytes(cap), " of pinned memory (", parameter_prefix,
                    "offload_bytes) are not enough"));
}

std::unique_ptr<OffloadMemory> VerbsOffloadDevice::allocate(std::size_t bytes) {
    bytes = round_up(bytes, page_size());
    require_room_for(bytes);
    const bool has_atomics = resources_.device.limits().atomic_cap != IBV_ATOMIC_NONE;
    return std::make_unique<OwnPages>(resources_.cache, pinned_bytes_, bytes,
                                      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                                          (has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0));
}

std::unique_ptr<OffloadMemory> VerbsOffloadDevice::pin(Bytes memory, Access access) {
    require_room_for(round_up(memory.size(), page_size()));
    // What was released earlier is not these pages.
    resources_.cache.drop_released();
    const int flags =
        access == Access::remote_write ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
    return std::make_unique<PinnedBuffer>(resources_.cache, pinned_bytes_, memory, flags);
}

}  // namespace qpchain::verbs

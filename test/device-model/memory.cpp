// Protection domains, memory regions, and every access through a key.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

struct Pages {
    std::uintptr_t begin;
    std::uintptr_t end;

    static std::uintptr_t size() { return static_cast<std::uintptr_t>(getpagesize()); }
    Pages(const void* address, std::size_t bytes)
        : begin(reinterpret_cast<std::uintptr_t>(address) / size() * size()),
          end(round_up(reinterpret_cast<std::uintptr_t>(address) + bytes, size())) {}
    std::uint64_t bytes() const { return end - begin; }
};

// Pinning fails on a hole, and on a page that forbids the access. Only the pages at the ends are
// tried for the latter, so that untouched buffers cost no memory.
bool can_pin(const Pages& pages, bool for_writing) {
    auto* first = reinterpret_cast<std::byte*>(pages.begin);
    if (msync(first, pages.bytes(), MS_ASYNC) != 0) return false;
    const int populate = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    const bool kernel_can_tell = madvise(first, 0, populate) == 0;
    return !kernel_can_tell ||
           (madvise(first, Pages::size(), populate) == 0 &&
            madvise(first + pages.bytes() - Pages::size(), Pages::size(), populate) == 0);
}

int check_access_flags(const Device& device, unsigned access) {
    const unsigned writing = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    if ((access & writing) && !(access & IBV_ACCESS_LOCAL_WRITE)) {
        return violation("ibv_reg_mr: remote write and atomic access need local write access");
    }
    unsigned supported = IBV_ACCESS_LOCAL_WRITE | remote_access;
    if (device.is(Family::efa)) {
        supported = IBV_ACCESS_LOCAL_WRITE;
        if (device.config.max_rdma_bytes > 0) supported |= IBV_ACCESS_REMOTE_READ;
        if (device.config.rdma_write) supported |= IBV_ACCESS_REMOTE_WRITE;
    }
    return access & ~supported ? EOPNOTSUPP : 0;
}

const char* fault_in_access(const MemoryRegion* region, ibv_pd* domain, std::uint32_t key,
                            std::uint64_t address, std::uint64_t bytes, unsigned access) {
    if (!region || key != (access & remote_access ? region->rkey : region->lkey)) {
        return "is no such key";
    }
    if (region->pd != domain && region->pd != model_of(domain).within)
        return "belongs to another protection domain";
    if ((region->access & access) != access) return "lacks the access right";
    if (address < region->base || bytes > region->length ||
        address - region->base > region->length - bytes) {
        return "does not cover the range";
    }
    return region->stale ? "is stale: its pages were released" : nullptr;
}

}  // namespace

void install_domain_calls(Context& context) {
    if (!context.device->is(Family::mlx5)) return;
    context.alloc_td = [](ibv_context* owner, ibv_td_init_attr*) -> ibv_td* {
        const auto lock = lock_fabric();
        if (injected_failure(Call::alloc_pd)) return nullptr;
        auto& domain = create_object<ThreadDomain>();
        domain.context = owner;
        ++context_of(owner).users;
        return &domain;
    };
    context.dealloc_td = [](ibv_td* handle) {
        const auto lock = lock_fabric();
        auto& domain = static_cast<ThreadDomain&>(*handle);
        if (const int error = check_destroyable("ibv_dealloc_td", &domain, domain)) return error;
        --context_of(domain.context).users;
        fabric().objects.erase(&domain);
        return 0;
    };
    context.alloc_parent_domain = [](ibv_context* owner, ibv_parent_domain_init_attr* parts) {
        ibv_pd* made = ibv_alloc_pd(owner);
        if (!made) return made;
        const auto lock = lock_fabric();
        ProtectionDomain& domain = model_of(made);
        ++(domain.within = &model_of(parts->pd))->users;
        ++(domain.thread_domain = static_cast<ThreadDomain*>(parts->td))->users;
        return made;
    };
}

std::uint64_t Segments::bytes() const {
    std::uint64_t total = 0;
    for (const ibv_sge& segment : view()) total += segment.length;
    return total;
}

std::byte* translate(const QueuePair& user, ibv_pd* domain, std::uint32_t key,
                     std::uint64_t address, std::uint64_t bytes, unsigned access) {
    const auto& regions = device_of(domain->context).regions;
    const auto found = regions.find(key);
    const MemoryRegion* region = found == regions.end() ? nullptr : found->second;
    if (const char* fault = fault_in_access(region, domain, key, address, bytes, access)) {
        violation(cat(user.name(), ": ", access & remote_access ? "rkey " : "lkey ", key, " for ",
                      bytes, " bytes ", fault));
        return nullptr;
    }
    return static_cast<std::byte*>(region->addr) + (address - region->base);
}

void write_remotely(QueuePair& responder, std::uint32_t key, std::byte* target, Bytes data) {
    if (!responder.device->regions.at(key)->relaxed) {
        std::memcpy(target, data.data(), data.size());
        return;
    }
    for (const LateWrite& earlier : responder.late_writes) {
        if (earlier.target < target + data.size() &&
            target < earlier.target + earlier.data.size()) {
            violation(
                cat(responder.name(),
                    ": two writes with relaxed ordering overlap, with no completion between them"));
        }
    }
    responder.late_writes.push_back({key, target, {data.begin(), data.end()}});
    fabric().counts.relaxed_write_bytes += data.size();
}

void land_late_writes(QueuePair& responder) {
    for (const LateWrite& write : responder.late_writes) {
        if (responder.device->regions.contains(write.key))
            std::memcpy(write.target, write.data.data(), write.data.size());
    }
    responder.late_writes.clear();
}

bool gather(const QueuePair& user, const Request& request, Blob& data) {
    data = request.inline_data;
    for (const ibv_sge& segment : request.segments.view()) {
        if (segment.length == 0) continue;
        const std::byte* source =
            translate(user, user.domain, segment.lkey, segment.addr, segment.length, 0);
        if (!source) return false;
        data.insert(data.end(), source, source + segment.length);
    }
    return true;
}

bool scatter(const QueuePair& user, ibv_pd* domain, const Segments& segments, Bytes data) {
    for (const ibv_sge& segment : segments.view()) {
        const std::size_t bytes = std::min<std::size_t>(segment.length, data.size());
        if (bytes == 0) continue;
        std::byte* target = translate(user, domain, segment.lkey, segment.addr, segment.length,
                                      IBV_ACCESS_LOCAL_WRITE);
        if (!target) return false;
        std::memmove(target, data.data(), bytes);
        data = data.subspan(bytes);
    }
    return true;
}

void pages_released(const void* address, std::size_t bytes) {
    const auto lock = lock_fabric();
    const Pages released(address, bytes);
    for (const auto& device : fabric().devices) {
        for (const auto& [key, region] : device->regions) {
            const Pages pinned(region->addr, region->length);
            if (pinned.begin < released.end && released.begin < pinned.end) region->stale = true;
        }
    }
}

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    const auto lock = lock_fabric();
    if (injected_failure(Call::alloc_pd)) return nullptr;
    auto& domain = create_object<ProtectionDomain>();
    domain.context = context;
    ++context_of(context).users;
    return &domain;
}

int ibv_dealloc_pd(ibv_pd* pd) {
    const auto lock = lock_fabric();
    ProtectionDomain& domain = model_of(pd);
    if (const int error = check_destroyable("ibv_dealloc_pd", &domain, domain)) return error;
    --context_of(domain.context).users;
    if (domain.within) {
        --domain.within->users;
        --domain.thread_domain->users;
    }
    fabric().objects.erase(&domain);
    return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                         unsigned access) {
    const auto lock = lock_fabric();
    Context& context = context_of(pd->context);
    Device& device = *context.device;
    const bool relaxed = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    if (relaxed && device.config.refuses_relaxed_ordering) return refuse(EOPNOTSUPP);
    access &= ~unsigned{IBV_ACCESS_OPTIONAL_RANGE};
    if (injected_failure(Call::reg_mr)) return nullptr;
    if (const int error = check_access_flags(device, access)) return refuse(error);
    if (length == 0) return refuse(EINVAL);
    const Pages pages(address, length);
    const auto limit = fabric().locked_limits.find(device.node);
    if (limit != fabric().locked_limits.end() &&
        context.locked_bytes + pages.bytes() > limit->second) {
        return refuse(ENOMEM);
    }
    if (!can_pin(pages, access & IBV_ACCESS_LOCAL_WRITE)) return refuse(EFAULT);

    auto& region = create_object<MemoryRegion>();
    region.context = pd->context;
    region.pd = pd;
    region.addr = address;
    region.length = length;
    region.lkey = device.next_key++;
    region.rkey = device.next_key++;
    region.access = access;
    region.relaxed = relaxed;
    region.base = iova;
    device.regions[region.lkey] = device.regions[region.rkey] = &region;
    ++model_of(pd).users;
    context.locked_bytes += pages.bytes();
    fabric().counts.locked_bytes += pages.bytes();
    ++fabric().counts.regions;
    ++fabric().counts.registrations;
    return &region;
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, std::size_t length, int access) {
    return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<std::uintptr_t>(address),
                            static_cast<unsigned>(access));
}

int ibv_dereg_mr(ibv_mr* mr) {
    const auto lock = lock_fabric();
    auto& region = static_cast<MemoryRegion&>(*mr);
    if (const int error = check_destroyable("ibv_dereg_mr", &region, region)) return error;
    Context& context = context_of(region.context);
    context.device->regions.erase(region.lkey);
    context.device->regions.erase(region.rkey);
    --model_of(region.pd).users;
    const std::uint64_t locked = Pages(region.addr, region.length).bytes();
    context.locked_bytes -= locked;
    fabric().counts.locked_bytes -= locked;
    --fabric().counts.regions;
    fabric().objects.erase(&region);
    return 0;
}

// As on a kernel that copies pinned pages at fork.
ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_UNNEEDED;
}

int ibv_fork_init() {
    return 0;
}

}  // extern "C"

}  // namespace qpchain::device_model

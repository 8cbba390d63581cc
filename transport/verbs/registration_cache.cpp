#include "transport/verbs/registration_cache.hpp"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "support/memcheck.hpp"

namespace qpchain::verbs {
namespace {

// The dynamic loader unmaps a library with its own system calls, which no watcher sees.
bool in_shared_library(std::uintptr_t address) {
    const auto contains = [](dl_phdr_info* object, std::size_t, void* wanted) {
        if (object->dlpi_name == nullptr || object->dlpi_name[0] == '\0') return 0;  // the program
        const std::uintptr_t offset = *static_cast<std::uintptr_t*>(wanted) - object->dlpi_addr;
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
            if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz) return 1;
        }
        return 0;
    };
    return dl_iterate_phdr(contains, &address) != 0;
}

// Leaves half of a locked-memory limit to queues and to other libraries. A page counts against that
// limit once for each rail that pins it. Root has no limit.
std::uint64_t cache_limit(const VerbsOptions& options) {
    const auto limit = locked_memory_limit();
    return limit && geteuid() != 0 ? std::min(options.cache_bytes, *limit / 2 / options.rails)
                                   : options.cache_bytes;
}

}  // namespace

Registration::Registration(RegistrationCache& cache, Handle<ibv_mr> region, Bytes memory,
                           Access access)
    : cache_(cache),
      region_(std::move(region)),
      begin_(reinterpret_cast<std::uintptr_t>(memory.data())),
      bytes_(memory.size()),
      local_key_(region_->lkey),
      remote_key_(region_->rkey),
      access_(access) {
    cache_.live_[remote_key_] = this;
}

Registration::~Registration() {
    if (region_) cache_.live_.erase(remote_key_);
}

// Every region can be read locally, which is enough unless the peer pulls.
bool Registration::serves_as_source() const {
    return access_ == Access::local_read || cache_.transfer_ == RegistrationCache::Transfer::push;
}

RegistrationCache::RegistrationCache(Device& device, MemoryWatcher* watcher, Transfer transfer,
                                     TransportCounters& counters)
    : device_(device),
      counters_(counters),
      transfer_(transfer),
      relaxes_ordering_(device.port().relaxed_ordering),
      byte_limit_(cache_limit(device.options())),
      page_bytes_(static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE))) {
    if (byte_limit_ > 0 && watcher != nullptr && watcher->watch(on_release, this)) {
        watcher_ = watcher;
    }
}

RegistrationCache::~RegistrationCache() {
    if (watcher_ != nullptr) watcher_->unwatch(this);
}

void RegistrationCache::on_release(void* context, const void* address, std::size_t bytes) {
    static_cast<RegistrationCache*>(context)->released_.add(
        reinterpret_cast<std::uintptr_t>(address), bytes);
}

void RegistrationCache::drop_released() {
    released_.drain([this](std::uintptr_t begin, std::uintptr_t end) {
        for (Watch* watch : watches_) {
            const auto first = reinterpret_cast<std::uintptr_t>(watch->memory_.data());
            if (begin != 0 && begin < first + watch->memory_.size() && first < end)
                watch->has_seen_release_ = true;
        }
        for (Index& index : indexes_) {
            const auto beyond = index.lower_bound(end);
            while (beyond != index.begin() &&
                   std::prev(beyond)->second->registration->end() > begin)
                drop(std::prev(beyond)->second);
        }
    });
}

std::shared_ptr<Registration> RegistrationCache::look_up(Bytes memory, Access access) {
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    const Index& index = index_of(access);
    const auto beyond = index.upper_bound(address);
    if (beyond == index.begin()) return nullptr;
    const auto entry = std::prev(beyond)->second;
    if (!entry->registration->covers(address, memory.size())) return nullptr;
    entry->was_spared = false;
    entries_.splice(entries_.end(), entries_, entry);
    return entry->registration;
}

std::shared_ptr<Registration> RegistrationCache::acquire(Bytes memory, Access access) {
    if (memory.empty()) return nullptr;
    if (watcher_ != nullptr) watcher_->catch_up();
    if (access == Access::remote_write) mark_as_defined(memory);
    drop_released();
    std::shared_ptr<Registration> cached = look_up(memory, access);
    if (!cached && access == Access::local_read && transfer_ == Transfer::push)
        cached = look_up(memory, Access::remote_write);
    if (cached) {
        ++counters_.registration_hits;
        return cached;
    }
    Handle<ibv_mr> region;
    try {
        region = pin(memory, flags_for(access));
    } catch (const Error&) {
        return nullptr;
    }
    ++counters_.registrations;
    auto registration = std::make_shared<Registration>(*this, std::move(region), memory, access);
    if (watcher_ != nullptr && !in_shared_library(registration->begin_)) remember(registration);
    return registration;
}

// With relaxed ordering, writes reach memory in any order, but a completion still follows all that
// came before it on its connection (ibv_reg_mr(3)). That is enough here: nobody reads or rewrites
// the target of a write before the notice that follows it on the same connection.
int RegistrationCache::flags_for(Access access) const {
    const bool pull = transfer_ == Transfer::pull;
    const int ordering = relaxes_ordering_ ? IBV_ACCESS_RELAXED_ORDERING : 0;
    if (access == Access::local_read) return ordering | (pull ? IBV_ACCESS_REMOTE_READ : 0);
    return ordering | IBV_ACCESS_LOCAL_WRITE | (pull ? 0 : IBV_ACCESS_REMOTE_WRITE);
}

Handle<ibv_mr> RegistrationCache::pin(Bytes memory, int flags) {
    if ((flags & IBV_ACCESS_LOCAL_WRITE) != 0) mark_as_defined(memory);
    for (bool was_refused = false;;) {
        // The form for optional flags, which it drops for a kernel that has none.
        Handle<ibv_mr> region(ibv_reg_mr_iova2(
            device_.domain(), const_cast<std::byte*>(memory.data()), memory.size(),
            reinterpret_cast<std::uintptr_t>(memory.data()), static_cast<unsigned>(flags)));
        if (region) {
            if (was_refused) relaxes_ordering_ = false;
            return region;
        }
        const int code = errno;
        // A driver should ignore an optional flag that it lacks, but may refuse it.
        if ((flags & IBV_ACCESS_RELAXED_ORDERING) != 0 && (code == EINVAL || code == EOPNOTSUPP)) {
            flags &= ~IBV_ACCESS_RELAXED_ORDERING;
            was_refused = true;
        } else if (code != ENOMEM || !evict_one()) {
            throw device_.pinning_failure("ibv_reg_mr", code);
        }
    }
}

// In whole pages, so that the limit on bytes also limits the number of entries.
std::uint64_t RegistrationCache::pinned_bytes(const Registration& registration) const {
    return round_up(registration.begin_ % page_bytes_ + registration.bytes_, page_bytes_);
}

// The lookup has missed, so no entry of its index contains this range.
void RegistrationCache::remember(const std::shared_ptr<Registration>& registration) {
    const std::uint64_t bytes = pinned_bytes(*registration);
    if (bytes > byte_limit_) return;
    Index& index = index_of(registration->access_);
    auto next = index.lower_bound(registration->begin_);
    while (next != index.end() && next->second->registration->end() <= registration->end())
        drop((next++)->second);
    while (cached_bytes_ + bytes > byte_limit_) evict_one();
    // Both allocations come before the splice, so a failed one leaves no half of an entry.
    Entries added{Entry{registration}};
    index.emplace(registration->begin_, added.begin());
    entries_.splice(entries_.end(), added);
    cached_bytes_ += bytes;
}

// An entry that a call is using goes to the back of the line, but only once, so that the work
// stays constant on average. If it is dropped, it stays registered until that call ends.
bool RegistrationCache::evict_one() {
    if (entries_.empty()) return false;
    while (entries_.front().registration.use_count() > 1 &&
           !std::exchange(entries_.front().was_spared, true))
        entries_.splice(entries_.end(), entries_, entries_.begin());
    drop(entries_.begin());
    return true;
}

void RegistrationCache::drop(Entries::iterator entry) {
    const Registration& registration = *entry->registration;
    cached_bytes_ -= pinned_bytes(registration);
    index_of(registration.access_).erase(registration.begin_);
    entries_.erase(entry);
}

std::shared_ptr<Registration> RegistrationCache::find(std::uint32_t key) const {
    const auto found = live_.find(key);
    return found == live_.end() ? nullptr : found->second->weak_from_this().lock();
}

void RegistrationCache::revoke(std::uint32_t key) {
    const std::shared_ptr<Registration> registration = find(key);
    if (!registration) return;
    live_.erase(key);
    registration->region_.reset();
    const Index& index = index_of(registration->access_);
    const auto cached = index.find(registration->begin_);
    if (cached != index.end() && cached->second->registration == registration) drop(cached->second);
}

void RegistrationCache::revoke_all(Access access) {
    for (auto next = live_.begin(); next != live_.end();) {
        const Registration* registration = (next++)->second;
        if (registration->access() == access) revoke(registration->key());
    }
}

}  // namespace qpchain::verbs

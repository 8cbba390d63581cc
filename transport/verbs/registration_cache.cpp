#include "transport/verbs/registration_cache.hpp"

#include <link.h>
#include <unistd.h>

#include <algorithm>

#include "support/memcheck.hpp"

// Memory order. A release that matters comes after the call that registered the memory, and a
// lookup that matters comes after the address was mapped again. The application's own
// synchronisation orders both, so the bounds can be relaxed. The flags use release and acquire so
// that whoever clears `any_released_` also sees the marks that came before it.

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

// Leaves half of a locked-memory limit to queues and to other libraries. Root has no limit.
std::uint64_t cache_limit(const VerbsOptions& options) {
    const auto limit = locked_memory_limit();
    return limit && geteuid() != 0 ? std::min(options.cache_bytes, *limit / 2)
                                   : options.cache_bytes;
}

}  // namespace

Registration::Registration(RegistrationCache& cache, Handle<ibv_mr> region, Bytes memory,
                           Access access)
    : cache_(cache),
      region_(std::move(region)),
      begin_(reinterpret_cast<std::uintptr_t>(memory.data())),
      bytes_(memory.size()),
      remote_key_(region_->rkey),
      access_(access) {
    cache_.live_[remote_key_] = this;
}

Registration::~Registration() {
    if (region_) cache_.live_.erase(remote_key_);
}

RegistrationCache::RegistrationCache(Device& device, MemoryWatcher* watcher, Transfer transfer,
                                     TransportCounters& counters)
    : device_(device),
      counters_(counters),
      transfer_(transfer),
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
    auto& cache = *static_cast<RegistrationCache*>(context);
    // The kernel releases whole pages, whatever length it is given.
    const auto start = reinterpret_cast<std::uintptr_t>(address);
    const std::uintptr_t begin = start & ~(cache.page_bytes_ - 1);
    const std::uintptr_t end = round_up(start + bytes, cache.page_bytes_);
    const std::size_t used = cache.used_.load(std::memory_order_relaxed);
    for (Watch& watch : std::span(cache.watches_).first(used)) {
        if (watch.begin.load(std::memory_order_relaxed) < end &&
            begin < watch.end.load(std::memory_order_relaxed)) {
            watch.released.store(true, std::memory_order_release);
            cache.any_released_.store(true, std::memory_order_release);
        }
    }
}

void RegistrationCache::drop_released() {
    if (!any_released_.load(std::memory_order_relaxed)) return;
    any_released_.exchange(false, std::memory_order_acquire);
    for (std::size_t i = 0; i < used_.load(std::memory_order_relaxed); ++i) {
        if (watches_[i].released.exchange(false, std::memory_order_acquire)) drop(i);
    }
}

std::shared_ptr<Registration> RegistrationCache::acquire(Bytes memory, Access access) {
    if (memory.empty()) return nullptr;
    if (watcher_ != nullptr) watcher_->catch_up();
    if (access == Access::remote_write) mark_as_defined(memory);
    drop_released();
    const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
    const bool any_serves = access == Access::local_read && transfer_ == Transfer::push;
    for (Entry& entry : std::span(entries_).first(used_.load(std::memory_order_relaxed))) {
        const Registration* cached = entry.registration.get();
        if (cached != nullptr && cached->covers(address, memory.size()) &&
            (any_serves || cached->access() == access)) {
            entry.last_use = ++clock_;
            ++counters_.registration_hits;
            return entry.registration;
        }
    }
    Handle<ibv_mr> region;
    try {
        region = pin(memory, flags_for(access));
    } catch (const Error&) {
        return nullptr;
    }
    ++counters_.registrations;
    auto registration = std::make_shared<Registration>(*this, std::move(region), memory, access);
    if (watcher_ != nullptr && !in_shared_library(address)) remember(registration);
    return registration;
}

int RegistrationCache::flags_for(Access access) const {
    const bool pull = transfer_ == Transfer::pull;
    if (access == Access::local_read) return pull ? IBV_ACCESS_REMOTE_READ : 0;
    return IBV_ACCESS_LOCAL_WRITE | (pull ? 0 : IBV_ACCESS_REMOTE_WRITE);
}

Handle<ibv_mr> RegistrationCache::pin(Bytes memory, int flags) {
    if ((flags & IBV_ACCESS_LOCAL_WRITE) != 0) mark_as_defined(memory);
    for (;;) {
        // In parentheses, to get the function: the macro only adds optional flags.
        Handle<ibv_mr> region((ibv_reg_mr)(device_.domain(), const_cast<std::byte*>(memory.data()),
                                           memory.size(), flags));
        if (region) return region;
        const int code = errno;
        if (code != ENOMEM || !evict_oldest_idle())
            throw device_.pinning_failure("ibv_reg_mr", code);
    }
}

void RegistrationCache::remember(const std::shared_ptr<Registration>& registration) {
    if (registration->bytes_ > byte_limit_) return;
    while (cached_bytes_ + registration->bytes_ > byte_limit_) {
        if (!evict_oldest_idle()) return;
    }
    const auto first_vacant = [this] {
        std::size_t index = 0;
        while (index < max_entries && entries_[index].registration) ++index;
        return index;
    };
    if (first_vacant() == max_entries && !evict_oldest_idle()) return;
    const std::size_t index = first_vacant();
    entries_[index] = {registration, ++clock_};
    cached_bytes_ += registration->bytes_;
    // A callback that sees half of this can at worst mark the entry needlessly.
    watches_[index].begin.store(registration->begin_, std::memory_order_relaxed);
    watches_[index].end.store(registration->begin_ + registration->bytes_,
                              std::memory_order_relaxed);
    if (index == used_.load(std::memory_order_relaxed)) {
        used_.store(index + 1, std::memory_order_relaxed);
    }
}

bool RegistrationCache::evict_oldest_idle() {
    std::size_t oldest = max_entries;
    for (std::size_t i = 0; i < used_.load(std::memory_order_relaxed); ++i) {
        if (entries_[i].registration.use_count() == 1 &&
            (oldest == max_entries || entries_[i].last_use < entries_[oldest].last_use)) {
            oldest = i;
        }
    }
    if (oldest == max_entries) return false;
    drop(oldest);
    return true;
}

void RegistrationCache::drop(std::size_t index) {
    if (!entries_[index].registration) return;
    watches_[index].end.store(0, std::memory_order_relaxed);
    cached_bytes_ -= entries_[index].registration->bytes_;
    entries_[index].registration.reset();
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
    for (std::size_t i = 0; i < max_entries; ++i) {
        if (entries_[i].registration == registration) drop(i);
    }
}

void RegistrationCache::revoke_all(Access access) {
    for (auto next = live_.begin(); next != live_.end();) {
        const Registration* registration = (next++)->second;
        if (registration->access() == access) revoke(registration->key());
    }
}

}  // namespace qpchain::verbs

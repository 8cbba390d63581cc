// Registering memory is slow, so registrations of the application's buffers are kept and reused.
//
// A registration pins physical pages. If the application unmaps them and maps others at the same
// address, reusing it would move the wrong bytes. The memory watcher therefore reports every
// release, from any thread and perhaps from inside free(). Its callback only notes the range, with
// no lock and no allocation; the entries in those ranges are dropped before any lookup.
#pragma once

#include <array>
#include <list>
#include <map>
#include <unordered_map>

#include "transport/verbs/device.hpp"
#include "transport/verbs/released_pages.hpp"

namespace qpchain::verbs {

class Registration;
class RegistrationCache;

// What Transport::register_memory returns.
class VerbsRegion : public MemoryRegion {
public:
    // On the port of the transport that returned it.
    virtual const Registration& first() const = 0;
    // On the port of a further rail; null if it is not registered there.
    virtual const Registration* on_rail(const RegistrationCache& /*cache*/) const {
        return nullptr;
    }
};

// Covers exactly the bytes asked for, so a peer with its key can reach no neighbours.
class Registration final : public VerbsRegion,
                           public std::enable_shared_from_this<Registration>,
                           Immovable {
public:
    Registration(RegistrationCache& cache, Handle<ibv_mr> region, Bytes memory, Access access);
    ~Registration() override;

    Bytes remote_key() const override { return bytes_of(remote_key_); }
    bool serves_as_source() const override;
    const Registration& first() const override { return *this; }
    bool belongs_to(const RegistrationCache& cache) const { return &cache == &cache_; }
    std::uint32_t key() const { return remote_key_; }
    std::uint32_t local_key() const { return local_key_; }
    Access access() const { return access_; }
    std::uint64_t end() const { return begin_ + bytes_; }
    // False for everything once revoked.
    bool covers(std::uint64_t address, std::uint64_t bytes) const {
        return region_ && address >= begin_ && bytes <= bytes_ &&
               address - begin_ <= bytes_ - bytes;
    }

private:
    friend class RegistrationCache;

    RegistrationCache& cache_;
    Handle<ibv_mr> region_;
    std::uint64_t begin_;
    std::uint64_t bytes_;
    // Copies, since a call may still hold this after it has been revoked.
    std::uint32_t local_key_;
    std::uint32_t remote_key_;
    Access access_;
};

class RegistrationCache : Immovable {
public:
    // Where peers pull what is written to them, it is sources that need remote access.
    enum class Transfer : std::uint8_t { push, pull };

    RegistrationCache(Device& device, MemoryWatcher* watcher, Transfer transfer,
                      TransportCounters& counters);
    ~RegistrationCache();

    // Null if the memory cannot be registered.
    std::shared_ptr<Registration> acquire(Bytes memory, Access access);
    // Registers outside the cache, evicting entries if that helps. Throws an Error.
    Handle<ibv_mr> pin(Bytes memory, int flags);
    // Unpins what the application has released.
    void drop_released();

    // Learns whether pages that were pinned outside the cache have been released. It misses that if
    // there is no watcher, or if that can only say that any page may have gone.
    class Watch : Immovable {
    public:
        Watch(RegistrationCache& cache, Bytes memory)
            : cache_(cache),
              memory_(memory),
              place_(cache.watches_.insert(cache.watches_.end(), this)) {}
        ~Watch() { cache_.watches_.erase(place_); }

        bool has_seen_release() const {
            cache_.drop_released();
            return has_seen_release_;
        }

    private:
        friend class RegistrationCache;

        RegistrationCache& cache_;
        Bytes memory_;
        std::list<Watch*>::iterator place_;
        bool has_seen_release_ = false;
    };

    // Any live registration, cached or not; null if there is none.
    std::shared_ptr<Registration> find(std::uint32_t key) const;
    // Ends the device's access at once, though references remain.
    void revoke(std::uint32_t key);
    void revoke_all(Access access);

private:
    friend class Registration;

    struct Entry {
        std::shared_ptr<Registration> registration;
        bool was_spared = false;  // by eviction, since it was last asked for
    };
    using Entries = std::list<Entry>;
    // By first address. No range in an index contains another, so their ends ascend too.
    using Index = std::map<std::uintptr_t, Entries::iterator>;

    static void on_release(void* context, const void* address, std::size_t bytes);
    Index& index_of(Access access) { return indexes_[static_cast<std::size_t>(access)]; }
    int flags_for(Access access) const;
    std::uint64_t pinned_bytes(const Registration& registration) const;
    std::shared_ptr<Registration> look_up(Bytes memory, Access access);
    void remember(const std::shared_ptr<Registration>& registration);
    bool evict_one();
    void drop(Entries::iterator entry);

    Device& device_;
    TransportCounters& counters_;
    MemoryWatcher* watcher_ = nullptr;  // null if nothing may be cached
    Transfer transfer_;
    bool relaxes_ordering_;
    std::uint64_t byte_limit_;
    std::uintptr_t page_bytes_;
    std::uint64_t cached_bytes_ = 0;
    std::unordered_map<std::uint32_t, Registration*> live_;
    std::list<Watch*> watches_;
    Entries entries_;               // the least recently used first
    std::array<Index, 2> indexes_;  // one for each Access
    ReleasedPages released_{page_bytes_};
};

}  // namespace qpchain::verbs

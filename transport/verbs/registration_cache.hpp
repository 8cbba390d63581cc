// Registering memory is slow, so registrations of the application's buffers are kept and reused.
//
// A registration pins physical pages. If the application unmaps them and maps others at the same
// address, reusing it would move the wrong bytes. The memory watcher therefore reports every
// release, from any thread and perhaps from inside free(). Its callback only marks the entries
// of a fixed table, with no lock and no allocation; marked entries are dropped before any lookup.
#pragma once

#include <array>
#include <atomic>
#include <unordered_map>

#include "transport/verbs/device.hpp"

namespace qpchain::verbs {

class RegistrationCache;

// Covers exactly the bytes asked for, so a peer with its key can reach no neighbours.
class Registration final : public MemoryRegion,
                           public std::enable_shared_from_this<Registration>,
                           Immovable {
public:
    Registration(RegistrationCache& cache, Handle<ibv_mr> region, Bytes memory, Access access);
    ~Registration() override;

    Bytes remote_key() const override { return bytes_of(remote_key_); }
    std::uint32_t key() const { return remote_key_; }
    std::uint32_t local_key() const { return region_->lkey; }
    Access access() const { return access_; }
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
    // Registers outside the cache, giving up idle entries if that helps. Throws an Error.
    Handle<ibv_mr> pin(Bytes memory, int flags);
    // Unpins what the application has released.
    void drop_released();

    // Any live registration, cached or not; null if there is none.
    std::shared_ptr<Registration> find(std::uint32_t key) const;
    // Ends the device's access at once, though references remain.
    void revoke(std::uint32_t key);
    void revoke_all(Access access);

private:
    friend class Registration;

    static constexpr std::size_t max_entries = 256;

    // The part of an entry that the watcher's callback touches.
    struct Watch {
        std::atomic<std::uintptr_t> begin{0};
        std::atomic<std::uintptr_t> end{0};
        std::atomic<bool> released{false};
    };
    struct Entry {
        std::shared_ptr<Registration> registration;
        std::uint64_t last_use = 0;
    };

    static void on_release(void* context, const void* address, std::size_t bytes);
    int flags_for(Access access) const;
    void remember(const std::shared_ptr<Registration>& registration);
    bool evict_oldest_idle();
    void drop(std::size_t index);

    Device& device_;
    TransportCounters& counters_;
    MemoryWatcher* watcher_ = nullptr;  // null if nothing may be cached
    Transfer transfer_;
    std::uint64_t byte_limit_;
    std::uintptr_t page_bytes_;
    std::uint64_t cached_bytes_ = 0;
    std::uint64_t clock_ = 0;
    std::unordered_map<std::uint32_t, Registration*> live_;
    std::array<Entry, max_entries> entries_;
    std::array<Watch, max_entries> watches_;
    std::atomic<std::size_t> used_{0};  // no entry from here on has ever been filled
    std::atomic<bool> any_released_{false};
};

}  // namespace qpchain::verbs

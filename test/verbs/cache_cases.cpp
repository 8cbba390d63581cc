// The registration cache. That it survives remapping is among the device checks.
#include <sys/resource.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using namespace contract;

constexpr std::size_t block = 16 * KiB;

class Cached {
public:
    explicit Cached(std::uint64_t cache_bytes = GiB, bool watcher_accepts = true)
        : setup(start_model(mode_named("rc-classic"))), memory_(8 * MiB) {
        setup.options.cache_bytes = cache_bytes;
        setup.watcher.accepts = watcher_accepts;
        setup.watcher.also = nullptr;
        transport = setup.subject().open(0);
    }

    Bytes piece(std::size_t index, std::size_t bytes = block) const {
        const std::size_t skew = -reinterpret_cast<std::uintptr_t>(memory_.data()) % block;
        return Bytes(memory_).subspan(skew + index * block, bytes);
    }
    MemoryHandle hold(Bytes memory, Access access = Access::local_read) const {
        return transport->register_memory(memory, access);
    }
    bool hits(Bytes memory, Access access = Access::local_read) const {
        const std::uint64_t before = model::counts().registrations;
        expect(hold(memory, access) != nullptr, "cannot register");
        return model::counts().registrations == before;
    }

    Setup setup;
    std::unique_ptr<Transport> transport;

private:
    Blob memory_;
};

void hits_need_range_and_access() {
    const Cached cache;
    expect(!cache.hits(cache.piece(0)) && cache.hits(cache.piece(0)), "no hit on a repeat");
    expect(cache.hits(cache.piece(0).subspan(5, 100)), "no hit on a part");
    expect(!cache.hits(cache.piece(0, block + 1)), "a hit on more than was registered");
    expect(!cache.hits(cache.piece(0), Access::remote_write), "a source served as a target");
    expect(!cache.hits(cache.piece(3), Access::remote_write) && cache.hits(cache.piece(3)),
           "a target did not serve as a source");
    const TransportCounters& counters = cache.transport->counters();
    expect(counters.registrations == 4 && counters.registration_hits == 3, "wrong counters");
}

void nothing_is_kept_without_leave() {
    for (const bool off : {true, false}) {
        const Cached cache(off ? 0 : GiB, off);
        expect(!cache.hits(cache.piece(0)) && !cache.hits(cache.piece(0)), "a hit");
        expect(model::counts().regions == 0, "a registration outlived its use");
    }
}

void shared_libraries_are_not_kept() {
    const Cached cache;
    const Bytes in_libc(reinterpret_cast<const std::byte*>(stdin), 16);
    expect(!cache.hits(in_libc) && !cache.hits(in_libc), "dlclose would leave this stale");
}

void oldest_idle_entry_goes() {
    const Cached cache(3 * block);
    const MemoryHandle busy = cache.hold(cache.piece(0));
    for (const std::size_t index : {1, 2, 1, 3}) cache.hold(cache.piece(index));
    expect(model::counts().regions == 3, "the limit was passed");
    expect(cache.hits(cache.piece(0)) && cache.hits(cache.piece(1)) && !cache.hits(cache.piece(2)),
           "the wrong entry went");
    expect(!cache.hits(cache.piece(4, 4 * block)) && model::counts().regions == 3,
           "a buffer over the limit was kept, or emptied the cache");
}

void entries_are_bounded() {
    const Cached cache;
    for (std::size_t index = 0; index < 400; ++index) cache.hold(cache.piece(index));
    expect(model::counts().regions == 256 && cache.hits(cache.piece(399)), "not the newest 256");
}

void release_unpins_only_its_pages() {
    const Cached cache;
    const MemoryHandle busy = cache.hold(cache.piece(1));
    for (const std::size_t index : {0, 2, 3}) cache.hold(cache.piece(index));
    cache.setup.watcher.release(cache.piece(1).data(), 2 * block);
    std::vector<PeerId> ready_peers;
    cache.transport->poll(ready_peers);
    expect(model::counts().regions == 3, "polling did not unpin what was released and idle");
    expect(cache.hits(cache.piece(0)) && cache.hits(cache.piece(3)), "a neighbour was dropped");
    expect(!cache.hits(cache.piece(1)), "a released entry that is still held was reused");
}

void releases_from_another_thread() {
    const Cached cache(8 * block);
    std::atomic<bool> stop{false};
    std::thread other([&] {
        while (!stop.load()) cache.setup.watcher.release(cache.piece(20).data(), block);
    });
    bool stale = false;
    for (std::size_t round = 0; round < 2000; ++round) {
        cache.hold(cache.piece(20));
        cache.hold(cache.piece(round % 12));
        cache.setup.watcher.release(cache.piece(round % 12).data(), block);
        stale |= cache.hits(cache.piece(round % 12));
    }
    stop.store(true);
    other.join();
    expect(!stale, "a release was lost among another thread's");
}

void locked_memory_limit_is_named_once() {
    rlimit saved{};
    getrlimit(RLIMIT_MEMLOCK, &saved);
    const rlimit lowered{64 * KiB, saved.rlim_max};
    expect(setrlimit(RLIMIT_MEMLOCK, &lowered) == 0, "cannot lower the limit");
    const std::shared_ptr<void> restore(nullptr, [&](void*) { setrlimit(RLIMIT_MEMLOCK, &saved); });

    const Cached cache;
    model::limit_locked_bytes(0, 64 * KiB);
    for (std::size_t index = 0; index < 10; ++index) {
        expect(cache.hold(cache.piece(index)) != nullptr, "idle entries were not given up");
    }
    expect(cache.setup.warnings.empty(), "a warning though nothing failed");
    expect(!cache.hold(cache.piece(0, MiB)) && !cache.hold(cache.piece(1, MiB)), "over the limit");
    const QpAttributes large{.label = "regular", .receive_depth = 64, .buffer_bytes = 8 * KiB};
    expect_contains(error_of([&] { cache.transport->create_receive_queue(large); }), "ulimit -l");
    expect(cache.setup.warnings.size() == 1, "not exactly one warning");
    expect_contains(cache.setup.warnings[0], "locked-memory limit (ulimit -l) is 64 KiB");
}

}  // namespace

std::vector<Case> cache_cases() {
    return {{"hits_need_range_and_access", hits_need_range_and_access},
            {"nothing_is_kept_without_leave", nothing_is_kept_without_leave},
            {"shared_libraries_are_not_kept", shared_libraries_are_not_kept},
            {"oldest_idle_entry_goes", oldest_idle_entry_goes},
            {"entries_are_bounded", entries_are_bounded},
            {"release_unpins_only_its_pages", release_unpins_only_its_pages},
            {"releases_from_another_thread", releases_from_another_thread},
            {"locked_memory_limit_is_named_once", locked_memory_limit_is_named_once}};
}

}  // namespace qpchain::verbs_test

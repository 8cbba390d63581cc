// The registration cache. That it survives remapping is among the device checks.
#include <sys/resource.h>

#include <atomic>
#include <cstdio>
#include <limits>
#include <thread>

#include "support/cpu.hpp"
#include "test/unit/harness/cases.hpp"
#include "test/verbs/on_model.hpp"

namespace qpchain::verbs_test {
namespace {

using unit::expect_text;

using namespace contract;

// No two blocks share a page.
const std::size_t block = std::max(16 * KiB, page_size());

class Cached {
public:
    explicit Cached(std::uint64_t cache_bytes = GiB, bool watcher_accepts = true,
                    std::size_t blocks = 512)
        : setup(start_model(mode_named("rc-classic"))), memory_(blocks * block + block) {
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
        EXPECT(hold(memory, access) != nullptr, "cannot register");
        return model::counts().registrations == before;
    }

    Setup setup;
    std::unique_ptr<Transport> transport;

private:
    Blob memory_;
};

TEST_CASE(hits_need_range_and_access) {
    const Cached cache;
    EXPECT(!cache.hits(cache.piece(0)) && cache.hits(cache.piece(0)), "no hit on a repeat");
    EXPECT(cache.hits(cache.piece(0).subspan(5, 100)), "no hit on a part");
    EXPECT(!cache.hits(cache.piece(0, block + 1)), "a hit on more than was registered");
    EXPECT(!cache.hits(cache.piece(0), Access::remote_write), "a source served as a target");
    EXPECT(!cache.hits(cache.piece(3), Access::remote_write) && cache.hits(cache.piece(3)),
           "a target did not serve as a source");
    const TransportCounters& counters = cache.transport->counters();
    EXPECT(counters.registrations == 4 && counters.registration_hits == 3, "wrong counters");
}

TEST_CASE(nothing_is_kept_without_leave) {
    for (const bool off : {true, false}) {
        const Cached cache(off ? 0 : GiB, off);
        EXPECT(!cache.hits(cache.piece(0)) && !cache.hits(cache.piece(0)), "a hit");
        EXPECT(model::counts().regions == 0, "a registration outlived its use");
    }
}

TEST_CASE(shared_libraries_are_not_kept) {
    const Cached cache;
    const Bytes in_libc(reinterpret_cast<const std::byte*>(stdin), 16);
    EXPECT(!cache.hits(in_libc) && !cache.hits(in_libc), "dlclose would leave this stale");
}

TEST_CASE(oldest_idle_entry_goes) {
    const Cached cache(3 * block);
    const MemoryHandle busy = cache.hold(cache.piece(0));
    for (const std::size_t index : {1, 2, 1, 3}) cache.hold(cache.piece(index));
    EXPECT(model::counts().regions == 3, "the limit was passed");
    EXPECT(cache.hits(cache.piece(0)) && cache.hits(cache.piece(1)) && !cache.hits(cache.piece(2)),
           "the wrong entry went");
    EXPECT(!cache.hits(cache.piece(4, 4 * block)) && model::counts().regions == 3,
           "a buffer over the limit was kept, or emptied the cache");
}

TEST_CASE(thousands_of_buffers_all_hit) {
    constexpr std::size_t buffers = 4000;
    const Cached cache(buffers * block, true, buffers);
    for (const bool is_repeat : {false, true, true}) {
        for (std::size_t index = 0; index < buffers; ++index)
            EXPECT_EQUAL(cache.hits(cache.piece(index)), is_repeat);
    }
}

TEST_CASE(a_tiny_range_counts_as_its_pages) {
    const Cached cache(10 * page_size());
    for (std::size_t index = 0; index < 400; ++index) cache.hold(cache.piece(0).subspan(index, 1));
    EXPECT_EQUAL(model::counts().regions, 10);
}

TEST_CASE(busy_entries_do_not_break_the_limit) {
    const Cached cache(3 * block);
    std::vector<MemoryHandle> busy(20);
    for (std::size_t index = 0; index < busy.size(); ++index)
        busy[index] = cache.hold(cache.piece(index));
    EXPECT_EQUAL(model::counts().regions, 20);
    busy.clear();
    EXPECT_EQUAL(model::counts().regions, 3);
}

// The reference is a list of every range that was registered and has not been released since.
TEST_CASE(overlapping_ranges_hit_until_a_page_of_theirs_is_released) {
    unit::for_seeds(12, [](std::uint64_t seed) {
        const Cached cache;
        std::vector<std::pair<std::size_t, std::size_t>> valid;
        for (std::uint64_t turn = 0; turn < 600; ++turn) {
            const std::uint64_t roll = mix(seed, turn);
            const std::size_t begin = roll % 40;
            const std::size_t end = begin + 1 + (roll >> 8) % 6;
            const Bytes memory = cache.piece(begin, (end - begin) * block);
            if ((roll >> 16) % 5 == 0) {
                cache.setup.watcher.release(memory.data(), memory.size());
                std::erase_if(
                    valid, [&](auto range) { return range.first < end && begin < range.second; });
                continue;
            }
            const bool is_covered = std::any_of(valid.begin(), valid.end(), [&](auto range) {
                return range.first <= begin && end <= range.second;
            });
            EXPECT_EQUAL(cache.hits(memory), is_covered);
            if (is_covered) continue;
            std::erase_if(valid,
                          [&](auto range) { return begin <= range.first && range.second <= end; });
            valid.emplace_back(begin, end);
        }
    });
}

TEST_CASE(no_release_is_lost_among_thousands) {
    constexpr std::size_t buffers = 3000;
    const Cached cache(GiB, true, buffers);
    const auto release = [&](std::size_t index) {
        cache.setup.watcher.release(cache.piece(index).data(), 1);
    };
    for (std::size_t index = 0; index < buffers; ++index) cache.hold(cache.piece(index));
    for (std::size_t turn = 0; turn < 5000; ++turn) release(1 + turn % 300);
    EXPECT(cache.hits(cache.piece(0)), "repeated releases emptied the cache");
    for (std::size_t index = 0; index < buffers; ++index) release(index);
    for (std::size_t index = 0; index < buffers; ++index) EXPECT(!cache.hits(cache.piece(index)));
    cache.setup.watcher.release(nullptr, std::numeric_limits<std::ptrdiff_t>::max());
    EXPECT(!cache.hits(cache.piece(0)), "an entry outlived the release of everything");
}

TEST_CASE(release_unpins_only_its_pages) {
    const Cached cache;
    const MemoryHandle busy = cache.hold(cache.piece(1));
    for (const std::size_t index : {0, 2, 3}) cache.hold(cache.piece(index));
    cache.setup.watcher.release(cache.piece(1).data(), 2 * block);
    std::vector<PeerId> ready_peers;
    cache.transport->poll(ready_peers);
    EXPECT(model::counts().regions == 3, "polling did not unpin what was released and idle");
    EXPECT(cache.hits(cache.piece(0)) && cache.hits(cache.piece(3)), "a neighbour was dropped");
    EXPECT(!cache.hits(cache.piece(1)), "a released entry that is still held was reused");
}

TEST_CASE(releases_from_another_thread) {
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
    EXPECT(!stale, "a release was lost among another thread's");
}

TEST_CASE(locked_memory_limit_is_named_once) {
    rlimit saved{};
    getrlimit(RLIMIT_MEMLOCK, &saved);
    const rlimit lowered{64 * KiB, saved.rlim_max};
    EXPECT(setrlimit(RLIMIT_MEMLOCK, &lowered) == 0, "cannot lower the limit");
    const std::shared_ptr<void> restore(nullptr, [&](void*) { setrlimit(RLIMIT_MEMLOCK, &saved); });

    const Cached cache;
    model::limit_locked_bytes(0, 64 * KiB);
    for (std::size_t index = 0; index < 10; ++index) {
        EXPECT(cache.hold(cache.piece(index)) != nullptr, "idle entries were not given up");
    }
    EXPECT(cache.setup.warnings.empty(), "a warning though nothing failed");
    EXPECT(!cache.hold(cache.piece(0, MiB)) && !cache.hold(cache.piece(1, MiB)), "over the limit");
    const QpAttributes large{.label = "regular", .receive_depth = 64, .buffer_bytes = 8 * KiB};
    expect_text(ordinary_error_of([&] { cache.transport->create_receive_queue(large); }),
                "ulimit -l");
    EXPECT(cache.setup.warnings.size() == 1, "not exactly one warning");
    expect_text(cache.setup.warnings[0], "locked-memory limit (ulimit -l) is 64 KiB");
}

}  // namespace

}  // namespace qpchain::verbs_test

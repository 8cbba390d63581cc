// The scheduler alone, with tasks that only count their turns.
#include <deque>

#include "engine/host/scheduler.hpp"
#include "test/unit/harness/cases.hpp"

namespace qpchain::unit {
namespace {

struct Credits {
    WaitQueue waiters;
    std::uint64_t available = 0;
    std::uint64_t turns = 0;
    std::uint64_t calls_ended = 0;
};

// One task, which spends a credit for each of its bytes.
class Spender final : public TaskGraph {
public:
    Spender(Scheduler& scheduler, const Chain& chain, Credits& credits)
        : TaskGraph(scheduler), bytes_(chain.tasks[0].bytes), credits_(credits) {
        begin(chain);
    }

private:
    bool advance(TaskId id) noexcept override {
        ++credits_.turns;
        if (credits_.available == 0) {
            wait_in(credits_.waiters);
            return false;
        }
        --credits_.available;
        set_done(id, done(id) + 1);
        if (done(id) == bytes_) finish(id);
        return true;
    }

    bool conclude() noexcept override {
        ++credits_.calls_ended;
        return true;
    }

    std::uint64_t bytes_;
    Credits& credits_;
};

Chain one_task_of(std::uint64_t bytes) {
    Chain chain;
    chain.tasks.emplace_back().bytes = bytes;
    return chain;
}

TEST_CASE(a_call_takes_as_many_turns_however_many_wait_beside_it) {
    const Chain chain = one_task_of(4);
    for (const std::uint64_t calls : {10U, 10'000U}) {
        Scheduler scheduler;
        Credits credits;
        std::deque<Spender> spenders;
        for (std::uint64_t call = 0; call < calls; ++call)
            scheduler.run(spenders.emplace_back(scheduler, chain, credits));
        for (std::uint64_t pass = 0; pass < 8 * calls; ++pass) {
            credits.available += pass % 2;
            scheduler.advance();
        }
        EXPECT_EQUAL(credits.calls_ended, calls);
        // Its first, one on each of its eight passes, and one as the call before it ends.
        EXPECT(credits.turns <= 10 * calls);
    }
}

TEST_CASE(a_long_message_does_not_starve_a_short_one_behind_it) {
    const Chain long_chain = one_task_of(1'000'000);
    const Chain short_chain = one_task_of(1);
    Scheduler scheduler;
    Credits credits;
    Spender first(scheduler, long_chain, credits);
    Spender second(scheduler, short_chain, credits);
    scheduler.run(first);
    scheduler.run(second);
    for (int pass = 0; pass < 100; ++pass) {
        credits.available = 1;
        scheduler.advance();
    }
    EXPECT(second.is_finished(0));
}

}  // namespace
}  // namespace qpchain::unit

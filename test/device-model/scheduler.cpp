// Decides when the devices work, and on which queue pair.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <thread>

#include "test/device-model/objects.hpp"

namespace qpchain::device_model {
namespace {

// Moves the devices whenever a whole period passes in which nobody else has.
class DeviceThread {
public:
    ~DeviceThread() { stop(); }

    void start() {
        if (thread_.joinable()) return;
        stopping_ = false;
        thread_ = std::thread([this] { run(); });
    }

    void stop() {
        stopping_ = true;
        if (thread_.joinable()) thread_.join();
    }

private:
    static constexpr unsigned period_us = 500;
    void run() const;

    std::thread thread_;
    std::atomic<bool> stopping_ = false;
};

// Made after the fabric, and so stopped before the fabric goes at exit.
DeviceThread& device_thread() {
    fabric();
    static DeviceThread thread;
    return thread;
}

std::uint64_t now_us() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<std::uint64_t>(time.tv_sec) * 1000000 +
           static_cast<std::uint64_t>(time.tv_nsec) / 1000;
}

// The InfiniBand encoding of min_rnr_timer: 10, 20, 30, 40, 60, 80, 120 us and so on; 0 follows 31.
std::uint64_t rnr_delay_us(unsigned code) {
    if (code == 1) return 10;
    const unsigned rank = code == 0 ? 32 : code;
    return std::uint64_t{rank % 2 == 0 ? 20U : 30U} << (rank / 2 - 1);
}

// Gives the queue pair at `position` a turn of up to `requests`. True if it did any.
bool serve(std::size_t position, std::uint64_t requests) {
    std::vector<QueuePair*>& scheduled = fabric().scheduled;
    QueuePair& queue_pair = *scheduled[position];
    std::uint64_t done = 0;
    while (done < requests && execute_next(queue_pair)) ++done;
    if (done < requests && queue_pair.requests.empty()) {
        queue_pair.scheduled = false;
        scheduled[position] = scheduled.back();
        scheduled.pop_back();
    }
    return done > 0;
}

// Looking at every register at every poll would be quadratic in the number of ranks. A poller's
// own are seen at once, and the others a few at a time.
void notice_some_doorbells(Context* poller) {
    constexpr std::size_t others = 16;
    Fabric& state = fabric();
    const std::size_t all = state.direct_queue_pairs.size();
    for (std::size_t i = 0; i < (poller ? std::min(all, others) : all); ++i) {
        notice_doorbell(*state.direct_queue_pairs[state.next_to_scan++ % all]);
    }
    if (!poller) return;
    for (QueuePair* queue_pair : poller->direct_queue_pairs) notice_doorbell(*queue_pair);
}

void do_all_work() {
    Fabric& state = fabric();
    if (state.held) return;
    notice_some_doorbells(nullptr);
    for (CompletionQueue* queue : state.direct_completion_queues) notice_arming(*queue);
    for (bool moved = true; moved;) {
        moved = false;
        for (std::size_t i = state.scheduled.size(); i-- > 0;) moved |= serve(i, 8);
    }
}

void DeviceThread::run() const {
    std::uint64_t steps_seen = 0;
    while (!stopping_) {
        usleep(period_us);
        const auto lock = lock_fabric();
        if (fabric().steps == steps_seen) {
            fabric().steps += fabric().contexts;
            do_all_work();
        }
        steps_seen = fabric().steps;
    }
}

}  // namespace

void schedule(QueuePair& queue_pair) {
    if (queue_pair.scheduled) return;
    queue_pair.scheduled = true;
    fabric().scheduled.push_back(&queue_pair);
}

void take_step(Context* poller) {
    Fabric& state = fabric();
    if (state.held) return;
    ++state.steps;
    notice_some_doorbells(poller);
    if (state.scheduled.empty() || random_below(4) == 0) return;
    for (CompletionQueue* queue : state.direct_completion_queues) notice_arming(*queue);
    const std::size_t turns = std::min<std::size_t>(1 + state.scheduled.size() / 4, 16);
    for (std::size_t turn = 0; turn < turns && !state.scheduled.empty(); ++turn) {
        serve(random_below(state.scheduled.size()), 1 + random_below(8));
    }
}

void keep_moving_for_sleepers() {
    device_thread().start();
}

void stop_device_thread() {
    device_thread().stop();
}

// A retry takes the time that the receiver asked for, but also a number of polls for each process:
// a test that loses the CPU for a while must not fail for it.
bool out_of_rnr_retries(Request& request, unsigned retries, unsigned timer_code) {
    constexpr std::uint64_t polls_per_retry = 32;
    if (request.waiting_since_step == 0) {
        ++fabric().counts.receiver_not_ready;
        request.waiting_since_step = fabric().steps;
        request.waiting_since_us = now_us();
    }
    if (retries == rnr_retry_forever) return false;
    const std::uint64_t steps = fabric().steps - request.waiting_since_step;
    return steps >= retries * polls_per_retry * fabric().contexts &&
           now_us() - request.waiting_since_us >= retries * rnr_delay_us(timer_code);
}

void step() {
    const auto lock = lock_fabric();
    take_step(nullptr);
}

void settle() {
    const auto lock = lock_fabric();
    do_all_work();
}

void settle_at_random() {
    const auto lock = lock_fabric();
    const std::vector<QueuePair*>& scheduled = fabric().scheduled;
    notice_some_doorbells(nullptr);
    for (bool moved = true; moved;) {
        moved = false;
        for (std::size_t turns = scheduled.size(); turns > 0 && !scheduled.empty(); --turns)
            moved |= serve(random_below(scheduled.size()), 1 + random_below(3));
        // The draws may have missed the only queue that can move.
        for (std::size_t i = scheduled.size(); !moved && i-- > 0;) moved = serve(i, 1);
    }
}

void hold(bool held) {
    const auto lock = lock_fabric();
    fabric().held = held;
}

}  // namespace qpchain::device_model

#include "engine/host/progress_thread.hpp"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>

#include "support/cpu.hpp"
#include "support/error.hpp"

namespace qpchain {
namespace {

constexpr std::int64_t shortest_nap_us = 20;
constexpr std::int64_t longest_nap_us = 1000;
// With a processor of its own, the thread polls this long before it naps; otherwise briefly.
constexpr std::int64_t spare_spin_us = 2000;
constexpr std::int64_t shared_spin_us = 100;
constexpr std::int64_t linger_us = 20'000;

std::int64_t monotonic_microseconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000 + now.tv_nsec / 1000;
}

// A new thread inherits its maker's mask, and the application's signals are not for this one.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t all;
        sigfillset(&all);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
        pthread_sigmask(SIG_SETMASK, &all, &saved_);
    }
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

private:
    sigset_t saved_{};
};

}  // namespace

ProgressThread::ProgressThread(BackgroundWork& work, ThreadPlacement placement)
    : work_(work), placement_(std::move(placement)), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!bell_) throw system_failure("eventfd");
    descriptors_.reserve(8);
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { serve(); });
    pthread_setname_np(thread_.native_handle(), "qpchain");
}

ProgressThread::~ProgressThread() {
    // Relaxed: the bell orders it.
    stopping_.store(true, std::memory_order_relaxed);
    wake();
    thread_.join();
}

void ProgressThread::wake() const {
    eventfd_write(bell_.get(), 1);
}

void ProgressThread::notify(bool urgent) {
    // Relaxed: only a hint about when to nap.
    visits_at_start_.store(work_.caller_visits(), std::memory_order_relaxed);
    // Sequentially consistent, with the pair in rest(): either the thread sees this start, or we
    // see that it is resting.
    starts_.fetch_add(1);
    const State state = state_.load();
    if (state == State::asleep || (state == State::napping && urgent)) {
        // Saves further starts the system call until the thread has run.
        state_.store(State::working, std::memory_order_relaxed);
        wake();
    }
}

void ProgressThread::settle_in() {
    // Naps are far shorter than the default slack of 50 microseconds.
    prctl(PR_SET_TIMERSLACK, 2000UL);
    cpu_set_t processors;
    CPU_ZERO(&processors);
    for (const unsigned processor : placement_.processors) CPU_SET(processor, &processors);
    const bool misplaced =
        !placement_.processors.empty() && sched_setaffinity(0, sizeof processors, &processors) != 0;
    has_processor_ = placement_.dedicated && !misplaced;
    if (!has_processor_) {
        // A batch thread does not preempt its rank when woken, so the call that starts a chain
        // returns at once, and the thread runs when the rank blocks or its time is up.
        const sched_param priority{};
        pthread_setschedparam(pthread_self(), SCHED_BATCH, &priority);
    }
}

bool ProgressThread::rest(std::int64_t microseconds, std::uint64_t starts_seen) {
    state_.store(microseconds < 0 ? State::asleep : State::napping);
    std::array<pollfd, 8> watched{{{bell_.get(), POLLIN, 0}}};
    nfds_t count = 1;
    for (const int descriptor : descriptors_) {
        if (count < watched.size()) watched[count++] = {descriptor, POLLIN, 0};
    }
    descriptors_.clear();
    const timespec limit{0, microseconds * 1000};
    const bool woken =
        starts_.load() == starts_seen &&
        ppoll(watched.data(), count, microseconds < 0 ? nullptr : &limit, nullptr) > 0;
    state_.store(State::working, std::memory_order_relaxed);
    if (watched[0].revents != 0) {
        eventfd_t rings = 0;
        eventfd_read(bell_.get(), &rings);
        // If the rank's time slice was up, the wake-up has stopped it inside its start call.
        if (!has_processor_) sched_yield();
    }
    return woken;
}

void ProgressThread::serve() {
    settle_in();
    const std::int64_t spin_us = has_processor_ ? spare_spin_us : shared_spin_us;
    std::uint64_t starts_seen = 0;
    std::uint64_t visits_seen = 0;
    std::int64_t last_start = monotonic_microseconds();
    std::int64_t last_event = last_start;
    std::int64_t nap = shortest_nap_us;

    while (!stopping_.load(std::memory_order_relaxed)) {
        const std::int64_t now = monotonic_microseconds();
        if (const std::uint64_t starts = starts_.load(); starts != starts_seen) {
            starts_seen = starts;
            visits_seen = visits_at_start_.load(std::memory_order_relaxed);
            last_start = last_event = now;
        }
        // A caller that polls has taken the work over.
        const std::uint64_t visits = work_.caller_visits();
        const bool caller_is_polling = std::exchange(visits_seen, visits) != visits;
        const auto finding = caller_is_polling ? BackgroundWork::Finding::waiting : work_.work();

        if (finding == BackgroundWork::Finding::worked) {
            last_event = monotonic_microseconds();
            nap = shortest_nap_us;
        } else if (finding == BackgroundWork::Finding::nothing && now - last_start > linger_us) {
            rest(-1, starts_seen);
            nap = shortest_nap_us;
        } else if (finding == BackgroundWork::Finding::nothing || caller_is_polling) {
            rest(has_processor_ ? 5 * shortest_nap_us : longest_nap_us, starts_seen);
        } else if (now - last_event < spin_us) {
            if (!has_processor_) sched_yield();
            spin_hint();
        } else if (work_.arm(descriptors_)) {
            if (rest(nap, starts_seen)) last_event = monotonic_microseconds();
            nap = std::min(nap + nap / 2, longest_nap_us);
        } else {
            descriptors_.clear();
            last_event = now;
        }
    }
}

}  // namespace qpchain

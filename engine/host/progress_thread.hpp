// The thread that advances started calls while the application computes.
//
// It has three states. It works while a call is moving. It naps, on a timer and on the transports'
// descriptors, while calls wait for peers or for a caller that has taken them over, and for a
// moment after the last has ended, so that a stream of short calls needs no wake-ups. Otherwise
// it sleeps until notified.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "support/file_descriptor.hpp"

namespace qpchain {

struct ThreadPlacement {
    // By the system's numbers. If there are none, the thread shares its rank's.
    std::vector<unsigned> processors;
    // Nothing else of the job needs the processor that the thread gets.
    bool dedicated = false;
};

class BackgroundWork {
public:
    enum class Finding : std::uint8_t { nothing, waiting, worked };

    virtual ~BackgroundWork() = default;
    virtual Finding work() = 0;
    // Lists what to wait on. False if there is work after all.
    virtual bool arm(std::vector<int>& descriptors) = 0;
    // Changes whenever an application thread has polled.
    virtual std::uint64_t caller_visits() const = 0;
};

class ProgressThread {
public:
    // Throws if the thread cannot be made.
    ProgressThread(BackgroundWork& work, ThreadPlacement placement);
    ProgressThread(const ProgressThread&) = delete;
    ProgressThread& operator=(const ProgressThread&) = delete;
    ~ProgressThread();

    // A call has been started. Unless it is urgent, a napping thread finds it by itself.
    void notify(bool urgent);

private:
    enum class State : std::uint8_t { working, napping, asleep };

    void serve();
    void settle_in();
    // For ever if `microseconds` is negative. True if a descriptor ended it.
    bool rest(std::int64_t microseconds, std::uint64_t starts_seen);
    void wake() const;

    BackgroundWork& work_;
    const ThreadPlacement placement_;
    // It is dedicated, and the system has granted it. Only the thread uses this.
    bool has_processor_ = false;
    FileDescriptor bell_;
    std::vector<int> descriptors_;
    std::atomic<State> state_ = State::working;
    std::atomic<std::uint64_t> starts_ = 0;
    // caller_visits() as it was at the latest start.
    std::atomic<std::uint64_t> visits_at_start_ = 0;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

}  // namespace qpchain

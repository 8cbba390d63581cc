#include "transport/verbs/offload_checks.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace qpchain::verbs {
namespace {

using Work = OffloadRequest::Kind;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Two connected queues, a few words, and a source and a target.
class Loopback {
public:
    enum Word : std::uint8_t { spare, flag, other_flag, counter, word_count };

    Loopback(OffloadDevice& device, bool waits_on_data, std::uint64_t bytes)
        : device_(device),
          bytes_(std::min(bytes, device.longest_write())),
          memory_(device.allocate(source_offset + 2 * bytes_)) {
        const QpAttributes attributes{.label = "loopback",
                                      .send_depth = 512,
                                      .receive_depth = 2,
                                      .rnr_retry = 7,
                                      .rnr_timer = 1};
        sender = device.create_queue(attributes, waits_on_data, nullptr);
        receiver = device.create_queue(attributes, waits_on_data, nullptr);
        sender->connect(receiver->address());
        receiver->connect(sender->address());
    }
    Loopback(const Loopback&) = delete;
    Loopback& operator=(const Loopback&) = delete;
    ~Loopback() {
        sender.reset();
        receiver.reset();
    }

    OffloadRequest on(Work kind, Word word, std::uint64_t value = 0) const {
        const std::uint64_t offset = word * sizeof(std::uint64_t);
        const bool waits = kind == Work::await_flag || kind == Work::await_count;
        return {.kind = kind,
                .local = memory_->local + (waits ? offset : 0),
                .remote = memory_->remote + offset,
                .bytes = kind == Work::read ? sizeof(std::uint64_t) : 0,
                .value = value};
    }
    OffloadRequest fenced_write(Work kind) const {
        return {kind, true, memory_->local + source_offset,
                memory_->remote + (source_offset + bytes_), bytes_};
    }
    void post_gated_write() const {
        sender->add({.kind = Work::send});
        sender->add(on(Work::read, flag));
        sender->add(fenced_write(Work::write_notice));
        sender->ring();
    }

    void fill_source(std::uint8_t value) const {
        std::memset(memory_->data + source_offset, value, bytes_);
    }
    void raise_flag_by_cpu() const {
        std::memset(memory_->data + flag * sizeof(std::uint64_t), 1, sizeof(std::uint64_t));
    }
    void expect_target(std::uint8_t value, const char* otherwise) const {
        const std::span target(memory_->data + source_offset + bytes_, bytes_);
        if (std::ranges::count(target, std::byte{value}) != std::ssize(target))
            throw Error(otherwise);
    }

    // Polls count too, because a software device stands still while this process does.
    template <class Done>
    bool poll_until(Clock::duration limit, const Done& done) {
        const Clock::time_point end = Clock::now() + limit;
        for (unsigned polls = 0; !done(); ++polls) {
            if (polls >= 256 && Clock::now() >= end) return false;
            device_.poll();
            for (const OffloadQueue* queue : {sender.get(), receiver.get()}) {
                if (queue != nullptr && !queue->failure().empty()) throw Error(queue->failure());
            }
        }
        return true;
    }
    void finish(OffloadQueue& queue, const char* otherwise) {
        queue.ring();
        if (!poll_until(3s, [&] { return queue.completed() == queue.added(); }))
            throw Error(otherwise);
    }
    void expect_held(Clock::duration time, const char* otherwise) {
        sender->ring();
        if (poll_until(time, [&] { return sender->completed() == sender->added(); }))
            throw Error(otherwise);
    }
    void from_receiver(const OffloadRequest& request, unsigned times = 1) {
        for (unsigned i = 0; i < times; ++i) receiver->add(request);
        finish(*receiver, "a request that waits for nothing has not completed");
    }
    void open_gate(std::uint8_t value) {
        const std::uint64_t received = receiver->received() + 2;
        receiver->post_receives(2);
        if (!poll_until(3s, [&] { return receiver->received() == received; }))
            throw Error("a gate has not opened");
        expect_target(value, "the notice of a write has come before all its data");
        finish(*sender, "a gated write has not completed");
    }

    std::unique_ptr<OffloadQueue> sender;
    std::unique_ptr<OffloadQueue> receiver;

private:
    static constexpr std::uint64_t source_offset = word_count * sizeof(std::uint64_t);

    OffloadDevice& device_;
    std::uint64_t bytes_;
    std::unique_ptr<OffloadMemory> memory_;
};

// Read in the wrong byte order, 255 is more than 256.
void flag_holds_and_releases(Loopback& ends, Clock::duration hold) {
    ends.from_receiver(ends.on(Work::set_flag, Loopback::flag, 255));
    ends.fill_source(1);
    ends.sender->add(ends.on(Work::await_flag, Loopback::flag, 256));
    ends.sender->add(ends.fenced_write(Work::write));
    ends.expect_held(hold, "a wait for 256 has ended at 255");
    ends.expect_target(0, "a write has passed the wait before it");
    ends.fill_source(2);
    ends.from_receiver(ends.on(Work::set_flag, Loopback::flag, 256));
    ends.finish(*ends.sender, "a wait for 256 has not ended at 256");
    ends.expect_target(2, "a write has read its source before its wait ended");
    ends.sender->add(ends.on(Work::await_flag, Loopback::flag, 255));
    ends.finish(*ends.sender, "a wait for at least 255 has not ended at 256");
}

void counter_holds_and_releases(Loopback& ends, Clock::duration hold) {
    ends.sender->add(ends.on(Work::await_count, Loopback::counter, 256));
    ends.from_receiver(ends.on(Work::add, Loopback::counter), 255);
    ends.expect_held(hold, "a wait for a count of 256 has ended at 255");
    ends.from_receiver(ends.on(Work::add, Loopback::counter));
    ends.finish(*ends.sender, "a wait for a count of 256 has not ended at 256");
}

std::string time_for_each(Clock::time_point since, std::uint64_t count, std::string_view what) {
    const auto taken = std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now() - since);
    return cat(static_cast<std::uint64_t>(taken.count()) / count, " ns ", what);
}

// Two queues release each other. That passes the end of the ring and of its 16-bit index.
std::string queues_wake_each_other(OffloadDevice& device) {
    constexpr std::uint64_t batch = 200;
    constexpr std::uint64_t trips = 170 * batch;
    Loopback ends(device, true, 8);
    const Clock::time_point began = Clock::now();
    for (std::uint64_t trip = 1; trip <= trips; ++trip) {
        OffloadRequest answer = ends.on(Work::set_flag, Loopback::other_flag, trip);
        OffloadRequest call = ends.on(Work::set_flag, Loopback::flag, trip);
        answer.is_fenced = call.is_fenced = true;
        ends.sender->add(call);
        ends.sender->add(ends.on(Work::await_flag, Loopback::other_flag, trip));
        ends.receiver->add(ends.on(Work::await_flag, Loopback::flag, trip));
        ends.receiver->add(answer);
        if (trip % batch != 0) continue;
        ends.receiver->ring();
        ends.finish(*ends.sender, "two queues that release each other have stopped");
        ends.finish(*ends.receiver, "the last flag of a batch has not completed");
    }
    return time_for_each(began, 2 * trips, "from one wait's end to the next");
}

template <class Post, class Release>
std::string teardown_cancels(OffloadDevice& device, bool waits_on_data, const Post& post,
                             const Release& release) {
    Loopback ends(device, waits_on_data, 4 * KiB);
    ends.fill_source(1);
    post(ends);
    ends.expect_held(20ms, "a write has not waited");
    ends.sender.reset();
    release(ends);
    ends.poll_until(20ms, [] { return false; });
    ends.expect_target(0, "a destroyed queue has written");
    return {};
}

}  // namespace

std::string fault_in_wait_on_data(OffloadDevice& device) {
    Loopback ends(device, true, 1 * KiB);
    try {
        flag_holds_and_releases(ends, 1ms);
        counter_holds_and_releases(ends, 1ms);
        return {};
    } catch (const Error& fault) {
        return fault.what();
    }
}

std::vector<OffloadCheck> gate_checks() {
    return {
        {"a write waits until its receiver posts receives",
         [](OffloadDevice& device) {
             Loopback ends(device, false, 1 * MiB);
             ends.fill_source(1);
             ends.post_gated_write();
             ends.expect_held(300ms, "a send has completed with no receive");
             ends.expect_target(0, "a write has passed a closed gate");
             ends.fill_source(2);
             ends.open_gate(2);
             return std::string();
         }},
        {"the gate closes and opens again",
         [](OffloadDevice& device) {
             constexpr std::uint8_t rounds = 100;
             Loopback ends(device, false, 8);
             const Clock::time_point began = Clock::now();
             for (std::uint8_t round = 1; round <= rounds; ++round) {
                 ends.fill_source(round);
                 ends.post_gated_write();
                 ends.expect_held(0ms, "a send has completed with no receive");
                 ends.expect_target(round - 1, "a write has passed a closed gate");
                 ends.open_gate(round);
             }
             return time_for_each(began, rounds, "a round");
         }},
        {"destroying a queue cancels its write",
         [](OffloadDevice& device) {
             return teardown_cancels(
                 device, false, [](Loopback& ends) { ends.post_gated_write(); },
                 [](Loopback& ends) { ends.receiver->post_receives(2); });
         }},
    };
}

std::vector<OffloadCheck> wait_on_data_checks() {
    return {
        {"a flag holds a write, and releases it",
         [](OffloadDevice& device) {
             Loopback ends(device, true, 1 * MiB);
             flag_holds_and_releases(ends, 300ms);
             return std::string();
         }},
        {"a counter holds a queue, and releases it",
         [](OffloadDevice& device) {
             Loopback ends(device, true, 8);
             counter_holds_and_releases(ends, 300ms);
             return std::string();
         }},
        {"two queues release each other past the end of their rings", queues_wake_each_other},
        {"destroying a queue cancels its wait",
         [](OffloadDevice& device) {
             return teardown_cancels(
                 device, true,
                 [](Loopback& ends) {
                     ends.sender->add(ends.on(Work::await_flag, Loopback::flag, 1));
                     ends.sender->add(ends.fenced_write(Work::write));
                 },
                 [](Loopback& ends) { ends.raise_flag_by_cpu(); });
         }},
    };
}

}  // namespace qpchain::verbs

// A few transports in one thread, joined by queue pairs, with the engine's part played simply:
// credits, reposting, and messages whose every byte follows from their number.
#pragma once

#include <deque>
#include <map>
#include <span>

#include "support/error.hpp"
#include "support/text.hpp"
#include "transport/contract/contract.hpp"

namespace qpchain::contract {

// Thrown by a check for a transport that does not claim `capability`.
struct NotApplicable {
    std::string_view capability;
};

inline void expect(bool holds, std::string_view otherwise) {
    if (!holds) throw Error(std::string(otherwise));
}

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed);
bool has_pattern(Bytes bytes, std::uint64_t seed);

// Whether the wake-up descriptor is readable now.
bool is_woken(const Transport& transport);

struct MessageSize {
    std::size_t header = 0;
    std::size_t payload = 0;
};

// One end of a queue pair.
struct End {
    PeerId owner = 0;
    Transport* transport = nullptr;
    QpAttributes attributes;
    std::shared_ptr<ReceiveQueue> receives;
    std::unique_ptr<QueuePair> pair;
    End* other = nullptr;
    std::uint64_t seed = 0;  // of what this end sends
    std::uint32_t sent = 0;
    std::uint32_t received = 0;
    std::deque<MessageSize> unreceived;  // what this end sent, oldest first

    // Posts the next message, unless credits or room are short. Rings no doorbell.
    bool try_send(MessageSize size);
    void ring() const;
    // Checks and pops the next message, if it is there.
    bool try_receive(bool repost = true);
    bool has_arrival() const;
};

// Memory that is registered for as long as this lives.
struct Registered {
    Registered(Transport& transport, std::size_t size, Access access);

    Blob bytes;
    MemoryHandle region;
};

// The whole of `source` to `offset` in `target`.
Write write_of(const Registered& source, const Registered& target, std::size_t offset,
               std::uint32_t immediate);

class Rig {
public:
    explicit Rig(ContractSubject subject, PeerId processes = 2);
    Rig(const Rig&) = delete;
    Rig& operator=(const Rig&) = delete;
    ~Rig();

    Transport& transport(PeerId process) { return *transports_[process]; }
    // Like those of the engine's roles. A label may join two processes only once.
    QpAttributes data_attributes() const;
    QpAttributes signal_attributes() const;
    QpAttributes bulk_attributes() const;

    // Makes the round trip between two processes, in both directions.
    void probe(PeerId from, PeerId to);
    // Returns the end at `from`, with every receive posted.
    End& create(PeerId from, PeerId to, const QpAttributes& attributes);
    End& connect(PeerId from, PeerId to, const QpAttributes& attributes);
    // It outlives the queue pairs.
    Registered& register_memory(PeerId process, std::size_t size, Access access);

    void poll(PeerId process);
    void poll();
    // Whether a poll of `process` has named `peer` since the last time this was asked.
    bool take_ready(PeerId process, PeerId peer);
    // Polls until `done`. Throws an Error when patience runs out or, unless failures are
    // expected, a queue pair fails.
    void wait(std::string_view what, const std::function<bool()>& done);
    void wait_polling(PeerId process, std::string_view what, const std::function<bool()>& done);
    // Gives something that must not happen the time to.
    void linger(double seconds = 0.02);
    void expect_failures() { failures_expected_ = true; }

    // Sends `count` messages from each of `senders` at once, and receives them all.
    void stream(const std::vector<End*>& senders, std::uint32_t count,
                const std::function<MessageSize(std::uint32_t)>& size_of);
    void receive_all(End& end);

private:
    End& add_end(PeerId owner, PeerId peer, const QpAttributes& attributes);
    void spin(std::string_view what, const std::function<bool()>& step);
    void check_failures() const;

    ContractSubject subject_;
    std::vector<std::unique_ptr<Transport>> transports_;
    std::deque<Registered> memory_;
    std::map<std::pair<PeerId, std::string_view>, std::shared_ptr<ReceiveQueue>> shared_;
    std::deque<End> ends_;
    std::vector<bool> introduced_;   // by process, then peer
    std::vector<bool> ready_peers_;  // likewise
    std::vector<PeerId> scratch_;
    bool failures_expected_ = false;
};

struct Check {
    std::string_view name;
    void (*run)(const ContractSubject& subject);
};

std::span<const Check> message_checks();
std::span<const Check> bulk_checks();
std::span<const Check> connection_checks();

// Runs a check, which fails by throwing an Error.
ContractResult judge(std::string_view name, const std::function<void()>& check);

}  // namespace qpchain::contract

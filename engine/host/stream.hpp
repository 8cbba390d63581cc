// Streams, and what a process keeps for each of its peers in each of them.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <thread>
#include <unordered_map>

#include "engine/executor.hpp"
#include "engine/host/envelope.hpp"
#include "engine/host/scheduler.hpp"
#include "support/recycler.hpp"

namespace qpchain {

class Run;

// What all streams share for one peer. The byte counts, here and in Flow, are cumulative and wrap.
struct Peer {
    explicit Peer(Endpoint& to, std::uint32_t first_allowance)
        : endpoint(to), send_limit(first_allowance), allowance(first_allowance) {}

    Endpoint& endpoint;
    // Eager bytes to the peer, and how many it has room for.
    std::uint32_t sent = 0;
    std::uint32_t send_limit;
    // Eager bytes from the peer that are no longer unexpected, and how many more it may send.
    std::uint32_t released = 0;
    std::uint32_t released_told = 0;
    std::uint32_t allowance;
    // Calls that have found the pair not yet connected.
    std::uint32_t unconnected_calls = 0;
    // By role: tasks that wait for a connection, a credit or room, and for their sends to complete.
    std::array<WaitQueue, role_count> room_waiters;
    std::array<WaitQueue, role_count> completion_waiters;
};

// One stream to and from one peer.
struct Flow {
    // Ignores a count that a later one has overtaken.
    void acknowledge(std::uint32_t count) {
        if (count - acknowledged <= sent - acknowledged) acknowledged = count;
    }

    Peer* peer = nullptr;
    std::uint32_t sent = 0;
    std::uint32_t acknowledged = 0;
    std::uint32_t consumed = 0;
    std::uint32_t consumed_told = 0;
    // Without a current alias, a signal goes in an envelope.
    StreamAlias their_alias;
    StreamAlias our_alias;
};

// A message for a call that has not started here.
struct UnexpectedMessage {
    Message message() const {
        return {envelope, {payload.get(), payload.get_deleter().bytes}, true, is_early};
    }

    Peer* peer;
    Envelope envelope;
    Recycler::Pointer<std::byte> payload;
    bool is_early;
};

// Runs some of a stream's calls in the host executor's place.
class StreamObserver {
public:
    virtual ~StreamObserver() = default;

    // True if the message is for such a call, which is still running.
    virtual bool on_message(const Endpoint& endpoint, const Message& message) = 0;
};

struct Stream {
    // Just below the wrap, so that every job crosses it.
    static constexpr std::uint32_t first_sequence = 0U - 64;

    Stream(std::uint64_t name, Recycler& memory) : key(name), unexpected(&memory) {}

    // Calls are counted from 1 in messages to the user.
    static std::uint32_t call_number(std::uint32_t sequence) {
        return sequence - first_sequence + 1;
    }
    // For a call that this thread is starting.
    std::thread::id blocked_thread() const {
        return form == Form::blocking ? std::this_thread::get_id() : std::thread::id();
    }
    void advance() {
        ++next_sequence;
        ++calls;
    }
    std::uint32_t oldest() const { return next_sequence - static_cast<std::uint32_t>(runs.size()); }
    bool has_started(std::uint32_t sequence) const {
        return static_cast<std::int32_t>(sequence - next_sequence) < 0;
    }
    // Null unless that call is running.
    Run* run_of(std::uint32_t sequence) const {
        return sequence - oldest() < runs.size() ? runs[sequence - oldest()] : nullptr;
    }
    bool is_observed(const Endpoint& endpoint, const Message& message) const {
        return observer != nullptr && observer->on_message(endpoint, message);
    }
    bool has_failed_since(std::uint32_t sequence) const {
        return last_failed && static_cast<std::int32_t>(*last_failed - sequence) >= 0;
    }
    void note_failure(std::uint32_t sequence) {
        if (!has_failed_since(sequence)) last_failed = sequence;
    }

    std::uint64_t key;
    std::uint32_t next_sequence = first_sequence;
    // So far. Unlike the sequence, it never wraps.
    std::uint64_t calls = 0;
    std::uint32_t alias = StreamAlias::none;
    // From the oldest unfinished call on; null where one has finished out of turn.
    Fifo<Run*> runs;
    // By sequence.
    std::pmr::map<std::uint32_t, std::pmr::vector<UnexpectedMessage>> unexpected;
    // A disagreement showed only after its call had ended here, and must end the job.
    bool fails_next_call = false;
    Form form = Form::blocking;
    // Null while the stream is known only from a peer's messages.
    const Members* members = nullptr;
    StreamObserver* observer = nullptr;
    std::map<PeerId, Flow> flows;
    // Messages for calls up to this one are leftovers, and are dropped in silence.
    std::optional<std::uint32_t> last_failed;
};

class StreamTable {
public:
    explicit StreamTable(Recycler& memory) : memory_(memory) {}

    std::shared_ptr<Stream> open(std::uint64_t key, const Members& members, Form form);
    // Allocates nothing.
    void close(Stream& stream);

    Stream* find(std::uint64_t key) const;
    // A peer may use a communicator before this process has finished making it.
    Stream& find_or_add(std::uint64_t key);
    // Only a call on which ranks disagree can leave messages for a closed stream. They come soon,
    // so it is enough to remember the latest.
    bool was_closed(std::uint64_t key) const {
        return std::find(closed_.begin(), closed_.end(), key) != closed_.end();
    }

    // False if there are none left.
    bool give_alias(Stream& stream);
    Stream* find_by_alias(std::uint32_t alias) const {
        return alias < by_alias_.size() ? by_alias_[alias] : nullptr;
    }

private:
    Recycler& memory_;
    std::unordered_map<std::uint64_t, std::shared_ptr<Stream>> by_key_;
    std::vector<Stream*> by_alias_;
    std::vector<std::uint32_t> free_aliases_;
    std::array<std::uint64_t, 1024> closed_{};
    std::size_t closings_ = 0;
};

}  // namespace qpchain

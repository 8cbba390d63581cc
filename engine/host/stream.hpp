// A stream is a sequence of calls that all ranks of a communicator start in the same order.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <memory_resource>
#include <unordered_map>

#include "engine/host/envelope.hpp"
#include "engine/host/host.hpp"

#include "support/recycler.hpp"

namespace qpchain {

class Run;

// One stream to and from one peer. The byte counts are cumulative and wrap.
struct Lane {
    // What an eager message takes from the run-ahead: its bytes, and the cost of holding it.
    static constexpr std::uint32_t cost_of(std::uint64_t bytes) {
        return static_cast<std::uint32_t>(bytes) + 128;
    }

    bool has_room(std::uint32_t run_ahead) const { return sent - acknowledged < run_ahead; }
    // Ignores a count that a later one has overtaken.
    void acknowledge(std::uint32_t count) {
        if (count - acknowledged <= sent - acknowledged) acknowledged = count;
    }
    bool can_compact(std::uint32_t sequence, std::uint32_t step) const {
        return theirs.allows_compact(sequence, step);
    }

    // Without a current alias, the peer sends its signal in an envelope.
    bool expects_compact(std::uint32_t sequence, std::uint32_t step) const {
        return ours_told.allows_compact(sequence, step);
    }

    Endpoint* endpoint = nullptr;
    std::uint32_t sent = 0;
    std::uint32_t acknowledged = 0;
    std::uint32_t consumed = 0;
    std::uint32_t consumed_told = 0;
    Sync theirs;
    Sync ours_told;
};

// A message for a call that has not started here.
struct EarlyMessage {
    Endpoint* endpoint;
    Envelope envelope;
    std::pmr::vector<std::byte> payload;
};

struct Stream {
    // Just below the wrap, so that every job crosses it.
    static constexpr std::uint32_t first_sequence = 0U - 64;

    Stream(std::uint64_t name, std::pmr::memory_resource* memory) : key(name), early(memory) {}

    std::uint32_t oldest() const { return next_sequence - static_cast<std::uint32_t>(runs.size()); }
    // Calls are counted from 1 in messages to the user.
    static std::uint32_t call_number(std::uint32_t sequence) {
        return sequence - first_sequence + 1;
    }

    bool has_failed_since(std::uint32_t sequence) const {
        return last_failed && static_cast<std::int32_t>(*last_failed - sequence) >= 0;
    }
    void note_failure(std::uint32_t sequence) {
        if (!has_failed_since(sequence)) last_failed = sequence;
    }

    std::uint64_t key;
    std::uint32_t next_sequence = first_sequence;
    std::uint32_t alias = Sync::no_alias;
    // From the oldest unfinished call on; null where one has finished out of turn.
    Fifo<Run*> runs;
    std::pmr::map<std::uint32_t, std::pmr::vector<EarlyMessage>> early;
    std::map<PeerId, Lane> lanes;
    // Null while the stream is known only from a peer's messages.
    const Members* members = nullptr;
    Form form = Form::blocking;
    // Messages for calls up to the last that failed are leftovers, and are dropped in silence.
    std::optional<std::uint32_t> last_failed;
    // A disagreement showed only after its call had ended here, and must end the job.
    bool fails_next_call = false;
};

class StreamTable {
public:
    std::shared_ptr<Stream> open(std::uint64_t key, const Members& members, Form form);
    void close(Stream& stream);

    Stream* find(std::uint64_t key) const;
    Stream* find_by_alias(std::uint32_t alias) const {
        return alias < by_alias_.size() ? by_alias_[alias] : nullptr;
    }
    // Only a call on which ranks disagree can leave messages for a closed stream. They come soon,
    // so it is enough to remember the latest.
    bool was_closed(std::uint64_t key) const {
        return std::find(closed_.begin(), closed_.end(), key) != closed_.end();
    }
    // A peer may use a communicator before this process has finished making it.
    Stream& find_or_add(std::uint64_t key);
    void set_aside(Stream& stream, Endpoint& endpoint, const Envelope& envelope, Bytes payload);

    // Called when an eager message has been consumed or a signal heard. They send a sync notice
    // if the peer would otherwise run out of run-ahead or of compact signals.
    void note_consumed(Stream& stream, Lane& lane, std::uint64_t bytes, std::uint32_t run_ahead) {
        lane.consumed += Lane::cost_of(bytes);
        if (lane.consumed - lane.consumed_told >= run_ahead / 2) send_sync(stream, lane);
    }
    void note_signal(Stream& stream, Lane& lane) {
        if (lane.ours_told.alias == Sync::no_alias ||
            stream.oldest() - lane.ours_told.oldest >= CompactSignal::reach / 2) {
            offer_alias(stream, lane);
        }
    }

private:
    void offer_alias(Stream& stream, Lane& lane);
    static void send_sync(const Stream& stream, Lane& lane);

    Recycler early_memory_;
    std::unordered_map<std::uint64_t, std::shared_ptr<Stream>> by_key_;
    std::vector<Stream*> by_alias_;
    std::vector<std::uint32_t> free_aliases_;
    std::array<std::uint64_t, 1024> closed_{};
    std::size_t closings_ = 0;
};

// Queues an envelope and its body on a control role. Returns the number for Endpoint::is_sent.
std::uint64_t queue_notice(Endpoint& endpoint, Role role, Envelope envelope, MessageKind kind,
                           Bytes body = {}, Bytes tail = {});

}  // namespace qpchain

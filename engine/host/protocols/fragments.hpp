// A message as fragments that are copied through the transport's buffers: what the eager protocol
// and the pipelined copy have in common.
#pragma once

#include "engine/host/eager_message.hpp"
#include "engine/host/sink.hpp"

namespace qpchain {

class Fragments {
public:
    Fragments(TaskContext& context, MessageKind kind) : context_(context), kind_(kind) {}

    // Bytes posted, or received.
    std::uint64_t moved() const { return moved_; }
    void skip_to(std::uint64_t offset) { moved_ = offset; }
    Sink& sink() { return sink_; }

    // One turn of the sender, which may go as far as `limit`. It finishes the task.
    bool send(Role role, std::uint64_t limit) {
        const Task& task = context_.task();
        Channel& channel = context_.channel(role);
        const QueuePair& queue = channel.queue_pair();
        limit = std::min(limit, context_.frontier());
        const std::uint64_t start = moved_;
        // A fragment that is nearly a slice is a turn's work.
        while (moved_ < limit && moved_ - start < CallBuffers::slice_bytes - cache_line) {
            const Bytes payload =
                source(channel, next_fragment(context_.plan(), queue, limit - moved_), limit);
            if (!context_.post(role, kind_, moved_, payload)) break;
            moved_ += payload.size();
        }
        context_.state().counters.copied_bytes += moved_ - start;
        if (moved_ > start) context_.set_done(moved_);
        // A call must not end while a peer still needs this rank to push a message out.
        if (moved_ < task.bytes ||
            !context_.await_completion(role, completion_.update(queue, moved_) == moved_)) {
            return moved_ > start;
        }
        context_.finish();
        return true;
    }

    // The sender may have gone as far as `limit`.
    MatchResult deliver(const Message& message, std::uint64_t limit) {
        if (message.kind() != kind_ ||
            message.envelope.offset != static_cast<std::uint32_t>(moved_) ||
            message.payload.empty() || message.payload.size() > limit - moved_) {
            throw Error("a fragment does not fit its message");
        }
        const MatchResult result = sink_.take(message.payload, message.must_take);
        if (result != MatchResult::deferred) moved_ += message.payload.size();
        return result;
    }

private:
    // The next `bytes` of the source. If they must be packed, that is done straight into the
    // transport's buffer, or else for several fragments at a time.
    Bytes source(Channel& channel, std::uint64_t bytes, std::uint64_t limit) {
        const Place& place = context_.task().source;
        const CallBuffers& buffers = context_.buffers();
        if (buffers.has_address(place)) return {buffers.address(place, moved_), bytes};
        if (moved_ >= packed_end_ && context_.task().share == 0 &&
            buffers.batch_bytes(place) == 0 && channel.has_credit()) {
            if (std::byte* lent = channel.queue_pair().lend_buffer(bytes)) {
                buffers.read(place, moved_, {lent, bytes});
                return {lent, bytes};
            }
        }
        if (moved_ >= packed_end_) {
            const std::uint64_t batch =
                std::max(CallBuffers::slice_bytes, buffers.batch_bytes(place));
            packed_begin_ = moved_;
            packed_end_ = std::min(limit, moved_ + std::max(bytes, batch - batch % bytes));
            buffers.view(place, moved_, packed_end_ - moved_, packed_);
        }
        return {packed_.get() + (moved_ - packed_begin_), std::min(bytes, packed_end_ - moved_)};
    }

    TaskContext& context_;
    MessageKind kind_;
    std::uint64_t moved_ = 0;
    // The sender's:
    SendCompletion completion_;
    Recycler::Pointer<std::byte> packed_{};
    std::uint64_t packed_begin_ = 0;
    std::uint64_t packed_end_ = 0;
    // The receiver's:
    Sink sink_{context_};
};

}  // namespace qpchain

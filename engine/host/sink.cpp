#include "engine/host/sink.hpp"

namespace qpchain {

bool Sink::accepts_in_target(bool may_reduce) const {
    const Task& task = context_.task();
    const CallBuffers& buffers = context_.buffers();
    if (!buffers.has_address(task.target)) return false;
    if (task.combine == Combine::store) return !context_.is_exchanging();
    // Waiting for other tasks first would give up what bounce buffers overlap.
    return may_reduce && !needs_callback() && context_.frontier() == task.bytes &&
           context_.plan().traits.element_bytes <= context_.state().network.table().bulk_fragment &&
           (!buffers.has_address(task.source) ||
            buffers.address(task.source) != buffers.address(task.target));
}

// A user operation's input and split elements are copied whenever they come.
bool Sink::must_hold(std::uint64_t bytes) const {
    return !held_.empty() || (context_.task().combine != Combine::store &&
                              (needs_callback() || context_.plan().whole_elements(bytes) != bytes));
}

std::uint64_t Sink::usable(std::uint64_t bytes) const {
    bytes = std::min(bytes, context_.frontier() - context_.done());
    return context_.task().combine == Combine::store ? bytes
                                                     : context_.plan().whole_elements(bytes);
}

MatchResult Sink::take(Bytes fragment, bool must_take) {
    const bool holds =
        must_hold(fragment.size()) || context_.buffers().batch_bytes(context_.task().target) > 0;
    const bool is_usable =
        context_.is_active() && (holds || usable(fragment.size()) == fragment.size());
    if (!is_usable && !must_take) return MatchResult::deferred;
    if (is_usable && !holds) {
        apply(fragment);
    } else {
        hold(fragment);
    }
    return is_usable ? MatchResult::consumed : MatchResult::unexpected;
}

bool Sink::take(Chunk& chunk) {
    const Task& task = context_.task();
    Bytes rest = Bytes(chunk.data, chunk.bytes).subspan(chunk.used);
    if (chunk.is_in_target) {
        if (task.combine != Combine::store) context_.buffers().apply(task, context_.done(), rest);
        context_.set_done(context_.done() + rest.size());
    } else if (!must_hold(rest.size())) {
        rest = rest.first(usable(rest.size()));
        if (rest.empty()) return false;
        apply(rest);
    } else if (held_.size() < std::max(rest.size(), context_.plan().traits.element_bytes)) {
        hold(rest);
    } else {
        return false;
    }
    chunk.used += rest.size();
    return true;
}

bool Sink::advance(bool more_coming) {
    const bool collected = user_reduction_.collect();
    if (held_.empty() ||
        (more_coming && held_.size() < context_.buffers().batch_bytes(context_.task().target))) {
        return collected;
    }
    std::uint64_t bytes = usable(held_.size());
    if (needs_callback()) bytes = user_reduction_.piece_of(bytes);
    if (bytes == 0) return collected;
    if (needs_callback()) {
        user_reduction_.queue(bytes, held_.data());
    } else {
        apply(held_.first(bytes));
    }
    held_ = held_.subspan(bytes);
    return true;
}

void Sink::apply(Bytes incoming) {
    const Task& task = context_.task();
    context_.buffers().apply(task, context_.done(), incoming);
    if (task.combine == Combine::store) context_.state().counters.copied_bytes += incoming.size();
    context_.set_done(context_.done() + incoming.size());
}

void Sink::hold(Bytes incoming) {
    const std::size_t capacity = memory_ ? memory_.get_deleter().bytes : 0;
    const std::size_t bytes = held_.size() + incoming.size();
    std::size_t start = held_.empty() ? 0 : static_cast<std::size_t>(held_.data() - memory_.get());
    if (start + bytes > capacity) {
        // Twice as much, so that each byte is moved once on average.
        auto larger =
            context_.state().memory.make_bytes(std::min(2 * bytes, context_.task().bytes));
        std::copy(held_.begin(), held_.end(), larger.get());
        memory_ = std::move(larger);
        start = 0;
    }
    std::memcpy(memory_.get() + start + held_.size(), incoming.data(), incoming.size());
    held_ = {memory_.get() + start, bytes};
    context_.state().counters.copied_bytes += incoming.size();
}

}  // namespace qpchain

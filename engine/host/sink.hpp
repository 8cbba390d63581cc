// Where a wait's bytes go, whichever protocol brings them. The sink stores or reduces them as far
// as the task's edges allow, unpacks them if need be, and holds on to what cannot be used yet.
#pragma once

#include "engine/host/user_reduction.hpp"

namespace qpchain {

class Sink {
public:
    // A piece of the message that has arrived in memory of the protocol's own, or in the target.
    struct Chunk {
        std::byte* data = nullptr;
        std::uint64_t bytes = 0;
        bool is_in_target = false;
        std::uint64_t used = 0;
    };

    explicit Sink(const TaskContext& context) : context_(context), user_reduction_(context) {}

    bool needs_callback() const {
        return context_.task().combine != Combine::store &&
               context_.plan().traits.kernel == nullptr;
    }
    // Whether chunks may arrive in the target itself, as far as the task's frontier. They are then
    // reduced there, if `may_reduce`.
    bool accepts_in_target(bool may_reduce) const;

    // For bytes that cannot stay where they are. Deferred only without `must_take`.
    MatchResult take(Bytes fragment, bool must_take);
    // Uses what it can of the message's next chunk. True if that was anything.
    bool take(Chunk& chunk);
    // Uses bytes that it holds. With `more_coming`, it may wait for a whole batch of them.
    bool advance(bool more_coming = false);
    bool abort() { return user_reduction_.abort(); }

private:
    bool must_hold(std::uint64_t bytes) const;
    std::uint64_t usable(std::uint64_t bytes) const;
    void apply(Bytes incoming);
    void hold(Bytes incoming);

    const TaskContext& context_;
    UserReduction user_reduction_;
    // Being contiguous, these also join elements that arrived in pieces.
    Bytes held_;
    Recycler::Pointer<std::byte> memory_{};
};

}  // namespace qpchain

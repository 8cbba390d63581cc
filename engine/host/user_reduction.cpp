#include "engine/host/user_reduction.hpp"

namespace qpchain {

std::uint64_t UserReduction::piece_of(std::uint64_t available) const {
    if (state_ != State::idle) return 0;
    const HostPlan& plan = context_.plan();
    const std::uint64_t most = std::max(4 * CallBuffers::slice_bytes, plan.traits.element_bytes);
    return plan.whole_elements(std::min(available, most));
}

void UserReduction::queue(std::uint64_t bytes, const std::byte* incoming) {
    const Task& task = context_.task();
    const CallBuffers& buffers = context_.buffers();
    Recycler& memory = context_.state().memory;
    const std::uint64_t done = context_.done();
    if (!buffers.has_address(task.target)) copies_[0] = memory.make_bytes(bytes);
    out_ = copies_[0] ? copies_[0].get() : buffers.address(task.target, done);
    left_ = buffers.view(task.source, done, bytes, copies_[1]);
    if (incoming == nullptr) {
        right_ = buffers.view(task.operand, done, bytes, copies_[2]);
    } else {
        copies_[2] = memory.make_bytes(bytes);
        right_ = static_cast<std::byte*>(std::memcpy(copies_[2].get(), incoming, bytes));
        if (task.combine == Combine::incoming_left) std::swap(left_, right_);
    }
    bytes_ = bytes;
    context_.state().user_reductions.push_back(this);
    state_ = State::queued;
}

void UserReduction::run(EngineLock& lock) {
    state_ = State::running;
    State outcome = State::reduced;
    lock.unlock();
    try {
        const FloatModes::Scope modes(context_.call().float_modes);
        context_.buffers().callbacks()->reduce(out_, left_, right_,
                                               context_.plan().elements_in(bytes_));
    } catch (const std::exception&) {
        outcome = State::out_of_memory;
    }
    lock.lock();
    state_ = outcome;
    context_.wake();
}

bool UserReduction::collect() {
    if (state_ == State::out_of_memory) throw std::bad_alloc();
    if (state_ != State::reduced) return false;
    state_ = State::idle;
    if (copies_[0]) context_.buffers().store(context_.task(), context_.done(), {out_, bytes_});
    context_.set_done(context_.done() + bytes_);
    return true;
}

bool UserReduction::abort() {
    if (state_ == State::running) return false;
    if (std::exchange(state_, State::idle) == State::queued)
        std::erase(context_.state().user_reductions, this);
    return true;
}

}  // namespace qpchain

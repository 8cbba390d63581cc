// A copy or a reduction, which needs no peer.
#pragma once

#include "engine/host/user_reduction.hpp"

namespace qpchain {

class LocalTask final : public TaskHandler {
public:
    explicit LocalTask(const TaskContext& context) : context_(context) {}

    bool advance() override {
        const bool worked = context_.task().kind == TaskKind::copy     ? copy()
                            : context_.plan().traits.kernel != nullptr ? reduce()
                                                                       : reduce_by_callback();
        if (context_.done() == context_.task().bytes) context_.finish();
        return worked;
    }

    bool abort() override { return user_reduction_.abort(); }

private:
    std::uint64_t slice() const {
        const Task& task = context_.task();
        return std::max({CallBuffers::slice_bytes, context_.buffers().batch_bytes(task.source),
                         context_.buffers().batch_bytes(task.target)});
    }

    bool copy() {
        const Task& task = context_.task();
        const CallBuffers& buffers = context_.buffers();
        const std::uint64_t done = context_.done();
        // Alone, a copy need not take turns, and memcpy does better with long runs.
        const bool is_alone = context_.call().graph.has_one_task_left() && !buffers.packs();
        const std::uint64_t bytes =
            std::min(context_.frontier() - done, slice() * (is_alone ? 32 : 1));
        if (bytes == 0) return false;
        if (buffers.has_address(task.target) && !buffers.has_address(task.source)) {
            buffers.read(task.source, done, {buffers.address(task.target, done), bytes});
        } else {
            Recycler::Pointer<std::byte> packed;
            buffers.store(task, done, {buffers.view(task.source, done, bytes, packed), bytes});
        }
        context_.set_done(done + bytes);
        return true;
    }

    bool reduce() {
        const Task& task = context_.task();
        const CallBuffers& buffers = context_.buffers();
        const std::uint64_t done = context_.done();
        const std::uint64_t bytes =
            context_.plan().whole_elements(std::min(context_.frontier() - done, slice()));
        if (bytes == 0) return false;
        Recycler::Pointer<std::byte> left;
        Recycler::Pointer<std::byte> right;
        buffers.reduce(task, done, buffers.view(task.source, done, bytes, left),
                       buffers.view(task.operand, done, bytes, right), bytes);
        context_.set_done(done + bytes);
        return true;
    }

    bool reduce_by_callback() {
        const bool collected = user_reduction_.collect();
        const std::uint64_t bytes = user_reduction_.piece_of(context_.frontier() - context_.done());
        if (bytes > 0) user_reduction_.queue(bytes);
        return collected || bytes > 0;
    }

    TaskContext context_;
    UserReduction user_reduction_{context_};
};

}  // namespace qpchain

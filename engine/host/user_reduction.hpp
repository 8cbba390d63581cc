// Reduces a task's bytes with an operation that only the MPI library can apply. That may re-enter
// the engine, so each piece is a deferred callback, and works on memory that nothing else touches.
#pragma once

#include "engine/host/task_handler.hpp"

namespace qpchain {

class UserReduction {
public:
    explicit UserReduction(const TaskContext& context) : context_(context) {}
    UserReduction(const UserReduction&) = delete;
    UserReduction& operator=(const UserReduction&) = delete;
    ~UserReduction() { abort(); }

    // How much of `available` the next piece would take: nothing while another is under way.
    std::uint64_t piece_of(std::uint64_t available) const;
    // Queues the piece that follows what the task has done. A wait passes its incoming bytes.
    void queue(std::uint64_t bytes, const std::byte* incoming = nullptr);
    // For the executor, which holds the lock. Wakes the task.
    void run(EngineLock& lock);
    // True if a piece has been reduced, which then counts as done.
    bool collect();
    // False while a piece is running.
    bool abort();

private:
    enum class State : std::uint8_t { idle, queued, running, reduced, out_of_memory };

    const TaskContext& context_;
    State state_ = State::idle;
    std::uint64_t bytes_ = 0;
    std::byte* out_ = nullptr;
    const std::byte* left_ = nullptr;
    const std::byte* right_ = nullptr;
    // For the output, the task's source and its other input.
    std::array<Recycler::Pointer<std::byte>, 3> copies_{};
};

}  // namespace qpchain

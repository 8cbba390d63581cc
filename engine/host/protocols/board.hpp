// A message by the node's board: one post for all its readers, with no connection.
//
// A short post lies in its flag or in the writer's pool. A long one goes through the pool's slots,
// a fragment at a time, or else it is an address from which the readers copy by cross-memory
// attach. If a reader is not on the board or refuses the address, or if another stream holds all
// the room, the message goes by queue pairs like any other.
#pragma once

#include "engine/host/sink.hpp"
#include "engine/host/task_handler.hpp"

namespace qpchain {

// Handles all the tasks of a post, as the handler of the first.
class BoardPost final : public TaskHandler, private BoardWaiter {
public:
    explicit BoardPost(const TaskContext& context);
    ~BoardPost() override;

    bool advance() override;
    bool abort() override;
    bool gives_way() const override;

private:
    bool poll() override;
    shm::Post describe() const;
    bool may_offer() const;
    bool post_whole(const shm::Post& post);
    bool post_fragment(const shm::Post& post);
    bool wait_for_room(const shm::Post& post, bool needs_flag, bool needs_pool);
    bool finish_offer();
    void note_made(CallState::PostState state) const;
    void set_done(std::uint64_t bytes) const;

    TaskContext context_;
    NodeBoard& board_;
    std::size_t index_;
    PlannedPost tasks_;
    std::uint64_t fragments_ = 0;
    // The flag of the offer, or of the latest fragment.
    std::uint32_t kept_ = NodeBoard::none;
    bool has_offered_ = false;
    std::uint32_t tries_ = 0;
};

class BoardRead final : public TaskHandler, private BoardWaiter {
public:
    explicit BoardRead(const TaskContext& context);

    bool advance() override;
    bool abort() override { return sink_.abort(); }
    bool is_on_board() const override { return true; }

private:
    bool poll() override;
    std::uint32_t find() const;
    void open(std::uint32_t flag);
    bool read_by_attach();

    TaskContext context_;
    NodeBoard& board_;
    std::uint32_t writer_;
    shm::PostAddress address_;
    std::uint64_t fragments_ = 0;
    // Bytes that the sink has been shown, and the flag of the last of them until it has used them.
    std::uint64_t shown_ = 0;
    std::uint32_t flag_ = NodeBoard::none;
    Sink::Chunk chunk_;
    // In the writer, if the post is an address.
    std::optional<std::uint64_t> source_;
    Recycler::Pointer<std::byte> copy_{};
    Sink sink_{context_};
};

}  // namespace qpchain

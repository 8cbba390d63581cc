// Hands out the flags and the pool of this process's part of the board, and takes them back.
//
// All communicators share them, so a post may have to wait for room. One flag of each set and half
// of the pool are kept for posts that are *next*: the first unmade one of their stream's oldest
// call. What such a post waits for is therefore held by an earlier post of its own stream, which
// will be read, or by another stream. In that case it may have to go by queue pairs.
#pragma once

#include <thread>

#include "transport/shm/board.hpp"

namespace qpchain::shm {

// Whose a post is.
struct Author {
    std::uint64_t stream = 0;
    std::uint64_t call = 0;  // grows from each call of the process to the next
    std::uint32_t task = 0;
    // The caller, if the call is blocking.
    std::thread::id thread{};
};

struct Post {
    PostAddress address;
    Readers readers;
    PostSummary summary;
    Author author;
    bool is_next = true;
};

class BoardWriter {
public:
    static constexpr std::uint32_t none = Board::none;

    explicit BoardWriter(Board& board);

    // Reading the answers costs a cache miss for each reader, so it is done at most once between
    // two calls of this.
    void allow_refresh() { may_refresh_ = true; }

    // Memory for a payload. publish() must follow, unless the flag is `none`: then there is no
    // room.
    struct Claim {
        std::uint32_t flag = none;
        std::byte* payload = nullptr;
        std::uint64_t units = 0;  // of one slot
        std::uint32_t slot = 0;
    };
    // At most board_slot_bytes. Up to Flag::capacity they lie in the flag, unless `in_pool`.
    Claim claim(const Post& post, std::size_t bytes, bool in_pool);
    // A slot for the next fragment. `kept` is the flag of the last one, or `none`.
    Claim claim_slot(const Post& post, std::uint32_t kept);
    // `bytes` is the whole message's length. With `keep`, the flag is not used again until release.
    void publish(const Post& post, const Claim& claim, std::uint64_t tag, std::uint64_t bytes,
                 bool keep);
    // Posts an address for the readers to copy from, and keeps the flag. `none` if there is no
    // room.
    std::uint32_t offer(const Post& post, Bytes source);
    void release(std::uint32_t flag);

    // Of a kept flag.
    bool has_been_read(std::uint32_t flag);
    bool has_read(std::uint32_t reader, std::uint32_t flag) const {
        return !Board::has(unread(flag), reader);
    }
    bool has_refused(std::uint32_t reader, std::uint32_t flag) const;

    // For a post that is next and has found no room: whether room is sure to come.
    bool may_wait(const Post& post, bool needs_flag, bool needs_pool) const;

    std::uint64_t posts() const { return posts_; }
    std::uint64_t posted_bytes() const { return posted_bytes_; }

private:
    struct Use {
        Author author;
        std::uint64_t units = 0;
        std::uint32_t slot = 0;
        std::uint32_t readers = 0;  // that have not answered
        bool is_kept = false;

        bool is_free() const { return readers == 0 && !is_kept; }
    };

    std::span<std::uint64_t> unread(std::uint32_t flag) {
        return {&unread_[flag * words_], words_};
    }
    Readers unread(std::uint32_t flag) const { return {&unread_[flag * words_], words_}; }
    Claim find_room(const Post& post, std::size_t pool_bytes) const;
    Claim find_slot(const Post& post, std::uint32_t kept) const;
    // False if that may not be done now.
    bool refresh();
    void read_answers(std::uint32_t reader);
    void free_units(Use& use);

    Board& board_;
    std::size_t words_;
    bool may_refresh_ = true;
    std::array<std::uint64_t, board_slots> taken_units_{};
    std::array<Use, board_flags> uses_{};
    // For each flag, a set of readers.
    std::vector<std::uint64_t> unread_;
    // Those that may have something unread.
    std::vector<std::uint64_t> awaited_;
    // By reader, Answers::done as it was last seen.
    std::vector<std::array<std::uint64_t, board_flags / 64>> seen_;
    std::vector<std::uint32_t> owed_;
    std::uint64_t posts_ = 0;
    std::uint64_t posted_bytes_ = 0;
};

}  // namespace qpchain::shm

#include "transport/shm/board_writer.hpp"

#include <utility>

namespace qpchain::shm {
namespace {

constexpr std::uint64_t all_units = UINT64_MAX;

// Later posts of a stream may take the slots from here on, and the first flag of a set.
constexpr std::uint32_t first_common_slot = board_slots / 2;

// The lowest run of `count` clear bits, or 0.
std::uint64_t free_run(std::uint64_t taken, std::size_t count) {
    std::uint64_t starts = ~taken;
    for (std::size_t covered = 1; covered < count && starts != 0;) {
        const std::size_t step = std::min(covered, count - covered);
        starts &= starts >> step;
        covered += step;
    }
    return starts == 0 ? 0 : all_units >> (64 - count) << std::countr_zero(starts);
}

// A blocking call may synchronise, so a correct program lets an earlier one be read before it needs
// a later one of the same thread.
bool comes_before(const Author& holder, const Author& waiter) {
    if (holder.stream == waiter.stream)
        return std::pair(holder.call, holder.task) < std::pair(waiter.call, waiter.task);
    return waiter.thread != std::thread::id() && holder.thread == waiter.thread &&
           holder.call < waiter.call;
}

}  // namespace

BoardWriter::BoardWriter(Board& board)
    : board_(board),
      words_(board.layout().words()),
      unread_(board_flags * words_),
      awaited_(words_),
      seen_(board.size()),
      owed_(board.size()) {}

BoardWriter::Claim BoardWriter::find_room(const Post& post, std::size_t pool_bytes) const {
    std::uint32_t flag = post.address.first_flag();
    if (!uses_[flag].is_free() && (!post.is_next || !uses_[++flag].is_free())) return {};
    if (pool_bytes == 0) return {flag, board_.flag(board_.self(), flag).contents.data()};
    for (std::uint32_t slot = post.is_next ? 0 : first_common_slot; slot < board_slots; ++slot) {
        const std::uint64_t units =
            free_run(taken_units_[slot], (pool_bytes + board_unit_bytes - 1) / board_unit_bytes);
        if (units == 0) continue;
        const std::size_t at = slot * board_slot_bytes + std::countr_zero(units) * board_unit_bytes;
        return {flag, board_.pool(board_.self()) + at, units, slot};
    }
    return {};
}

BoardWriter::Claim BoardWriter::claim(const Post& post, std::size_t bytes, bool in_pool) {
    const std::size_t pool_bytes = in_pool || bytes > Flag::capacity ? bytes : 0;
    const Claim found = find_room(post, pool_bytes);
    return found.flag == none && refresh() ? find_room(post, pool_bytes) : found;
}

BoardWriter::Claim BoardWriter::find_slot(const Post& post, std::uint32_t kept) const {
    for (std::uint32_t slot = 0; slot < board_slots; ++slot) {
        const std::uint32_t flag = first_slot_flag + slot;
        if (flag == kept ? uses_[flag].readers == 0
                         : taken_units_[slot] == 0 && (post.is_next || slot >= first_common_slot)) {
            return {flag, board_.pool(board_.self()) + slot * board_slot_bytes, all_units, slot};
        }
    }
    return {};
}

BoardWriter::Claim BoardWriter::claim_slot(const Post& post, std::uint32_t kept) {
    const Claim found = find_slot(post, kept);
    return found.flag == none && refresh() ? find_slot(post, kept) : found;
}

void BoardWriter::publish(const Post& post, const Claim& claim, std::uint64_t tag,
                          std::uint64_t bytes, bool keep) {
    Flag& flag = board_.flag(board_.self(), claim.flag);
    if (claim.units != 0) {
        const Flag::Pointer pointer{
            static_cast<std::uint64_t>(claim.payload - board_.pool(board_.self())), bytes, 0};
        std::memcpy(flag.contents.data(), &pointer, sizeof pointer);
    }
    board_.summary(board_.self(), claim.flag) = post.summary;
    std::atomic<std::uint64_t>* addressed = board_.addressed(board_.self(), claim.flag);
    for (std::size_t word = 0; word < words_; ++word) {
        // Release: pairs with the acquire in Board::sweep. It comes before the tag, or a reader
        // that had already answered would take the post for a new one.
        addressed[word].store(addressed[word].load(std::memory_order_relaxed) ^ post.readers[word],
                              std::memory_order_release);
    }
    // Release: the payload is complete before the tag shows.
    flag.tag.store(tag, std::memory_order_release);

    Use& use = uses_[claim.flag];
    use = {post.author, claim.units, claim.slot, 0, keep};
    taken_units_[claim.slot] |= claim.units;
    for (std::size_t word = 0; word < words_; ++word) {
        unread(claim.flag)[word] = post.readers[word];
        awaited_[word] |= post.readers[word];
    }
    Board::for_each(post.readers, [&](std::uint32_t reader) {
        ++use.readers;
        ++owed_[reader];
    });
    ++posts_;
    if (!keep) posted_bytes_ += bytes;
}

std::uint32_t BoardWriter::offer(const Post& post, Bytes source) {
    const Claim found = claim(post, 0, false);
    if (found.flag == none) return none;
    const Flag::Pointer pointer{reinterpret_cast<std::uintptr_t>(source.data()), source.size(), 1};
    std::memcpy(found.payload, &pointer, sizeof pointer);
    publish(post, found, post.address.tag, source.size(), true);
    posted_bytes_ += source.size();
    return found.flag;
}

void BoardWriter::release(std::uint32_t flag) {
    uses_[flag].is_kept = false;
    free_units(uses_[flag]);
}

void BoardWriter::free_units(Use& use) {
    if (use.is_free()) taken_units_[use.slot] &= ~std::exchange(use.units, 0);
}

bool BoardWriter::has_been_read(std::uint32_t flag) {
    Board::for_each(unread(flag), [this](std::uint32_t reader) { read_answers(reader); });
    return uses_[flag].readers == 0;
}

bool BoardWriter::has_refused(std::uint32_t reader, std::uint32_t flag) const {
    // Relaxed: read_answers has acquired the acknowledgement that followed it.
    const Answers& answers = board_.answers(reader, board_.self());
    return (answers.refused[flag / 64].load(std::memory_order_relaxed) >> flag % 64 & 1) != 0;
}

bool BoardWriter::refresh() {
    if (!std::exchange(may_refresh_, false)) return false;
    Board::for_each(awaited_, [this](std::uint32_t reader) { read_answers(reader); });
    return true;
}

void BoardWriter::read_answers(std::uint32_t reader) {
    const std::uint64_t bit = std::uint64_t{1} << reader % 64;
    const Answers& answers = board_.answers(reader, board_.self());
    std::array<std::uint64_t, board_flags / 64> flipped{};
    for (std::size_t word = 0; word < flipped.size(); ++word) {
        // Acquire: pairs with the release in Board::acknowledge.
        const std::uint64_t now = answers.done[word].load(std::memory_order_acquire);
        flipped[word] = now ^ std::exchange(seen_[reader][word], now);
    }
    Board::for_each(flipped, [&](std::uint32_t flag) {
        unread(flag)[reader / 64] &= ~bit;
        --owed_[reader];
        --uses_[flag].readers;
        free_units(uses_[flag]);
    });
    if (owed_[reader] == 0) awaited_[reader / 64] &= ~bit;
}

bool BoardWriter::may_wait(const Post& post, bool needs_flag, bool needs_pool) const {
    const auto comes_free = [&](const Use& use) {
        return use.is_free() || comes_before(use.author, post.author);
    };
    const std::uint32_t first = post.address.first_flag();
    if (needs_flag && !comes_free(uses_[first]) && !comes_free(uses_[first + 1])) return false;
    std::uint32_t doubtful_slots = 0;
    for (std::uint32_t flag = 0; needs_pool && flag < board_flags; ++flag) {
        if (uses_[flag].units != 0 && !comes_free(uses_[flag]))
            doubtful_slots |= 1U << uses_[flag].slot;
    }
    return doubtful_slots != (1U << board_slots) - 1;
}

}  // namespace qpchain::shm

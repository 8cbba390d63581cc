// A process's view of its node's board, on which any of them can post for any others.
//
// The caller serialises all calls. A process that could not join is simply absent, and the others
// reach it by queue pairs.
#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "transport/shm/board_layout.hpp"
#include "transport/shm/segment.hpp"

namespace qpchain::shm {

// Where the others find the file of their node's first process.
struct BoardAddress {
    std::int32_t process = 0;
    std::int32_t descriptor = -1;
    std::uint64_t inode = 0;
};

// An empty file with no name, which must stay open until all have joined.
class BoardFile {
public:
    // Throws an Error if it cannot be made.
    explicit BoardFile(const std::string& directory);
    BoardAddress address() const;

private:
    FileDescriptor file_;
};

// Both ends work this out alone. The tag covers all that they must agree on.
struct PostAddress {
    // Of a call, from that of its stream's call 0.
    PostAddress in_call(std::uint64_t number) const {
        return {tag + number * 0x9e3779b97f4a7c15, set + static_cast<std::uint32_t>(number) * 37};
    }
    std::uint64_t tag_of_fragment(std::uint64_t number) const { return mix(tag, number); }
    std::uint32_t first_flag() const { return set % flag_sets * 2; }

    std::uint64_t tag = 0;
    std::uint32_t set = 0;
};

// A set of the node's processes, by index.
using Readers = std::span<const std::uint64_t>;

class Board {
public:
    static constexpr std::uint32_t none = UINT32_MAX;

    // `processes` are the node's, in ascending order. Throws an Error that says why this one cannot
    // join.
    Board(const ShmOptions& options, const BoardAddress& address, std::vector<PeerId> processes,
          PeerId self, std::uint64_t digest);

    const BoardLayout& layout() const { return layout_; }
    std::uint32_t size() const { return static_cast<std::uint32_t>(processes_.size()); }
    std::uint32_t self() const { return self_; }
    PeerId process_at(std::uint32_t index) const { return processes_[index]; }
    // `none` if it is on another node.
    std::uint32_t index_of(PeerId peer) const;

    // Whether that process has joined. Only then may its part be touched.
    bool reaches(std::uint32_t index) { return has(present_, index) || look_for(index); }
    bool reaches(Readers readers);
    bool all_attach(Readers readers) const;
    // From now on it counts as absent here.
    void exclude(std::uint32_t index);
    // The others notice when they next call is_still_there.
    void withdraw();
    bool is_still_there(std::uint32_t index);

    Flag& flag(std::uint32_t writer, std::uint32_t number) const {
        return reinterpret_cast<Flag*>(part(writer))[number];
    }
    std::byte* pool(std::uint32_t writer) const { return part(writer) + layout_.pool(); }
    Answers& answers(std::uint32_t reader, std::uint32_t writer) const {
        return reinterpret_cast<Answers*>(part(reader) + BoardLayout::answers)[writer];
    }
    PostSummary& summary(std::uint32_t writer, std::uint32_t number) const {
        return reinterpret_cast<PostSummary*>(part(writer) + layout_.summaries())[number];
    }
    std::atomic<std::uint64_t>* addressed(std::uint32_t writer, std::uint32_t number) const {
        return reinterpret_cast<std::atomic<std::uint64_t>*>(part(writer) + layout_.readers()) +
               number * layout_.words();
    }

    // Both give the flag's number, or `none`. Acquire: pairs with the release in BoardWriter.
    std::uint32_t find(std::uint32_t writer, const PostAddress& address) const {
        const std::uint32_t first = address.first_flag();
        if (flag(writer, first).tag.load(std::memory_order_acquire) == address.tag) return first;
        return flag(writer, first + 1).tag.load(std::memory_order_acquire) == address.tag
                   ? first + 1
                   : none;
    }
    std::uint32_t find_fragment(std::uint32_t writer, std::uint64_t tag) const;

    // A post that does not lie in its flag.
    Flag::Pointer pointer_in(std::uint32_t writer, std::uint32_t number) const {
        Bytes contents = flag(writer, number).contents;
        return *take<Flag::Pointer>(contents);
    }
    void acknowledge(std::uint32_t writer, std::uint32_t number) const {
        std::atomic<std::uint64_t>& word = answers(self_, writer).done[number / 64];
        // Release: this process has read the post before the writer reuses its memory.
        word.store(word.load(std::memory_order_relaxed) ^ std::uint64_t{1} << number % 64,
                   std::memory_order_release);
    }
    // Cross-memory attach. After one failure, nobody gives this process an address again.
    bool read_writer(std::uint32_t writer, std::span<std::byte> target, std::uint64_t address);
    // Before a post with an address is acknowledged.
    void set_refused(std::uint32_t writer, std::uint32_t number, bool refused) const;

    // Calls drop(summary) for the writer's posts that wait for this process, and acknowledges those
    // for which it returns true.
    template <class Drop>
    void sweep(std::uint32_t writer, const Drop& drop) const {
        const Answers& own = answers(self_, writer);
        for (std::uint32_t number = 0; number < board_flags; ++number) {
            // Acquire: the summary was written first, and stays until this process answers.
            const std::uint64_t posts =
                addressed(writer, number)[self_ / 64].load(std::memory_order_acquire) >> self_ % 64;
            const std::uint64_t done =
                own.done[number / 64].load(std::memory_order_relaxed) >> number % 64;
            if (((posts ^ done) & 1) == 0 || !drop(summary(writer, number))) continue;
            set_refused(writer, number, false);
            acknowledge(writer, number);
        }
    }

    static bool has(Readers readers, std::uint32_t index) {
        return (readers[index / 64] >> index % 64 & 1) != 0;
    }
    template <class Visit>
    static void for_each(Readers readers, const Visit& visit) {
        for (std::uint32_t word = 0; word < readers.size(); ++word) {
            for (std::uint64_t bits = readers[word]; bits != 0; bits &= bits - 1)
                visit(word * 64 + static_cast<std::uint32_t>(std::countr_zero(bits)));
        }
    }

private:
    std::byte* part(std::uint32_t index) const { return first_part_ + index * part_bytes_; }
    Presence& presence(std::uint32_t index) const {
        return reinterpret_cast<Presence*>(memory_.data())[index];
    }
    bool look_for(std::uint32_t index);

    std::vector<PeerId> processes_;
    BoardLayout layout_;
    std::uint32_t self_;
    std::uint64_t digest_;
    Mapping memory_;
    std::byte* first_part_ = nullptr;
    std::size_t part_bytes_;
    std::vector<std::uint64_t> present_;
    std::vector<std::uint64_t> excluded_;
};

}  // namespace qpchain::shm

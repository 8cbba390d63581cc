// One of a call's two buffers, as the packed bytes that a chain sees.
//
// Where the data already lies packed in host memory, the chain works on it directly. Otherwise the
// engine packs and unpacks it by range as the message moves, or it is staged: packed whole before
// the call, and unpacked after. The choice is local, and peers cannot tell.
#pragma once

#include <vector>

#include "core/mpi_library.hpp"
#include "support/pages.hpp"

namespace qpchain {

// Wraps if `to` comes first.
inline std::uint64_t bytes_between(const void* from, const void* to) {
    return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

// An address that may be MPI_BOTTOM, or may leave its object on the way to the data.
inline std::byte* displaced(const void* address, std::ptrdiff_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<std::byte*>(reinterpret_cast<std::intptr_t>(address) + bytes);
}

class UserBuffer {
public:
    explicit UserBuffer(MpiLibrary& library) : library_(library) {}

    void clear();
    // `count` elements at the start of the buffer. Returns their packed size.
    std::uint64_t describe(const qpchain_buffer& buffer, std::size_t count);
    // One block for each of `blocks.size()` ranks or neighbours; without arrays, each of
    // `buffer.count` elements. A block whose neighbour is no_rank is left out.
    void describe_blocks(const qpchain_buffer& buffer, std::vector<Block>& blocks,
                         const std::vector<Rank>* neighbours = nullptr);
    // For the send buffer: makes sure that writing to `receive` cannot change what is sent.
    // `blocks` are those that this one was described with, if any.
    void separate_from(UserBuffer& receive, std::span<Block> blocks);
    // Keeps the datatypes alive until clear(), for a call that outlasts its arguments.
    void retain_types();

    // Predefined types, in place at the address that the caller gave.
    bool is_plain() const { return is_plain_; }
    // Of a plain buffer: from its address to the end of its data.
    std::uint64_t span() const {
        return pieces_.empty() ? 0 : end_ - bytes_between(nullptr, base_);
    }
    bool needs_conversion() const { return needs_conversion_; }
    bool is_on_device() const { return is_on_device_; }

    // Before each call. The functions below depend on it.
    void choose_staging(bool may_go_by_range);
    bool goes_by_range() const { return needs_conversion_ && !is_staged_; }
    std::byte* base() const { return base_; }
    // False if the library fails. The second does nothing unless the buffer is staged.
    bool convert(Direction direction, std::uint64_t offset, std::span<std::byte> packed);
    bool convert_staged(Direction direction) {
        return !is_staged_ || convert(direction, 0, {base_, packed_bytes_});
    }

private:
    struct Piece {
        std::byte* address;
        std::size_t count;
        qpchain_handle type;
        std::uint64_t packed_offset;
        std::uint64_t bytes;
        std::byte* first_byte;
        bool is_predefined;
    };

    // A convertor that has stopped within a piece, for the range that follows.
    struct Cursor {
        Direction direction;
        std::uint64_t offset;
        std::unique_ptr<Convertor> convertor;
    };

    std::uint64_t add(const void* address, std::ptrdiff_t displacement, std::size_t count,
                      qpchain_handle type, const qpchain_type_layout& layout);
    void place(const void* address, std::span<Block> blocks);
    bool shares_bytes_with(const UserBuffer& other) const;
    std::unique_ptr<Convertor> convertor_at(Direction direction, const Piece& piece,
                                            std::uint64_t offset);

    MpiLibrary& library_;
    std::vector<Piece> pieces_;  // none is empty
    std::uint64_t packed_bytes_ = 0;
    // The addresses between which all the data lies.
    std::uint64_t begin_ = UINT64_MAX;
    std::uint64_t end_ = 0;
    std::byte* base_ = nullptr;
    bool is_plain_ = true;
    bool is_on_device_ = false;
    bool needs_conversion_ = false;
    bool must_be_staged_ = false;
    bool is_staged_ = false;
    bool is_retained_ = false;
    Pages staging_;
    std::vector<Cursor> cursors_;  // the oldest first
};

}  // namespace qpchain

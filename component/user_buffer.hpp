// One of a call's two buffers, as the packed bytes that a chain sees.
//
// Where the data already lies packed in host memory, the chain works on it directly. Otherwise it
// is staged: packed before the call, unpacked after. The choice is local, and peers cannot tell.
#pragma once

#include <vector>

#include "collectives/call.hpp"
#include "component/glue.h"
#include "support/pages.hpp"

namespace qpchain {

class UserBuffer {
public:
    void clear();

    // `count` elements at the start of the buffer. Returns their packed size.
    std::uint64_t describe(const qpchain_buffer& buffer, std::size_t count);
    // One block for each of `blocks.size()` ranks or neighbours; without arrays, each of
    // `buffer.count` elements. A block whose neighbour is no_rank is left out.
    void describe_blocks(const qpchain_buffer& buffer, std::vector<Block>& blocks,
                         const std::vector<Rank>* neighbours = nullptr);

    // Whether the chain would find any byte in both buffers.
    bool overlaps(const UserBuffer& other) const;
    // Stages a buffer that was described as lying in place. `blocks` are those it was described
    // with, if any.
    void stage(std::span<Block> blocks);
    // From base() to the end of the data.
    std::uint64_t span() const { return span_; }

    // Predefined types, in place at the address that the caller gave.
    bool is_plain() const { return plain_; }
    std::byte* base() const { return base_; }

    // These do nothing unless the buffer is staged. They throw Error if Open MPI fails.
    void pack() const {
        if (staged_) convert(true);
    }
    void unpack() const {
        if (staged_) convert(false);
    }
    // Keeps the datatypes alive until clear(), for a call that outlasts its arguments.
    void retain_types();

private:
    struct Piece {
        std::byte* address;
        std::size_t count;
        ompi_datatype_t* type;
        std::uint64_t bytes;
        std::byte* first_byte;
        bool predefined;
    };

    std::uint64_t add(const void* address, std::ptrdiff_t displacement, std::size_t count,
                      ompi_datatype_t* type, const qpchain_type_layout& layout);
    void settle(const void* address);
    void place(std::span<Block> blocks) const;
    void convert(bool packing) const;

    std::vector<Piece> pieces_;  // none is empty
    std::byte* base_ = nullptr;
    std::uint64_t packed_bytes_ = 0;
    std::uint64_t span_ = 0;
    bool staged_ = false;
    bool plain_ = true;
    bool retained_ = false;
    Pages staging_;
};

// Wraps if `to` comes first.
inline std::uint64_t bytes_between(const void* from, const void* to) {
    return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

// An address that may be MPI_BOTTOM, or may leave its object on the way to the data.
inline std::byte* displaced(const void* address, std::ptrdiff_t bytes) {
    return reinterpret_cast<std::byte*>(reinterpret_cast<std::intptr_t>(address) +
                                        bytes);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace qpchain

#include "component/user_buffer.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "support/error.hpp"

namespace qpchain {
namespace {

constexpr std::size_t most_kept_staging = 256 * KiB;

}  // namespace

void UserBuffer::clear() {
    if (std::exchange(retained_, false)) {
        for (const Piece& piece : pieces_) {
            if (!piece.predefined) qpchain_ompi_release(piece.type);
        }
    }
    if (staging_.size() > most_kept_staging) staging_ = Pages();
    pieces_.clear();
    base_ = nullptr;
    packed_bytes_ = span_ = 0;
    staged_ = false;
    plain_ = true;
}

std::uint64_t UserBuffer::add(const void* address, std::ptrdiff_t displacement, std::size_t count,
                              ompi_datatype_t* type, const qpchain_type_layout& layout) {
    const std::uint64_t bytes = count * layout.size;
    plain_ = plain_ && layout.predefined;
    if (bytes == 0) return 0;
    std::byte* origin = displaced(address, displacement);
    std::byte* first_byte = displaced(origin, layout.true_lower_bound);
    pieces_.push_back({origin, count, type, bytes, first_byte, layout.predefined});
    packed_bytes_ += bytes;
    const bool packed = layout.contiguous &&
                        (count == 1 || layout.extent == static_cast<std::ptrdiff_t>(layout.size));
    if (!packed || qpchain_ompi_on_device(first_byte)) staged_ = true;
    return bytes;
}

void UserBuffer::settle(const void* address) {
    if (staged_) {
        staging_.reserve(packed_bytes_);
        base_ = staging_.data();
        span_ = packed_bytes_;
    } else {
        // The lowest byte, since offsets cannot be negative; but the caller's address if that
        // will do, so that the same shape gives the same chain.
        base_ = displaced(address, 0);
        if (!pieces_.empty() && !plain_) base_ = pieces_.front().first_byte;
        for (const Piece& piece : pieces_) base_ = std::min(base_, piece.first_byte, std::less<>());
        for (const Piece& piece : pieces_)
            span_ = std::max(span_, bytes_between(base_, piece.first_byte) + piece.bytes);
    }
    plain_ = plain_ && base_ == address;
}

std::uint64_t UserBuffer::describe(const qpchain_buffer& buffer, std::size_t count) {
    // With no elements, the type may be MPI_DATATYPE_NULL, which is a type of size 0 here.
    const std::uint64_t bytes =
        add(buffer.address, 0, count, buffer.type, qpchain_ompi_layout_of(buffer.type));
    settle(buffer.address);
    return bytes;
}

void UserBuffer::describe_blocks(const qpchain_buffer& buffer, std::vector<Block>& blocks,
                                 const std::vector<Rank>* neighbours) {
    static constexpr qpchain_blocks no_arrays{};
    const qpchain_blocks& arrays = buffer.blocks != nullptr ? *buffer.blocks : no_arrays;
    ompi_datatype_t* described = nullptr;
    qpchain_type_layout layout{};
    std::ptrdiff_t elements_before = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
        const int count = arrays.counts != nullptr ? arrays.counts[i] : buffer.count;
        const std::ptrdiff_t position = std::exchange(elements_before, elements_before + count);
        blocks[i] = {};
        if (count == 0 || (neighbours != nullptr && (*neighbours)[i] == no_rank)) continue;

        ompi_datatype_t* type = arrays.types != nullptr ? arrays.types[i] : buffer.type;
        if (type != std::exchange(described, type)) layout = qpchain_ompi_layout_of(type);
        std::ptrdiff_t displacement = position;
        if (arrays.displacements != nullptr) displacement = arrays.displacements[i];
        if (arrays.wide_displacements != nullptr) displacement = arrays.wide_displacements[i];
        if (arrays.types == nullptr) displacement *= layout.extent;
        blocks[i].bytes =
            add(buffer.address, displacement, static_cast<std::size_t>(count), type, layout);
    }
    settle(buffer.address);

    place(blocks);
}

void UserBuffer::place(std::span<Block> blocks) const {
    const Piece* piece = pieces_.data();
    std::uint64_t packed_before = 0;
    for (Block& block : blocks) {
        if (block.bytes == 0) continue;
        const std::uint64_t in_place = bytes_between(base_, piece++->first_byte);
        block.offset = staged_ ? packed_before : in_place;
        packed_before += block.bytes;
    }
}

bool UserBuffer::overlaps(const UserBuffer& other) const {
    if (pieces_.empty() || other.pieces_.empty() ||
        (bytes_between(base_, other.base_) >= span_ &&
         bytes_between(other.base_, base_) >= other.span_)) {
        return false;
    }
    // The blocks of the two may interleave.
    struct Range {
        std::uint64_t begin;
        std::uint64_t end;
        bool is_other;
    };
    std::vector<Range> ranges;
    for (const UserBuffer* buffer : {this, &other}) {
        for (const Piece& piece : buffer->pieces_) {
            const std::uint64_t begin = bytes_between(nullptr, piece.first_byte);
            ranges.push_back({begin, begin + piece.bytes, buffer == &other});
        }
    }
    std::sort(ranges.begin(), ranges.end(),
              [](const Range& a, const Range& b) { return a.begin < b.begin; });
    std::array<std::uint64_t, 2> ends{};
    return std::any_of(ranges.begin(), ranges.end(), [&ends](const Range& range) {
        std::uint64_t& own_end = ends[range.is_other ? 1 : 0];
        own_end = std::max(own_end, range.end);
        return range.begin < ends[range.is_other ? 0 : 1];
    });
}

void UserBuffer::stage(std::span<Block> blocks) {
    staged_ = true;
    plain_ = false;
    settle(nullptr);
    place(blocks);
}

void UserBuffer::retain_types() {
    if (!staged_) return;
    for (const Piece& piece : pieces_) {
        if (!piece.predefined) qpchain_ompi_retain(piece.type);
    }
    retained_ = true;
}

void UserBuffer::convert(bool packing) const {
    std::byte* packed = base_;
    for (const Piece& piece : pieces_) {
        if (packing ? !qpchain_ompi_pack(packed, piece.address, piece.count, piece.type)
                    : !qpchain_ompi_unpack(piece.address, packed, piece.count, piece.type)) {
            throw Error(packing ? "cannot pack a buffer" : "cannot unpack a buffer");
        }
        packed += piece.bytes;
    }
}

}  // namespace qpchain

#include "core/user_buffer.hpp"

#include <algorithm>
#include <array>
#include <functional>

namespace qpchain {
namespace {

// Up to here, packing the whole buffer is cheaper than leaving the inline path.
constexpr std::size_t most_staged_by_choice = 32 * KiB;
constexpr std::size_t most_kept_staging = 256 * KiB;
// More than a chain has messages under way, but for the direct algorithms.
constexpr std::size_t most_cursors = 64;

}  // namespace

void UserBuffer::clear() {
    cursors_.clear();
    if (std::exchange(is_retained_, false)) {
        for (const Piece& piece : pieces_) {
            if (!piece.is_predefined) library_.release(piece.type);
        }
    }
    if (staging_.size() > most_kept_staging) staging_ = Pages();
    pieces_.clear();
    base_ = nullptr;
    packed_bytes_ = end_ = 0;
    begin_ = UINT64_MAX;
    is_plain_ = true;
    is_on_device_ = needs_conversion_ = must_be_staged_ = is_staged_ = false;
}

std::uint64_t UserBuffer::add(const void* address, std::ptrdiff_t displacement, std::size_t count,
                              qpchain_handle type, const qpchain_type_layout& layout) {
    const std::uint64_t bytes = count * layout.size;
    is_plain_ = is_plain_ && layout.predefined;
    if (bytes == 0) return 0;
    std::byte* origin = displaced(address, displacement);
    std::byte* first_byte = displaced(origin, layout.true_lower_bound);
    pieces_.push_back({origin, count, type, packed_bytes_, bytes, first_byte, layout.predefined});
    packed_bytes_ += bytes;

    // An extent may be negative.
    const std::ptrdiff_t stride = layout.extent * static_cast<std::ptrdiff_t>(count - 1);
    const auto address_at = [first_byte](std::ptrdiff_t at) {
        return bytes_between(nullptr, displaced(first_byte, at));
    };
    begin_ = std::min(begin_, address_at(std::min<std::ptrdiff_t>(stride, 0)));
    end_ = std::max(end_, address_at(std::max<std::ptrdiff_t>(stride, 0) + layout.true_extent));

    const bool is_packed =
        layout.contiguous &&
        (count == 1 || layout.extent == static_cast<std::ptrdiff_t>(layout.size));
    is_on_device_ = is_on_device_ || library_.is_on_device(first_byte);
    if (!is_packed || is_on_device_) needs_conversion_ = true;
    if (layout.converts_only_whole) must_be_staged_ = true;
    return bytes;
}

void UserBuffer::place(const void* address, std::span<Block> blocks) {
    // The lowest byte, since offsets cannot be negative; but the caller's address if that will do,
    // so that the same shape gives the same chain.
    base_ = displaced(address, 0);
    if (!pieces_.empty() && !is_plain_) base_ = pieces_.front().first_byte;
    for (const Piece& piece : pieces_) base_ = std::min(base_, piece.first_byte, std::less<>());
    is_plain_ = is_plain_ && base_ == address && !needs_conversion_;

    const Piece* piece = pieces_.data();
    for (Block& block : blocks) {
        if (block.bytes == 0) continue;
        block.offset =
            needs_conversion_ ? piece->packed_offset : bytes_between(base_, piece->first_byte);
        ++piece;
    }
}

std::uint64_t UserBuffer::describe(const qpchain_buffer& buffer, std::size_t count) {
    // With no elements, the type may be MPI_DATATYPE_NULL, which is a type of size 0 here.
    const std::uint64_t bytes =
        add(buffer.address, 0, count, buffer.type, library_.layout_of(buffer.type));
    place(buffer.address, {});
    return bytes;
}

void UserBuffer::describe_blocks(const qpchain_buffer& buffer, std::vector<Block>& blocks,
                                 const std::vector<Rank>* neighbours) {
    static constexpr qpchain_blocks no_arrays{};
    const qpchain_blocks& arrays = buffer.blocks != nullptr ? *buffer.blocks : no_arrays;
    std::optional<qpchain_handle> described;
    qpchain_type_layout layout{};
    std::size_t elements_before = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
        const std::size_t count = buffer.blocks != nullptr ? qpchain_count_at(&arrays, i)
                                                           : static_cast<std::size_t>(buffer.count);
        const auto position =
            static_cast<std::ptrdiff_t>(std::exchange(elements_before, elements_before + count));
        blocks[i] = {};
        if (count == 0 || (neighbours != nullptr && (*neighbours)[i] == no_rank)) continue;
        const qpchain_handle type = arrays.types != nullptr ? arrays.types[i] : buffer.type;
        if (type != std::exchange(described, type)) layout = library_.layout_of(type);
        std::ptrdiff_t displacement = position;
        if (arrays.displacements != nullptr) displacement = arrays.displacements[i];
        if (arrays.wide_displacements != nullptr) displacement = arrays.wide_displacements[i];
        if (arrays.types == nullptr) displacement *= layout.extent;
        blocks[i].bytes = add(buffer.address, displacement, count, type, layout);
    }
    place(buffer.address, blocks);
}

// For two buffers that need no conversion, whose blocks may interleave.
bool UserBuffer::shares_bytes_with(const UserBuffer& other) const {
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

// MPI forbids an overlap, but programs have one and get what a copy of the input would give.
void UserBuffer::separate_from(UserBuffer& receive, std::span<Block> blocks) {
    if (begin_ >= receive.end_ || receive.begin_ >= end_) return;
    // Which bytes a derived datatype covers is the library's secret, so it is staged in any case.
    if (!needs_conversion_ && receive.needs_conversion_) {
        receive.must_be_staged_ = true;
    } else if (needs_conversion_ || shares_bytes_with(receive)) {
        needs_conversion_ = must_be_staged_ = true;
        place(nullptr, blocks);
    }
}

void UserBuffer::retain_types() {
    if (!needs_conversion_) return;
    for (const Piece& piece : pieces_) {
        if (!piece.is_predefined) library_.retain(piece.type);
    }
    is_retained_ = true;
}

void UserBuffer::choose_staging(bool may_go_by_range) {
    if (!needs_conversion_) return;
    cursors_.clear();
    is_staged_ = !may_go_by_range || must_be_staged_ || packed_bytes_ <= most_staged_by_choice;
    if (is_staged_) staging_.reserve(packed_bytes_);
    base_ = is_staged_ ? staging_.data() : nullptr;
}

std::unique_ptr<Convertor> UserBuffer::convertor_at(Direction direction, const Piece& piece,
                                                    std::uint64_t offset) {
    const auto cursor = std::find_if(cursors_.begin(), cursors_.end(), [&](const Cursor& each) {
        return each.offset == offset && each.direction == direction;
    });
    if (cursor == cursors_.end())
        return library_.open_convertor(direction, piece.address, piece.count, piece.type);
    std::unique_ptr<Convertor> convertor = std::move(cursor->convertor);
    cursors_.erase(cursor);
    return convertor;
}

bool UserBuffer::convert(Direction direction, std::uint64_t offset, std::span<std::byte> packed) {
    auto piece = std::partition_point(pieces_.begin(), pieces_.end(), [offset](const Piece& each) {
        return each.packed_offset + each.bytes <= offset;
    });
    for (; !packed.empty(); ++piece) {
        const std::uint64_t within = offset - piece->packed_offset;
        const std::uint64_t bytes = std::min<std::uint64_t>(packed.size(), piece->bytes - within);
        std::unique_ptr<Convertor> convertor = convertor_at(direction, *piece, offset);
        if (!convertor->convert(within, packed.data(), bytes)) return false;
        offset += bytes;
        packed = packed.subspan(bytes);
        if (within + bytes == piece->bytes) continue;
        if (cursors_.size() == most_cursors) cursors_.erase(cursors_.begin());
        cursors_.push_back({direction, offset, std::move(convertor)});
    }
    return true;
}

}  // namespace qpchain

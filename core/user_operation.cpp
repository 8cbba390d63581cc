#include "core/user_operation.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/user_buffer.hpp"

namespace qpchain {
namespace {

// Sparse types can span far more memory than they hold.
constexpr std::size_t most_laid_out_bytes = 1 * MiB;

}  // namespace

void UserOperation::bind(qpchain_handle op, qpchain_handle type) {
    op_ = op;
    type_ = type;
    layout_ = library_.layout_of(type);
}

void UserOperation::retain() {
    if (!is_bound()) return;
    library_.retain(op_);
    if (!layout_.predefined) library_.retain(type_);
    retained_ = true;
}

void UserOperation::clear() {
    if (!is_bound()) return;
    if (std::exchange(retained_, false)) {
        library_.release(op_);
        if (!layout_.predefined) library_.release(type_);
    }
    op_ = 0;
}

void UserOperation::convert(Direction direction, const void* address, std::byte* packed,
                            std::size_t count) const {
    if (!library_.open_convertor(direction, address, count, type_)
             ->convert(0, packed, count * layout_.size))
        throw Error("cannot pack or unpack a buffer");
}

// Returns the address to give the user's function, which is aligned as malloc's are.
std::byte* UserOperation::lay_out(Pages& memory, const std::byte* packed, std::size_t count) const {
    constexpr auto alignment = static_cast<std::ptrdiff_t>(alignof(std::max_align_t));
    const std::ptrdiff_t stride = layout_.extent * static_cast<std::ptrdiff_t>(count - 1);
    const std::ptrdiff_t lowest =
        (layout_.true_lower_bound + std::min<std::ptrdiff_t>(stride, 0)) & -alignment;
    // A function may assign whole structures, padding and all.
    const std::ptrdiff_t last = std::max(layout_.true_extent, std::abs(layout_.extent));
    memory.reserve(static_cast<std::size_t>(std::abs(stride) + last + alignment));
    std::byte* origin = displaced(memory.data(), -lowest);
    convert(Direction::unpack, origin, const_cast<std::byte*>(packed), count);
    return origin;
}

void UserOperation::reduce(std::byte* out, const std::byte* left, const std::byte* right,
                           std::size_t count) const {
    const std::size_t size = layout_.size;
    Pages left_memory;
    Pages right_memory;
    if (layout_.contiguous && layout_.extent == static_cast<std::ptrdiff_t>(size)) {
        // MPI's functions leave their result in the right operand.
        std::byte* result = out;
        if (out == left) {
            right_memory.reserve(count * size);
            result = right_memory.data();
        }
        if (result != right) std::memcpy(result, right, count * size);
        library_.reduce(op_, displaced(left, -layout_.true_lower_bound),
                        displaced(result, -layout_.true_lower_bound), count, type_);
        if (result != out) std::memcpy(out, result, count * size);
        return;
    }

    const auto extent = static_cast<std::size_t>(std::abs(layout_.extent));
    // Elements that overlap or interleave with no extent can only be laid out one at a time.
    const std::size_t batch =
        extent < size ? 1 : std::max<std::size_t>(1, most_laid_out_bytes / extent);
    for (std::size_t first = 0; first < count; first += batch) {
        const std::size_t now = std::min(batch, count - first);
        std::byte* result = lay_out(right_memory, right + first * size, now);
        library_.reduce(op_, lay_out(left_memory, left + first * size, now), result, now, type_);
        convert(Direction::pack, result, out + first * size, now);
    }
}

}  // namespace qpchain

#include "component/reduction.hpp"

#include <algorithm>
#include <cstdlib>

#include "component/user_buffer.hpp"

namespace qpchain {
namespace {

static_assert(static_cast<int>(Operation::user) == qpchain_user);

struct KnownElement {
    qpchain_number_kind kind;
    Element element;
};

// Within a kind, the size tells the elements apart.
constexpr std::array<KnownElement, 24> known_elements{{
    {qpchain_signed, Element::int8},
    {qpchain_signed, Element::int16},
    {qpchain_signed, Element::int32},
    {qpchain_signed, Element::int64},
    {qpchain_unsigned, Element::uint8},
    {qpchain_unsigned, Element::uint16},
    {qpchain_unsigned, Element::uint32},
    {qpchain_unsigned, Element::uint64},
    {qpchain_real, Element::float32},
    {qpchain_real, Element::float64},
    {qpchain_real, Element::long_double},
    {qpchain_quad_real, Element::float128},
    {qpchain_complex, Element::complex_float32},
    {qpchain_complex, Element::complex_float64},
    {qpchain_complex, Element::complex_long_double},
    {qpchain_quad_complex, Element::complex_float128},
    {qpchain_real_and_int, Element::float32_int32},
    {qpchain_real_and_int, Element::float64_int32},
    {qpchain_real_and_int, Element::long_double_int32},
    {qpchain_signed_and_int, Element::int16_int32},
    {qpchain_signed_and_int, Element::int32_int32},
    {qpchain_signed_and_int, Element::int64_int32},
    {qpchain_real_and_real, Element::float32_float32},
    {qpchain_real_and_real, Element::float64_float64},
}};

// Sparse types can span far more memory than they hold.
constexpr std::size_t most_laid_out_bytes = 1 * MiB;

}  // namespace

Kernel kernel_for(Operation operation, ompi_datatype_t* type, std::size_t type_bytes) {
    if (operation == Operation::user) return nullptr;
    const qpchain_number_kind kind = qpchain_ompi_number_kind_of(type);
    for (const KnownElement& known : known_elements) {
        if (known.kind == kind && size_of(known.element) == type_bytes)
            return find_kernel(operation, known.element);
    }
    return nullptr;
}

void UserOperation::bind(ompi_op_t* op, ompi_datatype_t* type) {
    op_ = op;
    type_ = type;
    layout_ = qpchain_ompi_layout_of(type);
}

void UserOperation::retain() {
    if (!is_bound()) return;
    qpchain_ompi_retain(op_);
    if (!layout_.predefined) qpchain_ompi_retain(type_);
    retained_ = true;
}

void UserOperation::clear() {
    if (!is_bound()) return;
    if (std::exchange(retained_, false)) {
        qpchain_ompi_release(op_);
        if (!layout_.predefined) qpchain_ompi_release(type_);
    }
    op_ = nullptr;
    left_ = Pages();
    right_ = Pages();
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
    if (!qpchain_ompi_unpack(origin, packed, count, type_))
        throw Error("Open MPI could not unpack a buffer");
    return origin;
}

void UserOperation::reduce(std::byte* out, const std::byte* left, const std::byte* right,
                           std::size_t count) {
    const std::size_t size = layout_.size;
    if (layout_.contiguous && layout_.extent == static_cast<std::ptrdiff_t>(size)) {
        // MPI's functions leave their result in the right operand.
        std::byte* result = out;
        if (out == left) {
            right_.reserve(count * size);
            result = right_.data();
        }
        if (result != right) std::memcpy(result, right, count * size);
        qpchain_ompi_reduce(op_, displaced(left, -layout_.true_lower_bound),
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
        std::byte* result = lay_out(right_, right + first * size, now);
        qpchain_ompi_reduce(op_, lay_out(left_, left + first * size, now), result, now, type_);
        if (!qpchain_ompi_pack(out + first * size, result, now, type_))
            throw Error("Open MPI could not pack a buffer");
    }
}

}  // namespace qpchain

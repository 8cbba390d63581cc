#include "pmpi/packing.hpp"

#include <climits>
#include <mutex>

#include "core/user_buffer.hpp"
#include "pmpi/message_channel.hpp"

namespace qpchain::pmpi {

bool RangePacker::convert(std::uint64_t offset, std::byte* packed, std::size_t bytes) {
    const std::size_t size = layout_.size;
    const std::size_t most_at_once = std::max<std::size_t>(1, INT_MAX / size);
    while (bytes > 0) {
        const std::size_t element = offset / size;
        const std::size_t within = offset % size;
        const std::size_t whole = within == 0 ? std::min(bytes / size, most_at_once) : 0;
        const std::size_t now = whole > 0 ? whole * size : std::min(bytes, size - within);
        if (!(whole > 0 ? convert_elements(direction_, element, whole, packed)
                        : convert_part(element, within, {packed, now})))
            return false;
        offset += now;
        packed += now;
        bytes -= now;
    }
    return true;
}

// To unpack a part, the rest of the element is first read, and then written back as it was.
bool RangePacker::convert_part(std::size_t element, std::size_t offset,
                               std::span<std::byte> packed) {
    one_element_.reserve(layout_.size);
    if (!convert_elements(Direction::pack, element, 1, one_element_.data())) return false;
    if (direction_ == Direction::pack) {
        std::memcpy(packed.data(), one_element_.data() + offset, packed.size());
        return true;
    }
    std::memcpy(one_element_.data() + offset, packed.data(), packed.size());
    return convert_elements(Direction::unpack, element, 1, one_element_.data());
}

bool RangePacker::convert_elements(Direction direction, std::size_t first, std::size_t count,
                                   std::byte* packed) const {
    void* address = displaced(address_, static_cast<std::ptrdiff_t>(first) * layout_.extent);
    if (layout_.size > INT_MAX) return convert_huge_element(direction, address, packed);
    const auto bytes = static_cast<int>(count * layout_.size);
    const auto elements = static_cast<int>(count);
    int position = 0;
    const int result = direction == Direction::pack
                           ? PMPI_Pack(address, elements, type_, packed, bytes, &position, comm_)
                           : PMPI_Unpack(packed, bytes, &position, address, elements, type_, comm_);
    return result == MPI_SUCCESS && position == bytes;
}

// MPI_Pack counts bytes in an int, but a message to oneself can be of any length.
bool RangePacker::convert_huge_element(Direction direction, void* address,
                                       std::byte* packed) const {
    const OwnedType gibibyte("make a datatype", PMPI_Type_contiguous, static_cast<int>(GiB),
                             MPI_BYTE);
    const std::array lengths{static_cast<int>(layout_.size / GiB),
                             static_cast<int>(layout_.size % GiB)};
    const std::array<MPI_Aint, 2> offsets{0, static_cast<MPI_Aint>(layout_.size / GiB * GiB)};
    const std::array<MPI_Datatype, 2> parts{gibibyte, MPI_BYTE};
    const OwnedType bytes("make a datatype", [&](MPI_Datatype* made) {
        const int result =
            PMPI_Type_create_struct(2, lengths.data(), offsets.data(), parts.data(), made);
        return result == MPI_SUCCESS ? PMPI_Type_commit(made) : result;
    });

    // All threads use one tag.
    static constinit std::mutex one_at_a_time;
    const std::lock_guard lock(one_at_a_time);
    std::pair<void*, MPI_Datatype> from{address, type_};
    std::pair<void*, MPI_Datatype> to{packed, bytes};
    if (direction == Direction::unpack) std::swap(from, to);
    const int self = rank_in(comm_);
    return PMPI_Sendrecv(from.first, 1, from.second, self, packing_tag, to.first, 1, to.second,
                         self, packing_tag, comm_, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

}  // namespace qpchain::pmpi

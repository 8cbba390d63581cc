#include "pmpi/packing.hpp"

#include <climits>
#include <mutex>

#include "core/user_buffer.hpp"
#include "pmpi/message_channel.hpp"

namespace qpchain::pmpi {
namespace {

template <int parts>
OwnedType committed_struct(const std::array<int, parts>& lengths,
                           const std::array<MPI_Aint, parts>& offsets,
                           const std::array<MPI_Datatype, parts>& types) {
    return OwnedType("make a datatype", [&](MPI_Datatype* made) {
        const int result =
            PMPI_Type_create_struct(parts, lengths.data(), offsets.data(), types.data(), made);
        return result == MPI_SUCCESS ? PMPI_Type_commit(made) : result;
    });
}

}  // namespace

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
    const auto convert_at = [&](void* origin, int elements, MPI_Datatype type) {
        int position = 0;
        const int result =
            direction == Direction::pack
                ? PMPI_Pack(origin, elements, type, packed, bytes, &position, comm_)
                : PMPI_Unpack(packed, bytes, &position, origin, elements, type, comm_);
        return result == MPI_SUCCESS && position == bytes;
    };
    if (address != MPI_BOTTOM) return convert_at(address, static_cast<int>(count), type_);

    // MPICH 4.0 refuses to pack at MPI_BOTTOM, so the same bytes are named from another address.
    const auto way_back = static_cast<MPI_Aint>(bytes_between(packed, address));
    return convert_at(packed, 1,
                      committed_struct<1>({static_cast<int>(count)}, {way_back}, {type_}));
}

// MPI_Pack counts bytes in an int, but a message to oneself can be of any length.
bool RangePacker::convert_huge_element(Direction direction, void* address,
                                       std::byte* packed) const {
    const OwnedType gibibyte("make a datatype", PMPI_Type_contiguous, static_cast<int>(GiB),
                             MPI_BYTE);
    const auto whole = static_cast<int>(layout_.size / GiB);
    const OwnedType bytes =
        committed_struct<2>({whole, static_cast<int>(layout_.size % GiB)},
                            {0, whole * static_cast<MPI_Aint>(GiB)}, {gibibyte, MPI_BYTE});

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

// Packs and unpacks any range of a buffer with MPI_Pack and MPI_Unpack, which take whole elements.
#pragma once

#include "core/mpi_library.hpp"
#include "pmpi/handles.hpp"
#include "support/pages.hpp"

namespace qpchain::pmpi {

class RangePacker final : public Convertor {
public:
    // `comm` is qpchain's own, and returns errors.
    RangePacker(Direction direction, const void* address, MPI_Datatype type,
                const qpchain_type_layout& layout, MPI_Comm comm)
        : direction_(direction), address_(address), type_(type), layout_(layout), comm_(comm) {}

    bool convert(std::uint64_t offset, std::byte* packed, std::size_t bytes) override;

private:
    bool convert_part(std::size_t element, std::size_t offset, std::span<std::byte> packed);
    bool convert_elements(Direction direction, std::size_t first, std::size_t count,
                          std::byte* packed) const;
    bool convert_huge_element(Direction direction, void* address, std::byte* packed) const;

    Direction direction_;
    const void* address_;
    MPI_Datatype type_;
    qpchain_type_layout layout_;
    MPI_Comm comm_;
    Pages one_element_;
};

}  // namespace qpchain::pmpi

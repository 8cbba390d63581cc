// From the parameters of each kind of blocking collective to the core's arguments. The count and
// displacement types are those of the usual form, or of the large-count one.
#pragma once

#include "pmpi/handles.hpp"

namespace qpchain::pmpi {

struct Arrays : qpchain_blocks {
    // As the caller gave them. `types` is filled in once their number is known.
    const MPI_Datatype* given_types;
};

class Arguments : public qpchain_arguments {
public:
    explicit Arguments(qpchain_collective which) : qpchain_arguments{which, 0, 0, {}, {}} {}
    Arguments(const Arguments&) = delete;
    Arguments& operator=(const Arguments&) = delete;

    // Each returns the communicator.
    static MPI_Comm no_data(MPI_Comm comm) { return comm; }
    MPI_Comm broadcast(void* buffer, MPI_Count count, MPI_Datatype type, int from, MPI_Comm comm) {
        receive = plain(buffer, count, type);
        return rooted(from, comm);
    }
    MPI_Comm reduction(const void* in, void* out, MPI_Count count, MPI_Datatype type,
                       MPI_Op operation, MPI_Comm comm) {
        op = handle_of(operation);
        return even(in, count, type, out, count, type, comm);
    }
    MPI_Comm reduction_to_root(const void* in, void* out, MPI_Count count, MPI_Datatype type,
                               MPI_Op operation, int to, MPI_Comm comm) {
        return rooted(to, reduction(in, out, count, type, operation, comm));
    }
    template <class Count>
    MPI_Comm reduction_to_blocks(const void* in, void* out, const Count* counts, MPI_Datatype type,
                                 MPI_Op operation, MPI_Comm comm) {
        reduction(in, out, 0, type, operation, comm);
        send = blocks(send_arrays, in, counts, static_cast<const int*>(nullptr), type);
        return comm;
    }
    MPI_Comm even(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                  MPI_Count out_count, MPI_Datatype out_type, MPI_Comm comm) {
        send = plain(in, in_count, in_type);
        receive = plain(out, out_count, out_type);
        return comm;
    }
    MPI_Comm even_with_root(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                            MPI_Count out_count, MPI_Datatype out_type, int at, MPI_Comm comm) {
        return rooted(at, even(in, in_count, in_type, out, out_count, out_type, comm));
    }
    template <class Count, class Offset>
    MPI_Comm gather_v(const void* in, Count in_count, MPI_Datatype in_type, void* out,
                      const Count* counts, const Offset* offsets, MPI_Datatype out_type,
                      MPI_Comm comm) {
        send = plain(in, in_count, in_type);
        receive = blocks(receive_arrays, out, counts, offsets, out_type);
        return comm;
    }
    template <class Count, class Offset>
    MPI_Comm gather_v_to_root(const void* in, Count in_count, MPI_Datatype in_type, void* out,
                              const Count* counts, const Offset* offsets, MPI_Datatype out_type,
                              int to, MPI_Comm comm) {
        return rooted(to, gather_v(in, in_count, in_type, out, counts, offsets, out_type, comm));
    }
    template <class Count, class Offset>
    MPI_Comm scatter_v(const void* in, const Count* counts, const Offset* offsets,
                       MPI_Datatype in_type, void* out, Count out_count, MPI_Datatype out_type,
                       int from, MPI_Comm comm) {
        send = blocks(send_arrays, in, counts, offsets, in_type);
        receive = plain(out, out_count, out_type);
        return rooted(from, comm);
    }
    // `Types` is one type, or an array of them.
    template <class Count, class Offset, class Types>
    MPI_Comm exchange(const void* in, const Count* in_counts, const Offset* in_offsets,
                      Types in_types, void* out, const Count* out_counts, const Offset* out_offsets,
                      Types out_types, MPI_Comm comm) {
        send = blocks(send_arrays, in, in_counts, in_offsets, in_types);
        receive = blocks(receive_arrays, out, out_counts, out_offsets, out_types);
        return comm;
    }

    // Uninitialised, unless the buffer points to them.
    Arrays send_arrays;
    Arrays receive_arrays;

private:
    MPI_Comm rooted(int rank, MPI_Comm comm) {
        root = rank;
        return comm;
    }

    static qpchain_buffer plain(const void* address, MPI_Count count, MPI_Datatype type) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const auto* in_place = reinterpret_cast<const void*>(qpchain_in_place_address);
        // Where MPI_IN_PLACE is another address, an empty buffer may have this one, as in Rust.
        if (address == in_place && address != MPI_IN_PLACE) address = nullptr;
        return {address == MPI_IN_PLACE ? in_place : address, handle_of(type), nullptr, count};
    }

    template <class Count, class Offset, class Types>
    static qpchain_buffer blocks(Arrays& arrays, const void* address, const Count* counts,
                                 const Offset* offsets, Types types) {
        arrays = {};
        if constexpr (std::is_same_v<Count, int>) {
            arrays.counts = counts;
        } else {
            static_assert(sizeof(Count) == sizeof(std::size_t));
            arrays.wide_counts = reinterpret_cast<const std::size_t*>(counts);
        }
        if constexpr (std::is_same_v<Offset, int>) {
            arrays.displacements = offsets;
        } else {
            arrays.wide_displacements = offsets;
        }
        qpchain_buffer buffer = plain(address, 0, MPI_Datatype{});
        buffer.blocks = &arrays;
        if constexpr (std::is_same_v<Types, MPI_Datatype>) {
            buffer.type = handle_of(types);
        } else {
            arrays.given_types = types;
        }
        return buffer;
    }
};

}  // namespace qpchain::pmpi

#include "pmpi/admission.hpp"

namespace qpchain::pmpi {

std::optional<Neighbours> Neighbours::of(MPI_Comm comm) {
    static_assert(std::is_same_v<Rank, int>);
    Neighbours found;
    int kind = MPI_UNDEFINED;
    int in = 0;
    int out = 0;
    PMPI_Topo_test(comm, &kind);
    if (kind == MPI_CART) {
        found.cartesian = true;
        PMPI_Cartdim_get(comm, &in);
        for (int dimension = 0; dimension < in; ++dimension) {
            std::array<int, 2> sides{};
            PMPI_Cart_shift(comm, dimension, 1, sides.data(), &sides[1]);
            found.sources.insert(found.sources.end(), sides.begin(), sides.end());
        }
        found.destinations = found.sources;
    } else if (kind == MPI_GRAPH) {
        PMPI_Graph_neighbors_count(comm, rank_in(comm), &in);
        found.sources.resize(static_cast<std::size_t>(in));
        if (in > 0) PMPI_Graph_neighbors(comm, rank_in(comm), in, found.sources.data());
        found.destinations = found.sources;
    } else if (kind == MPI_DIST_GRAPH) {
        int is_weighted = 0;
        PMPI_Dist_graph_neighbors_count(comm, &in, &out, &is_weighted);
        // With one to spare, since a library may refuse a null array.
        found.sources.resize(static_cast<std::size_t>(in) + 1);
        found.destinations.resize(static_cast<std::size_t>(out) + 1);
        std::vector<int> weights(found.sources.size() + found.destinations.size());
        PMPI_Dist_graph_neighbors(comm, in, found.sources.data(), weights.data(), out,
                                  found.destinations.data(), &weights[found.sources.size()]);
        found.sources.pop_back();
        found.destinations.pop_back();
    } else {
        return std::nullopt;
    }
    std::ranges::replace(found.sources, MPI_PROC_NULL, no_rank);
    std::ranges::replace(found.destinations, MPI_PROC_NULL, no_rank);
    return found;
}

bool Admission::find_neighbours() {
    if (!neighbours_) neighbours_ = Neighbours::of(comm_);
    return neighbours_.has_value();
}

bool Admission::is_number(qpchain_handle type) {
    if (type != last_number_type_ &&
        library_.numbers().find(object_of<MPI_Datatype>(type)) == nullptr)
        return false;
    last_number_type_ = type;
    return true;
}

bool Admission::admit_plain(qpchain_buffer& buffer, bool is_local) {
    if (buffer.count < 0) return false;
    // A null address is MPI_BOTTOM for a derived type, and unused by a rank with no neighbour.
    if (is_number(buffer.type)) return buffer.address != nullptr || buffer.count == 0 || is_local;
    if (is_valid(buffer.type)) return true;
    // Some libraries take any type for no elements, and would then wait for the other ranks.
    buffer.type = 0;
    return buffer.count == 0;
}

bool Admission::admit_blocks(qpchain_buffer& buffer, bool is_send, bool is_local) {
    // They are Arguments' own.
    auto& arrays = static_cast<Arrays&>(const_cast<qpchain_blocks&>(*buffer.blocks));
    const std::size_t length =
        is_local ? (is_send ? neighbours().destinations : neighbours().sources).size()
                 : static_cast<std::size_t>(size_);
    if (length > 0 && arrays.counts == nullptr && arrays.wide_counts == nullptr) return false;

    std::vector<qpchain_handle>& types = is_send ? send_types_ : receive_types_;
    if (arrays.given_types != nullptr) {
        types.resize(length);
        arrays.types = types.data();
    }
    std::optional<qpchain_handle> checked;
    for (std::size_t i = 0; i < length; ++i) {
        const auto count = static_cast<std::ptrdiff_t>(qpchain_count_at(&arrays, i));
        if (count < 0) return false;
        if (count == 0) continue;
        const qpchain_handle type = arrays.given_types != nullptr
                                        ? types[i] = handle_of(arrays.given_types[i])
                                        : buffer.type;
        if (type != std::exchange(checked, type) && !is_valid(type)) return false;
    }
    return true;
}

bool Admission::can_reduce(Reduction reduction) {
    const auto [op, type] = reduction;
    const Operation operation = library_.operation_of(op);
    if (!is_valid(type)) return false;
    if (operation == Operation::user) return true;
    const NumberType* number = library_.numbers().find_alike(object_of<MPI_Datatype>(type));
    if (number == nullptr || !number->allows(operation)) return false;
    last_reduction_ = reduction;
    return true;
}

std::optional<std::uint64_t> Admission::agreed_bytes(const qpchain_arguments& call) const {
    const auto collective = static_cast<Collective>(call.collective);
    if (!ranks_agree_on_bytes(collective)) return std::nullopt;
    const bool is_root = rank_ == call.root;
    const bool by_send = call.op != 0 || (call.collective == qpchain_gather && !is_root) ||
                         (call.collective == qpchain_scatter && is_root);
    const qpchain_buffer& buffer = by_send ? call.send : call.receive;
    const auto ranks = static_cast<std::size_t>(size_);
    auto count = static_cast<std::uint64_t>(buffer.count);
    if (buffer.blocks != nullptr) {
        for (std::size_t rank = 0; rank < ranks; ++rank)
            count += qpchain_count_at(buffer.blocks, rank);
    } else if (has_block_for_each_rank(collective)) {
        count *= ranks;
    }
    return count == 0 ? 0 : count * library_.layout_of(buffer.type).size;
}

}  // namespace qpchain::pmpi

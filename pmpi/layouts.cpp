#include "pmpi/layouts.hpp"

#include <vector>

#include "support/bytes.hpp"

namespace qpchain::pmpi {
namespace {

// MPI packs only whole elements, so a range that ends within one costs the whole of it again.
constexpr std::size_t longest_split_element = 8 * KiB;

// What a derived type was made from.
struct Contents {
    Contents(MPI_Datatype type, const Envelope& envelope) : types(envelope.types) {
        std::vector<int> integers(envelope.integers);
        std::vector<MPI_Aint> addresses(envelope.addresses);
#if MPI_VERSION >= 4
        numbers.resize(envelope.counts);
        PMPI_Type_get_contents_c(type, envelope.integers, envelope.addresses, envelope.counts,
                                 envelope.types, integers.data(), addresses.data(), numbers.data(),
                                 types.data());
#else
        PMPI_Type_get_contents(type, envelope.integers, envelope.addresses, envelope.types,
                               integers.data(), addresses.data(), types.data());
#endif
        numbers.insert(numbers.end(), integers.begin(), integers.end());
        numbers.insert(numbers.end(), addresses.begin(), addresses.end());
    }
    Contents(const Contents&) = delete;
    Contents& operator=(const Contents&) = delete;
    ~Contents() {
        for (MPI_Datatype& each : types) {
            if (Envelope(each).is_derived()) PMPI_Type_free(&each);
        }
    }

    // For a list of blocks: how many, their lengths (or one for all), and their displacements.
    std::vector<MPI_Count> numbers;
    std::vector<MPI_Datatype> types;
};

// All but the last three fields.
qpchain_type_layout measure(MPI_Datatype type) {
    MPI_Count size = 0;
    MPI_Count lower_bound = 0;
    MPI_Count extent = 0;
    MPI_Count true_lower_bound = 0;
    MPI_Count true_extent = 0;
#if MPI_VERSION >= 4
    PMPI_Type_size_c(type, &size);
    PMPI_Type_get_extent_c(type, &lower_bound, &extent);
    PMPI_Type_get_true_extent_c(type, &true_lower_bound, &true_extent);
#else
    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower_bound, &extent);
    PMPI_Type_get_true_extent_x(type, &true_lower_bound, &true_extent);
#endif
    qpchain_type_layout layout{};
    layout.size = static_cast<std::size_t>(size);
    layout.extent = extent;
    layout.true_lower_bound = true_lower_bound;
    layout.true_extent = true_extent;
    return layout;
}

bool is_dense(const qpchain_type_layout& layout) {
    return layout.extent == static_cast<std::ptrdiff_t>(layout.size);
}

bool is_contiguous(MPI_Datatype type, const qpchain_type_layout& layout);

// Whether each block of an indexed or struct type begins where the one before it ends.
// NOLINTNEXTLINE(misc-no-recursion)
bool blocks_follow_on(const Contents& contents, int combiner, std::ptrdiff_t next) {
    const auto blocks = static_cast<std::size_t>(contents.numbers[0]);
    const bool one_length =
        combiner == MPI_COMBINER_INDEXED_BLOCK || combiner == MPI_COMBINER_HINDEXED_BLOCK;
    const bool in_extents =
        combiner == MPI_COMBINER_INDEXED || combiner == MPI_COMBINER_INDEXED_BLOCK;
    const MPI_Count* displacements = &contents.numbers[one_length ? 2 : 1 + blocks];
    qpchain_type_layout part{};
    for (std::size_t block = 0; block < blocks; ++block) {
        if (block < contents.types.size()) {
            part = measure(contents.types[block]);
            part.contiguous = is_contiguous(contents.types[block], part);
        }
        const MPI_Count length = contents.numbers[one_length ? 1 : 1 + block];
        if (length == 0 || part.size == 0) continue;
        if (!part.contiguous || (length > 1 && !is_dense(part)) ||
            displacements[block] * (in_extents ? part.extent : 1) + part.true_lower_bound != next)
            return false;
        next += length * static_cast<std::ptrdiff_t>(part.size);
    }
    return true;
}

// Having no gaps is not enough: the parts may be out of order. A wrong "no" only costs a copy.
// NOLINTNEXTLINE(misc-no-recursion)
bool is_contiguous(MPI_Datatype type, const qpchain_type_layout& layout) {
    if (layout.size == 0) return true;
    if (layout.true_extent != static_cast<std::ptrdiff_t>(layout.size)) return false;
    const Envelope envelope(type);
    if (!envelope.is_derived()) return true;
    const Contents contents(type, envelope);
    switch (envelope.combiner) {
        case MPI_COMBINER_DUP:
        case MPI_COMBINER_RESIZED:
        case MPI_COMBINER_CONTIGUOUS:
        case MPI_COMBINER_VECTOR:
        case MPI_COMBINER_HVECTOR:
        case MPI_COMBINER_SUBARRAY: {
            // These step evenly, and only a negative stride could put the first part last.
            const qpchain_type_layout part = measure(contents.types[0]);
            return (part.size == layout.size || is_dense(part)) &&
                   layout.true_lower_bound >= part.true_lower_bound &&
                   is_contiguous(contents.types[0], part);
        }
        case MPI_COMBINER_INDEXED:
        case MPI_COMBINER_HINDEXED:
        case MPI_COMBINER_INDEXED_BLOCK:
        case MPI_COMBINER_HINDEXED_BLOCK:
        case MPI_COMBINER_STRUCT:
            return blocks_follow_on(contents, envelope.combiner, layout.true_lower_bound);
        default: return false;
    }
}

}  // namespace

Layouts::Layouts() {
    require_success(
        PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &key_, nullptr),
        "make an attribute key");
}

Layouts::~Layouts() {
    PMPI_Type_free_keyval(&key_);
}

qpchain_type_layout Layouts::of(MPI_Datatype type) const {
    if (handle_of(type) == 0) return {0, 0, 0, 0, true, true, false};
    qpchain_type_layout layout = measure(type);
    layout.predefined = !Envelope(type).is_derived();
    layout.converts_only_whole = layout.size > longest_split_element;
    layout.contiguous = layout.true_extent == static_cast<std::ptrdiff_t>(layout.size);
    if (layout.predefined || !layout.contiguous) return layout;

    void* answer = nullptr;  // any address for yes
    int is_known = 0;
    PMPI_Type_get_attr(type, key_, &answer, &is_known);
    if (is_known == 0) {
        answer = is_contiguous(type, layout) ? const_cast<Layouts*>(this) : nullptr;
        PMPI_Type_set_attr(type, key_, answer);
    }
    layout.contiguous = answer != nullptr;
    return layout;
}

}  // namespace qpchain::pmpi

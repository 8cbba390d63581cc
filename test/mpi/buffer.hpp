// Buffers of 32-bit words whose contents follow from a formula, in any of several datatypes.
#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace qpchain::mpi_test {

using Word = std::uint32_t;

// Where the words of one element lie, counted in words. All layouts have the same type signature
// for any multiple of `words_in_any_layout` words.
struct Layout {
    int words;
    int extent;
    std::array<int, 4> offsets;
};

inline constexpr int words_in_any_layout = 4;
inline constexpr std::array<Layout, 6> layouts{{
    {1, 1, {0}},           // MPI_UNSIGNED itself
    {4, 4, {0, 1, 2, 3}},  // contiguous
    {2, 5, {0, 3}},        // with holes
    {4, 4, {3, 2, 1, 0}},  // without holes, but out of order
    {2, 2, {-2, -1}},      // contiguous, but before the address given
    {1, 2, {0}},           // padded
}};

// `ordered` is associative but not commutative, and so shows the order of its operands.
enum class Fold { sum, ordered };

// The fold of what ranks `first` to `end - 1` contribute under `key`. One rank gives that rank's
// data, and none leaves the words as they were.
struct Block {
    int words = 0;
    int first = 0;
    int end = 0;
    int key = 0;
    // MPI leaves these words undefined.
    bool undefined = false;
    std::size_t layout = 0;
};

// Datatypes and an operation that live as long as one call needs them. Making them anew each time
// lets MPI reuse their addresses, which would mislead a cache that trusted them.
class Handles {
public:
    Handles() = default;
    Handles(const Handles&) = delete;
    Handles& operator=(const Handles&) = delete;
    ~Handles() { free(); }

    MPI_Datatype type(std::size_t layout);
    MPI_Op operation(Fold fold, std::size_t layout);
    void free();

private:
    std::array<MPI_Datatype, layouts.size()> types_{};
    MPI_Op operation_ = MPI_OP_NULL;
};

// An array of counts or displacements, in whichever type an MPI function takes.
class Numbers {
public:
    void push_back(int number) {
        std::apply([=](auto&... arrays) { (arrays.push_back(number), ...); }, arrays_);
    }
    template <class Number>
    operator const Number*() const {  // NOLINT(google-explicit-constructor)
        return std::get<std::vector<Number>>(arrays_).data();
    }

private:
    // MPI_Count and MPI_Aint are each one of the last two.
    std::tuple<std::vector<int>, std::vector<long>, std::vector<long long>> arrays_;
};

// A buffer that holds the blocks `before` when a call starts and must hold `after` when it ends,
// with every word between and around them untouched. A scattered buffer has its blocks in reverse
// order, with gaps.
class Buffer {
public:
    // A buffer that the call must ignore. Its arguments are unusable.
    Buffer() = default;
    Buffer(std::vector<Block> before, std::vector<Block> after, bool scattered, Fold fold,
           Handles& handles);

    // Each round has its own data.
    void fill(int round);
    // Describes the first wrong word, if any.
    std::string fault(int round) const;

    bool is_as_filled(int round) const { return words_.empty() || words_ == image(before_, round); }

    void* address() { return words_.empty() ? nullptr : &words_[guard_words]; }
    int count() const { return types_.empty() ? 12345 : *static_cast<const int*>(counts_); }
    MPI_Datatype type() const { return types_.empty() ? MPI_DATATYPE_NULL : types_[0]; }
    const Numbers& counts() const { return counts_; }
    const MPI_Datatype* types() const { return types_.data(); }
    const Numbers& displacements() const { return displacements_; }
    const Numbers& byte_displacements() const { return byte_displacements_; }

private:
    static constexpr int guard_words = 32;

    // Where each block starts, and then where the last one ends.
    std::vector<int> starts_of(const std::vector<Block>& blocks) const;
    std::vector<Word> image(const std::vector<Block>& blocks, int round) const;

    std::vector<Block> before_;
    std::vector<Block> after_;
    bool scattered_ = false;
    Fold fold_ = Fold::sum;
    std::vector<Word> words_;
    Numbers counts_;
    std::vector<MPI_Datatype> types_;
    Numbers displacements_;
    Numbers byte_displacements_;
};

}  // namespace qpchain::mpi_test

#include "test/mpi/buffer.hpp"

#include <algorithm>
#include <utility>

#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

constexpr Word untouched = 0xdeadbeef;
constexpr int word_bytes = sizeof(Word);

// For `ordered`, a word is the map x -> a x + b on 16 bits, and words compose. The factor a is odd,
// so no operand is ever forgotten.
Word combine(Fold fold, Word left, Word right) {
    if (fold == Fold::sum) return left + right;
    const Word left_factor = left >> 16 | 1;
    const Word right_factor = right >> 16 | 1;
    return left_factor * right_factor << 16 | ((left_factor * right + left) & 0xffff);
}

int position(const Layout& layout, int word) {
    if (layout.words == 1) return word * layout.extent;
    return word / layout.words * layout.extent + layout.offsets[word % layout.words];
}

template <Fold fold, std::size_t layout>
void user_function(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {
    const auto* left = static_cast<const Word*>(in);
    auto* right = static_cast<Word*>(in_out);
    for (int word = 0; word < *count * layouts[layout].words; ++word) {
        const int at = position(layouts[layout], word);
        right[at] = combine(fold, left[at], right[at]);
    }
}

template <std::size_t... layout>
MPI_User_function* user_function_for(Fold fold, std::size_t index,
                                     std::index_sequence<layout...> /*layouts*/) {
    const std::array sums{user_function<Fold::sum, layout>...};
    const std::array ordered{user_function<Fold::ordered, layout>...};
    return fold == Fold::sum ? sums[index] : ordered[index];
}

}  // namespace

MPI_Datatype Handles::type(std::size_t layout) {
    if (layout == 0) return MPI_UNSIGNED;
    MPI_Datatype& type = types_[layout];
    if (type) return type;
    const auto& [words, extent, offsets] = layouts[layout];
    MPI_Datatype indexed = MPI_DATATYPE_NULL;
    MPI_Type_create_indexed_block(words, 1, offsets.data(), MPI_UNSIGNED, &indexed);
    const MPI_Aint lowest = std::min(offsets[0], 0);
    MPI_Type_create_resized(indexed, lowest * word_bytes, MPI_Aint{extent} * word_bytes, &type);
    MPI_Type_free(&indexed);
    MPI_Type_commit(&type);
    return type;
}

MPI_Op Handles::operation(Fold fold, std::size_t layout) {
    if (fold == Fold::sum && layout == 0) return MPI_SUM;
    MPI_Op_create(user_function_for(fold, layout, std::make_index_sequence<layouts.size()>()),
                  fold == Fold::sum, &operation_);
    return operation_;
}

void Handles::free() {
    for (MPI_Datatype& type : types_) {
        if (type) MPI_Type_free(&type);
        type = {};
    }
    if (operation_ != MPI_OP_NULL) MPI_Op_free(&operation_);
}

Buffer::Buffer(std::vector<Block> before, std::vector<Block> after, bool scattered, Fold fold,
               Handles& handles)
    : before_(std::move(before)), after_(std::move(after)), scattered_(scattered), fold_(fold) {
    // A rank without neighbours must still pass valid arguments.
    if (before_.empty()) before_ = after_ = {Block{}};
    const std::vector<int> starts = starts_of(before_);
    words_.resize(guard_words + starts.back() + guard_words);
    for (std::size_t index = 0; index < before_.size(); ++index) {
        const Layout& layout = layouts[before_[index].layout];
        counts_.push_back(before_[index].words / layout.words);
        types_.push_back(handles.type(before_[index].layout));
        displacements_.push_back(starts[index] / layout.extent);
        byte_displacements_.push_back(starts[index] * word_bytes);
    }
    // Open MPI's MPI_Ialltoallw reads one type for each neighbour instead of each rank if the
    // communicator has a topology, whichever component serves it.
    types_.resize(types_.size() + 4, MPI_UNSIGNED);
}

std::vector<int> Buffer::starts_of(const std::vector<Block>& blocks) const {
    std::vector<int> starts(blocks.size() + 1);
    int& next = starts.back();
    for (std::size_t step = 0; step < blocks.size(); ++step) {
        const std::size_t index = scattered_ ? blocks.size() - 1 - step : step;
        const Layout& layout = layouts[blocks[index].layout];
        if (scattered_) next += 3 * layout.extent;
        starts[index] = next;
        next += blocks[index].words / layout.words * layout.extent;
    }
    return starts;
}

std::vector<Word> Buffer::image(const std::vector<Block>& blocks, int round) const {
    std::vector<Word> image(words_.size(), untouched);
    const std::vector<int> starts = starts_of(blocks);
    for (std::size_t index = 0; index < blocks.size(); ++index) {
        const Block& block = blocks[index];
        const Layout& layout = layouts[block.layout];
        const int start = guard_words + starts[index];
        for (int rank = block.first; rank < block.end; ++rank) {
            const auto salt = static_cast<Word>(mix(mix(round, rank), block.key)) | 1;
            for (int word = 0; word < block.words; ++word) {
                const Word value = salt * (word + 1);
                Word& slot = image[start + position(layout, word)];
                slot = rank == block.first ? value : combine(fold_, slot, value);
            }
        }
        for (int word = 0; block.undefined && word < block.words; ++word) {
            const int at = start + position(layout, word);
            image[at] = words_[at];
        }
    }
    return image;
}

void Buffer::fill(int round) {
    const std::vector<Word> wanted = image(before_, round);
    std::copy(wanted.begin(), wanted.end(), words_.begin());
}

std::string Buffer::fault(int round) const {
    const std::vector<Word> wanted = image(after_, round);
    if (wanted == words_) return {};
    const auto [is, should] = std::mismatch(words_.begin(), words_.end(), wanted.begin());
    const auto show = [](Word word) { return word == untouched ? "untouched" : cat(word); };
    return cat("word ", is - words_.begin() - guard_words, " of ",
               words_.size() - guard_words - guard_words, " is ", show(*is), ", not ",
               show(*should));
}

}  // namespace qpchain::mpi_test

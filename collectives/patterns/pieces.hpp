// A vector cut into one piece for each member, and where its parts are stored.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chain/builder/region.hpp"
#include "collectives/patterns/group.hpp"

namespace qpchain::patterns {

struct Pieces {
    // The offset of a piece; of the one past the last, the vector's length.
    std::function<std::uint64_t(Rank)> start;

    Block operator[](Span span) const {
        const std::uint64_t offset = start(span.first);
        return {offset, start(span.end()) - offset};
    }
    Block operator[](Rank piece) const { return (*this)[Span{piece, 1}]; }

    // One piece for each subgroup, made of its members' pieces. Refers to this object.
    Pieces by_subgroup(Subgroups subgroups) const {
        return {[this, subgroups](Rank subgroup) { return start(subgroups.start(subgroup)); }};
    }
};

inline Pieces equal_pieces(std::uint64_t bytes_each) {
    return {[bytes_each](Rank piece) { return static_cast<std::uint64_t>(piece) * bytes_each; }};
}

// As evenly as whole elements allow. With fewer elements than pieces, the last ones are empty.
inline Pieces even_pieces(std::uint64_t bytes, std::uint64_t element_bytes, Rank count) {
    const EvenSplit<std::uint64_t> split{bytes == 0 ? 0 : bytes / element_bytes,
                                         static_cast<std::uint64_t>(count)};
    return {[split, element_bytes](Rank piece) {
        return split.start(static_cast<std::uint64_t>(piece)) * element_bytes;
    }};
}

// Pieces as long as these blocks, side by side.
inline Pieces packed_pieces(std::span<const Block> blocks) {
    std::vector<std::uint64_t> starts{0};
    starts.reserve(blocks.size() + 1);
    for (const Block& block : blocks) starts.push_back(starts.back() + block.bytes);
    return {[all = std::move(starts)](Rank piece) { return all[static_cast<std::size_t>(piece)]; }};
}

// The storage of a vector from byte `origin` on.
struct View {
    View(Region storage, std::uint64_t first_byte = 0) : region(storage), origin(first_byte) {}

    Region operator[](Block block) const { return region.part(block.offset - origin, block.bytes); }

    Region region;
    std::uint64_t origin;
};

inline Region in_send(Block block) {
    return {Buffer::send, block.offset, block.bytes};
}

inline Region in_receive(Block block) {
    return {Buffer::receive, block.offset, block.bytes};
}

// A rank's block: from the list of a vector collective, else one of `bytes` side by side.
inline Block block_of(const Call& call, const std::vector<Block>& list, Rank rank) {
    const auto index = static_cast<std::size_t>(rank);
    return list.empty() ? Block{index * call.bytes, call.bytes} : list[index];
}

// All ranks' blocks, side by side.
inline Pieces pieces_of(const Call& call, const std::vector<Block>& list) {
    return list.empty() ? equal_pieces(call.bytes) : packed_pieces(list);
}

// The two vectors of a reduction.
inline Region input_of(const Call& call) {
    return {call.in_place ? Buffer::receive : Buffer::send, 0, call.bytes};
}

inline Region result_of(const Call& call) {
    return {Buffer::receive, 0, call.bytes};
}

inline Region reduce_input(const Call& call) {
    return call.rank == call.root ? input_of(call) : in_send({0, call.bytes});
}

// The two blocks of an alltoall that concern a rank.
inline Region incoming_block(const Call& call, Rank rank) {
    return in_receive(block_of(call, call.receive_blocks, rank));
}

inline Region outgoing_block(const Call& call, Rank rank) {
    return call.in_place ? incoming_block(call, rank)
                         : in_send(block_of(call, call.send_blocks, rank));
}

// Where the blocks begin, if they lie side by side in rank order.
inline std::optional<std::uint64_t> packed_offset(const std::vector<Block>& blocks) {
    std::optional<Block> run;
    for (const Block& block : blocks) {
        if (block.bytes == 0) continue;
        if (!run) run = Block{block.offset, 0};
        if (block.offset != run->offset + run->bytes) return std::nullopt;
        run->bytes += block.bytes;
    }
    return run ? run->offset : 0;
}

}  // namespace qpchain::patterns

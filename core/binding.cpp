#include "core/binding.hpp"

#include <algorithm>

namespace qpchain {
namespace {

static_assert(static_cast<int>(Collective::neighbor_alltoallw) == qpchain_neighbor_alltoallw);

std::size_t count_of(const qpchain_buffer& buffer) {
    return static_cast<std::size_t>(buffer.count);
}

bool all_empty(const std::vector<Block>& blocks) {
    return std::all_of(blocks.begin(), blocks.end(),
                       [](const Block& block) { return block.bytes == 0; });
}

// One block for each rank. Returns the size of one if they are all alike.
std::uint64_t describe_for_all(UserBuffer& target, const qpchain_buffer& buffer, Rank size,
                               std::vector<Block>& blocks) {
    const auto ranks = static_cast<std::size_t>(size);
    if (buffer.blocks == nullptr) return target.describe(buffer, ranks * count_of(buffer)) / ranks;
    blocks.resize(ranks);
    target.describe_blocks(buffer, blocks);
    return 0;
}

}  // namespace

bool is_neighbourhood(Collective collective) {
    return collective >= Collective::neighbor_allgather;
}

bool Shape::may_be_dropped(Form form) const {
    if (is_neighbourhood(call.collective) && form != Form::blocking) return false;
    switch (call.collective) {
        case Collective::barrier:
        // Only some ranks can tell that these move nothing.
        case Collective::gatherv:
        case Collective::scatterv:
        case Collective::alltoallv:
        case Collective::alltoallw:
        case Collective::neighbor_allgatherv:
        case Collective::neighbor_alltoallv:
        case Collective::neighbor_alltoallw: return false;
        default:
            return call.bytes == 0 && all_empty(call.send_blocks) && all_empty(call.receive_blocks);
    }
}

void Binding::bind(const qpchain_arguments& arguments, Shape& shape) {
    Call& call = shape.call;
    call.collective = static_cast<Collective>(arguments.collective);
    call.root = arguments.root;
    call.bytes = 0;
    call.element_bytes = 1;
    call.commutative = true;
    call.in_place = is_in_place(arguments.send.address) || is_in_place(arguments.receive.address);
    call.send_blocks.clear();
    call.receive_blocks.clear();
    shape.traits = {.collective = call.collective, .root = call.root};
    reads_receive_ = call.in_place;
    writes_receive_ = true;

    if (arguments.op != 0) {
        bind_reduction(arguments, shape);
    } else if (call.collective == Collective::bcast) {
        call.bytes = receive_.describe(arguments.receive, count_of(arguments.receive));
        reads_receive_ = call.rank == call.root;
        writes_receive_ = !reads_receive_;
    } else if (call.collective >= Collective::gather && call.collective <= Collective::scatterv) {
        bind_rooted(arguments, call);
    } else if (is_neighbourhood(call.collective)) {
        bind_neighbourhood(arguments, call);
    } else if (call.collective != Collective::barrier) {
        bind_to_all(arguments, call);
    }
    const bool has_blocks = call.collective != Collective::reduce_scatter;
    send_.separate_from(receive_, has_blocks ? call.send_blocks : std::span<Block>());
    const bool sizes_are_local = is_neighbourhood(call.collective) ||
                                 call.collective == Collective::gatherv ||
                                 call.collective == Collective::scatterv;
    if (!sizes_are_local) shape.traits.agreed_bytes = call.bytes;
}

void Binding::bind_reduction(const qpchain_arguments& arguments, Shape& shape) {
    Call& call = shape.call;
    const qpchain_handle type = arguments.send.type;
    const std::size_t element = library_.layout_of(type).size;
    std::size_t inputs = count_of(arguments.send);
    std::size_t outputs = inputs;
    call.bytes = inputs * element;
    if (call.collective == Collective::reduce_scatter_block)
        inputs *= static_cast<std::size_t>(call.size);
    if (call.collective == Collective::reduce_scatter) {
        for (std::size_t rank = 0; rank < static_cast<std::size_t>(call.size); ++rank) {
            const std::size_t count = qpchain_count_at(arguments.send.blocks, rank);
            call.send_blocks.push_back({inputs * element, count * element});
            inputs += count;
        }
        outputs = qpchain_count_at(arguments.send.blocks, static_cast<std::size_t>(call.rank));
    }

    if (call.in_place) {
        receive_.describe(arguments.receive, inputs);
    } else {
        send_.describe(arguments.send, inputs);
        const bool has_no_result =
            (call.collective == Collective::reduce && call.rank != call.root) ||
            (call.collective == Collective::exscan && call.rank == 0);
        if (!has_no_result) receive_.describe(arguments.receive, outputs);
    }

    const auto operation = library_.operation_of(arguments.op);
    call.element_bytes = shape.traits.element_bytes = std::max<std::size_t>(element, 1);
    call.commutative = library_.commutes(arguments.op);
    shape.traits.operation = operation;
    if (const auto known = operation == Operation::user ? std::nullopt : library_.element_of(type))
        shape.traits.kernel = find_kernel(operation, *known);
    if (shape.traits.kernel == nullptr) operation_.bind(arguments.op, type);
}

void Binding::bind_rooted(const qpchain_arguments& arguments, Call& call) {
    const bool gathers =
        call.collective == Collective::gather || call.collective == Collective::gatherv;
    const qpchain_buffer& own = gathers ? arguments.send : arguments.receive;
    const qpchain_buffer& all = gathers ? arguments.receive : arguments.send;
    const bool is_root = call.rank == call.root;
    call.in_place = is_root && is_in_place(own.address);
    reads_receive_ = call.in_place;
    if (!call.in_place) call.bytes = (gathers ? send_ : receive_).describe(own, count_of(own));
    if (!is_root) return;

    std::vector<Block>& blocks = gathers ? call.receive_blocks : call.send_blocks;
    std::uint64_t block_bytes =
        describe_for_all(gathers ? receive_ : send_, all, call.size, blocks);
    if (!blocks.empty()) block_bytes = blocks[static_cast<std::size_t>(call.root)].bytes;
    if (!call.in_place && call.bytes != block_bytes) {
        throw Error(cat("has ", call.bytes, " bytes in its own block, and ", block_bytes,
                        " in its place for it"));
    }
    call.bytes = block_bytes;
}

void Binding::bind_to_all(const qpchain_arguments& arguments, Call& call) {
    call.bytes = describe_for_all(receive_, arguments.receive, call.size, call.receive_blocks);
    if (call.in_place) return;
    const bool gathers =
        call.collective == Collective::allgather || call.collective == Collective::allgatherv;
    const std::uint64_t sent =
        gathers ? send_.describe(arguments.send, count_of(arguments.send))
                : describe_for_all(send_, arguments.send, call.size, call.send_blocks);
    const std::uint64_t expected =
        call.collective == Collective::allgatherv
            ? call.receive_blocks[static_cast<std::size_t>(call.rank)].bytes
            : call.bytes;
    if (sent != expected)
        throw Error(cat("sends blocks of ", sent, " bytes, and expects ", expected));
}

void Binding::bind_neighbourhood(const qpchain_arguments& arguments, Call& call) {
    call.receive_blocks.resize(call.sources.size());
    receive_.describe_blocks(arguments.receive, call.receive_blocks, &call.sources);
    if (call.collective == Collective::neighbor_allgather ||
        call.collective == Collective::neighbor_allgatherv) {
        call.bytes = count_of(arguments.send) * library_.layout_of(arguments.send.type).size;
        if (std::any_of(call.destinations.begin(), call.destinations.end(),
                        [](Rank rank) { return rank != no_rank; })) {
            send_.describe(arguments.send, count_of(arguments.send));
        }
        return;
    }
    call.send_blocks.resize(call.destinations.size());
    send_.describe_blocks(arguments.send, call.send_blocks, &call.destinations);
    // A rank with only null neighbours must still count the call, as its communicator's others do.
    if (call.collective == Collective::neighbor_alltoall) {
        call.bytes = count_of(arguments.send) * library_.layout_of(arguments.send.type).size;
    }
}

Operands Binding::before_call(ByRange by_range) {
    send_.choose_staging(by_range.send);
    // The input of a bcast or of a call in place lies in the receive buffer.
    receive_.choose_staging(writes_receive_ ? by_range.receive : by_range.send);
    if (!send_.convert_staged(Direction::pack) ||
        (reads_receive_ && !receive_.convert_staged(Direction::pack))) {
        throw Error("cannot pack a buffer");
    }
    const bool calls_back =
        operation_.is_bound() || send_.goes_by_range() || receive_.goes_by_range();
    return {send_.base(), receive_.base(), calls_back ? this : nullptr};
}

void Binding::after_call() {
    if (writes_receive_ && !receive_.convert_staged(Direction::unpack))
        throw Error("cannot unpack a buffer");
}

void Binding::retain_objects() {
    send_.retain_types();
    receive_.retain_types();
    operation_.retain();
}

void Binding::clear() {
    send_.clear();
    receive_.clear();
    operation_.clear();
}

}  // namespace qpchain

#include "test/mpi/trial.hpp"

#include <algorithm>
#include <initializer_list>

#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

using C = Collective;
using Blocks = std::vector<Block>;

bool is_among(Collective collective, std::initializer_list<Collective> list) {
    return std::find(list.begin(), list.end(), collective) != list.end();
}

bool is_vector(Collective collective) {
    return collective == C::reduce_scatter || name_of(collective).ends_with('v') ||
           name_of(collective).ends_with('w');
}

// What MPI says a collective takes from this rank and gives to it, apart from MPI_IN_PLACE.
struct Meaning {
    Blocks given;
    Blocks wanted;
    bool gives = true;
    bool wants = true;
};

Meaning meaning_of(const Shape& shape, const Group& group) {
    const int me = group.rank;
    const int root = shape.root;
    // The blocks of a vector collective differ in length, and some are empty. An exchange in place
    // needs both directions to be alike.
    const auto length = [&](int from, int key) {
        if (!is_vector(shape.collective)) return shape.words;
        return shape.words * ((1 + from + (shape.in_place ? 1 : 3) * key) % 4);
    };
    const auto from = [&](int rank, int key = 0) {
        if (rank == MPI_PROC_NULL) return Block{shape.words};
        return Block{length(rank, key), rank, rank + 1, key};
    };
    const auto folded = [&](int end, int key = 0) { return Block{length(0, key), 0, end, key}; };
    const auto by_rank = [&](const std::function<Block(int)>& block) {
        Blocks blocks;
        for (int rank = 0; rank < group.size; ++rank) blocks.push_back(block(rank));
        return blocks;
    };
    const auto by_edge = [](const std::vector<Edge>& edges,
                            const std::function<Block(Edge)>& block) {
        Blocks blocks;
        for (const Edge& edge : edges) blocks.push_back(block(edge));
        return blocks;
    };
    const Blocks from_each = by_rank([&](int rank) { return from(rank); });
    const Blocks to_each = by_rank([&](int rank) { return from(me, rank); });

    switch (shape.collective) {
        case C::barrier: return {{}, {}, false, false};
        case C::bcast: return {{}, {from(root)}, false};
        case C::reduce: return {{from(me)}, {folded(group.size)}, true, me == root};
        case C::allreduce: return {{from(me)}, {folded(group.size)}};
        case C::scan: return {{from(me)}, {folded(me + 1)}};
        case C::exscan: return {{from(me)}, {{shape.words, 0, me, 0, me == 0}}};
        case C::gather:
        case C::gatherv: return {{from(me)}, from_each, true, me == root};
        case C::scatter:
        case C::scatterv: return {to_each, {from(root, me)}, me == root};
        case C::allgather:
        case C::allgatherv: return {{from(me)}, from_each};
        case C::alltoall:
        case C::alltoallv:
        case C::alltoallw: return {to_each, by_rank([&](int rank) { return from(rank, me); })};
        case C::reduce_scatter:
        case C::reduce_scatter_block:
            return {by_rank([&](int rank) {
                        return Block{length(0, rank), me, me + 1, rank};
                    }),
                    {folded(group.size, me)}};
        case C::neighbor_allgather:
        case C::neighbor_allgatherv:
            return {{from(me)}, by_edge(group.sources, [&](Edge edge) { return from(edge.rank); })};
        case C::neighbor_alltoall:
        case C::neighbor_alltoallv:
        case C::neighbor_alltoallw:
            return {by_edge(group.destinations, [&](Edge edge) { return from(me, edge.key); }),
                    by_edge(group.sources, [&](Edge edge) { return from(edge.rank, edge.key); })};
    }
    return {};
}

void choose_layouts(Blocks& blocks, const Shape& shape, std::size_t variation) {
    for (Block& block : blocks) {
        block.layout = shape.layout;
        if (shape.layout == 0 || is_reduction(shape.collective)) continue;
        block.layout = (shape.layout + variation) % layouts.size();
        if (name_of(shape.collective).ends_with('w')) ++variation;
    }
}

// The same blocks with nothing in them, except those that hold the data of rank `kept`.
Blocks emptied(Blocks blocks, int kept = MPI_PROC_NULL) {
    for (Block& block : blocks) {
        if (block.first != kept) block.end = block.first;
        block.undefined = false;
    }
    return blocks;
}

}  // namespace

Collective nth_collective(std::size_t index) {
    return static_cast<Collective>(index % collective_count);
}

bool is_reduction(Collective collective) {
    return is_among(collective, {C::reduce, C::allreduce, C::reduce_scatter,
                                 C::reduce_scatter_block, C::scan, C::exscan});
}

bool has_in_place_form(Collective collective) {
    return !is_among(collective, {C::barrier, C::bcast}) &&
           !name_of(collective).starts_with("neighbor");
}

Trial::Trial(const Group& group, const Shape& shape) : group_(group), shape_(shape) {
    shape_.root %= group.size;
    shape_.in_place &= has_in_place_form(shape.collective);
    if (is_reduction(shape.collective)) operation_ = handles_.operation(shape.fold, shape.layout);
    // Calls that differ in shape differ in data, so that one cannot pass with another's messages.
    round_ = static_cast<int>(
        mix(mix(static_cast<int>(shape.collective), shape.root), shape.words) % 1'000'000);
    lay_out();
    if (shape.form == Form::persistent) issue();
}

Trial::~Trial() {
    if (request_ != MPI_REQUEST_NULL) MPI_Request_free(&request_);
}

void Trial::lay_out() {
    const Collective collective = shape_.collective;
    auto [given, wanted, gives, wants] = meaning_of(shape_, group_);
    const bool in_place = shape_.in_place && gives && wants;
    const std::size_t rank = group_.rank;
    choose_layouts(wanted, shape_, 2 * rank + 1);
    choose_layouts(given, shape_, in_place ? 2 * rank + 1 : rank);

    Blocks at_first = emptied(wanted);
    if (in_place && is_among(collective, {C::scatter, C::scatterv})) {
        wants = false;
    } else if (in_place && (is_reduction(collective) || name_of(collective).starts_with("allto"))) {
        gives = false;
        at_first = given;
        input_ = &receive_;
        if (is_among(collective, {C::reduce_scatter, C::reduce_scatter_block})) {
            Block rest{.words = -wanted[0].words, .undefined = true, .layout = shape_.layout};
            for (const Block& block : given) rest.words += block.words;
            wanted.push_back(rest);
        }
    } else if (in_place || collective == C::bcast) {
        gives = false;
        at_first = emptied(wanted, group_.rank);
    }

    const auto buffer = [&](const Blocks& before, const Blocks& after) {
        const bool scattered =
            is_vector(collective) && !is_reduction(collective) && before.size() > 1;
        return Buffer(before, after, scattered, shape_.fold, handles_);
    };
    if (gives) send_ = buffer(given, given);
    if (wants) receive_ = buffer(at_first, wanted);
    shape_.in_place = in_place;
}

void Trial::issue() {
    // Open MPI answers some empty calls and some on one rank without asking any component.
    if (shape_.words > 0 && group_.size > 1) count_call(shape_.collective, shape_.form);

    const auto call = [this](const auto& forms, const auto&... arguments) {
        const auto issue_one_of = [&](const auto& three) {
            three.issue(shape_.form, &request_, arguments..., group_.comm);
        };
        if constexpr (!std::is_null_pointer_v<decltype(forms.large)>) {
            if (shape_.large_counts) return issue_one_of(forms.large);
        }
        issue_one_of(forms);
    };
    const auto address_of = [this](Buffer& buffer) {
        return shape_.in_place && !buffer.address() ? MPI_IN_PLACE : buffer.address();
    };
    const Buffer& s = send_;
    const Buffer& r = receive_;
    void* const from = address_of(send_);
    void* const to = address_of(receive_);
    const int root = shape_.root;
    const auto reduction = [&](const auto& forms, const auto& count, auto... rest) {
        call(forms, from, to, count, input_->type(), operation_, rest...);
    };
    const auto even = [&](const auto& forms, auto... rest) {
        call(forms, from, s.count(), s.type(), to, r.count(), r.type(), rest...);
    };
    const auto gathering = [&](const auto& forms, auto... rest) {
        call(forms, from, s.count(), s.type(), to, r.counts(), r.displacements(), r.type(),
             rest...);
    };
    const auto uneven = [&](const auto& forms) {
        call(forms, from, s.counts(), s.displacements(), s.type(), to, r.counts(),
             r.displacements(), r.type());
    };

    switch (shape_.collective) {
        case C::barrier: return call(barrier);
        case C::bcast: return call(bcast, to, r.count(), r.type(), root);
        case C::reduce: return reduction(reduce, input_->count(), root);
        case C::allreduce: return reduction(allreduce, input_->count());
        case C::scan: return reduction(scan, input_->count());
        case C::exscan: return reduction(exscan, input_->count());
        case C::reduce_scatter: return reduction(reduce_scatter, input_->counts());
        case C::reduce_scatter_block: return reduction(reduce_scatter_block, input_->count());
        case C::gather: return even(gather, root);
        case C::scatter: return even(scatter, root);
        case C::allgather: return even(allgather);
        case C::alltoall: return even(alltoall);
        case C::neighbor_allgather: return even(neighbor_allgather);
        case C::neighbor_alltoall: return even(neighbor_alltoall);
        case C::gatherv: return gathering(gatherv, root);
        case C::allgatherv: return gathering(allgatherv);
        case C::neighbor_allgatherv: return gathering(neighbor_allgatherv);
        case C::alltoallv: return uneven(alltoallv);
        case C::neighbor_alltoallv: return uneven(neighbor_alltoallv);
        case C::scatterv:
            return call(scatterv, from, s.counts(), s.displacements(), s.type(), to, r.count(),
                        r.type(), root);
        case C::alltoallw:
            return call(alltoallw, from, s.counts(), s.byte_displacements(), s.types(), to,
                        r.counts(), r.byte_displacements(), r.types());
        case C::neighbor_alltoallw:
            return call(neighbor_alltoallw, from, s.counts(), s.byte_displacements(), s.types(), to,
                        r.counts(), r.byte_displacements(), r.types());
    }
}

void Trial::refill() {
    ++round_;
    send_.fill(round_);
    receive_.fill(round_);
}

void Trial::start() {
    refill();
    if (shape_.form == Form::persistent) {
        MPI_Start(&request_);
    } else {
        issue();
    }
}

void Trial::finish() {
    MPI_Wait(&request_, MPI_STATUS_IGNORE);
    verify();
}

void Trial::verify() const {
    for (const Buffer* buffer : {&send_, &receive_}) {
        const std::string fault = buffer->fault(round_);
        if (fault.empty()) continue;
        fail(cat(name_of(shape_.collective, shape_.form), " as rank ", group_.rank, " of ",
                 group_.size, ", ", shape_.words, " words, root ", shape_.root, ", layout ",
                 shape_.layout, shape_.in_place ? ", in place" : "",
                 shape_.fold == Fold::ordered ? ", not commutative" : "", ": ",
                 buffer == &send_ ? "send " : "receive ", fault));
    }
}

}  // namespace qpchain::mpi_test

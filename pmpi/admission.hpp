// Which calls of a communicator qpchain can take.
//
// The MPI library checks a call's arguments before a component sees them, but nobody has checked
// these. A call with a wrong one is passed on, so that the library raises its usual error, which it
// does without a message to any other rank. Every other answer is the same on all ranks.
#pragma once

#include "core/binding.hpp"
#include "pmpi/arguments.hpp"
#include "pmpi/public_library.hpp"

namespace qpchain::pmpi {

struct Neighbours {
    // Nothing if the communicator has no topology. MPI_PROC_NULL becomes no_rank.
    static std::optional<Neighbours> of(MPI_Comm comm);

    std::vector<Rank> sources;
    std::vector<Rank> destinations;
    bool cartesian = false;
};

// For one thread at a time, as a communicator's blocking calls are.
class Admission {
public:
    Admission(const PublicLibrary& library, MPI_Comm comm)
        : library_(library), comm_(comm), rank_(rank_in(comm)), size_(size_of(comm)) {}

    Rank rank() const { return rank_; }
    Rank size() const { return size_; }
    // After a neighbourhood call has been admitted.
    const Neighbours& neighbours() const { return *neighbours_; }

    // Makes the arguments fit for the core, or returns why the call must be passed on. The
    // collective is a constant in each caller, which leaves a few tests for a repeated call.
    [[gnu::always_inline]] const char* refusal_of(Arguments& call, qpchain_collective collective) {
        if (collective == qpchain_barrier) return nullptr;
        if (call.root < 0 || call.root >= size_) return wrong_arguments;
        qpchain_drop_ignored(&call, rank_);
        const bool is_local = collective >= qpchain_neighbor_allgather;
        if (is_local && !find_neighbours()) return wrong_arguments;
        if (!may_be_in_place(call, collective) || !admit(call.send, true, is_local) ||
            !admit(call.receive, false, is_local))
            return wrong_arguments;
        const bool reduces = collective == qpchain_reduce || collective == qpchain_allreduce ||
                             (collective >= qpchain_reduce_scatter && collective <= qpchain_exscan);
        if (!reduces || last_reduction_ == Reduction{call.op, call.send.type}) return nullptr;
        return can_reduce({call.op, call.send.type}) ? nullptr : "operation";
    }

    // Of an admitted call: the bytes in the larger buffer of the rank that holds the most. Nothing
    // if some ranks cannot know.
    std::optional<std::uint64_t> agreed_bytes(const qpchain_arguments& call) const;

private:
    static constexpr const char* wrong_arguments = "arguments";
    using Reduction = std::pair<qpchain_handle, qpchain_handle>;

    [[gnu::always_inline]] bool may_be_in_place(const Arguments& call,
                                                qpchain_collective collective) const {
        const bool scatters = collective == qpchain_scatter || collective == qpchain_scatterv;
        const bool has_root = collective >= qpchain_reduce && collective <= qpchain_scatterv &&
                              collective != qpchain_allreduce;
        if (is_in_place((scatters ? call.send : call.receive).address)) return false;
        return !is_in_place((scatters ? call.receive : call.send).address) ||
               (collective < qpchain_neighbor_allgather && (!has_root || rank_ == call.root));
    }

    [[gnu::always_inline]] bool admit(qpchain_buffer& buffer, bool is_send, bool is_local) {
        if (buffer.blocks != nullptr) return admit_blocks(buffer, is_send, is_local);
        const bool is_usual =
            buffer.count > 0 && buffer.address != nullptr && buffer.type == last_number_type_;
        const bool is_ignored = buffer.count == 0 && buffer.type == 0;
        return is_usual || is_ignored || admit_plain(buffer, is_local);
    }
    bool admit_plain(qpchain_buffer& buffer, bool is_local);
    bool admit_blocks(qpchain_buffer& buffer, bool is_send, bool is_local);
    bool is_number(qpchain_handle type);
    bool is_valid(qpchain_handle type) {
        return is_number(type) || library_.is_valid(object_of<MPI_Datatype>(type));
    }
    bool can_reduce(Reduction reduction);
    bool find_neighbours();

    const PublicLibrary& library_;
    MPI_Comm comm_;
    const Rank rank_;
    const Rank size_;
    // These two are predefined, so they stay valid.
    qpchain_handle last_number_type_ = handle_of(MPI_INT);
    Reduction last_reduction_{handle_of(MPI_SUM), handle_of(MPI_INT)};
    std::optional<Neighbours> neighbours_;
    std::vector<qpchain_handle> send_types_;
    std::vector<qpchain_handle> receive_types_;
};

}  // namespace qpchain::pmpi

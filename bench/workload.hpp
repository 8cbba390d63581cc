// One collective at one size on one communicator: its buffers, its call and its right answer.
#pragma once

#include <mpi.h>

#include <memory>
#include <vector>

#include "bench/bench_options.hpp"

namespace qpchain::bench {

class Workload {
public:
    // Collective over `comm`, which has the ring topology if needs_ring. Works in the buffers
    // of `rival`, if given: where pages happen to lie can change a long call's time by a third.
    Workload(const Options& options, Benchmark benchmark, std::size_t bytes, MPI_Comm comm,
             const Workload* rival);
    Workload(const Workload&) = delete;
    Workload& operator=(const Workload&) = delete;
    ~Workload();

    static bool needs_ring(Collective collective) {
        return collective >= Collective::neighbor_allgather;
    }
    // Throws an Error if a displacement would not fit MPI's int.
    static void require_fit(const Options& options, Collective collective, std::size_t bytes);
    // What this rank's buffers would take on the world's ranks.
    static std::size_t memory_needed(const Options& options, Benchmark benchmark,
                                     std::size_t bytes);

    // A barrier, and the same one as the rival's. Each library's barrier lets the ranks go in an
    // order of its own, and a root that leaves early gets a head start that no clock counts.
    void line_up() const { MPI_Barrier(start_line_); }

    // Before a call: moves to new addresses or writes new contents, if the options ask for it.
    void change_buffers() {
        if (options_.buffers != BufferUse::same) change_buffers_now();
    }
    // Before a call that check() will follow: new inputs by formula, and a spoiled output.
    void fill();
    // Throws an Error that names the first wrong element.
    void check() const;

    // A blocking call does all its work in start().
    void start();
    void wait();

private:
    // `count` output elements from `at` on are the sums, over ranks `first` up to `last`, of their
    // input elements from `source_at` on. Data that is only moved is a sum over one rank.
    struct Block {
        std::size_t at;
        std::size_t count;
        int first;
        int last;
        std::size_t source_at;
    };

    struct Buffers {
        std::shared_ptr<std::byte> send;
        std::shared_ptr<std::byte> receive;
        MPI_Request request = MPI_REQUEST_NULL;
    };

    // Lays the buffers out, but does not make them.
    Workload(const Options& options, Benchmark benchmark, std::size_t bytes, MPI_Comm comm);

    void lay_out();
    void lay_out_reduction();
    void expect_one_block_from_each(const std::vector<int>& sources, bool personal);
    void change_buffers_now();
    // Makes the call or, in the persistent form, the request.
    void issue(Buffers& buffers);
    std::byte* input() const;
    std::size_t class_of(std::size_t index) const;
    int input_value(int rank, std::size_t element_class) const;

    const Options& options_;
    Benchmark benchmark_;
    MPI_Comm comm_;
    MPI_Comm start_line_;
    MPI_Datatype type_;
    int rank_ = 0;
    int ranks_ = 0;
    int count_ = 0;  // the call's count argument

    std::size_t input_elements_ = 0;
    std::size_t output_elements_ = 0;
    bool in_place_ = false;
    bool input_in_receive_ = false;
    std::size_t input_at_ = 0;  // where in the receive buffer
    std::vector<Block> expected_;
    int distinct_values_ = 0;
    bool is_reduction_ = false;

    // The vector forms get the same blocks as the plain ones, as in OSU.
    std::vector<int> counts_;
    std::vector<int> displacements_;
    std::vector<int> byte_displacements_;
    std::vector<MPI_Aint> address_displacements_;
    std::vector<MPI_Datatype> types_;

    std::size_t buffer_sets_ = 1;
    std::vector<Buffers> buffers_;
    std::size_t current_ = 0;
    std::uint64_t round_ = 0;
};

}  // namespace qpchain::bench

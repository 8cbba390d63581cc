// The bits of floating-point results.
#include <algorithm>
#include <bit>
#include <cmath>

#include "test/mpi/calls.hpp"
#include "test/mpi/group.hpp"
#include "test/mpi/harness.hpp"

namespace qpchain::mpi_test {
namespace {

// Both signs and many magnitudes, so that another order of summation gives other bits.
float term(int rank, int index) {
    const std::uint64_t bits = mix(rank, index);
    return std::ldexp(static_cast<float>(static_cast<std::int32_t>(bits)),
                      -static_cast<int>(bits >> 61));
}

// The tree of docs/algorithms.md: the first ranks are paired until a power of two of values is
// left, and then neighbours level by level.
float tree_sum(int size, int index) {
    const auto values = static_cast<int>(std::bit_floor(static_cast<unsigned>(size)));
    const int pairs = size - values;
    std::vector<float> partial(values);
    for (int at = 0; at < values; ++at) {
        partial[at] =
            at < pairs ? term(2 * at, index) + term(2 * at + 1, index) : term(at + pairs, index);
    }
    for (int distance = 1; distance < values; distance *= 2) {
        for (int at = 0; at < values; at += 2 * distance) partial[at] += partial[at + distance];
    }
    return partial[0];
}

void check_tree(MPI_Comm comm, int rank, int size) {
    std::size_t turn = 0;
    for (const int each : {3, 301, 20'001}) {
        const int count = each * size;
        std::vector<float> own(count);
        std::vector<float> wanted(count);
        for (int index = 0; index < count; ++index) {
            own[index] = term(rank, index);
            wanted[index] = tree_sum(size, index);
        }
        const std::vector<int> counts(size, each);
        const auto check = [&](const char* name, int first, int length, const auto& forms,
                               auto amount, auto... rest) {
            std::vector<float> result(length);
            forms.run(all_forms[++turn % form_count], own.data(), result.data(), amount, MPI_FLOAT,
                      MPI_SUM, rest..., comm);
            expect(std::equal(result.begin(), result.end(), wanted.begin() + first),
                   cat(name, " of ", count, " floats on ", size, " ranks left the tree"));
        };
        const int root = each % size;
        check("allreduce", 0, count, allreduce, count);
        check("reduce", 0, rank == root ? count : 0, reduce, count, root);
        check("reduce_scatter", rank * each, each, reduce_scatter, counts.data());
        check("reduce_scatter_block", rank * each, each, reduce_scatter_block, each);
    }
}

// Needs coll_qpchain_reproducible.
const Case reproducible("reproducible", [] {
    for_each_size([](const Group& group) {
        if (group.size > 1) check_tree(group.comm, group.rank, group.size);
    });
});

// The key is given when a communicator is made, or later, when chains are already cached.
const Case reproducible_by_info("reproducible_by_info", [] {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "qpchain_reproducible", "true");
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);
    check_tree(comm, world_rank(), world_size());
    MPI_Comm_free(&comm);

    const Group group(Neighbourhood::none);
    std::vector<float> zeros(std::size_t{20'001} * group.size);
    for (const Form form : all_forms) {
        allreduce.run(form, MPI_IN_PLACE, zeros.data(), static_cast<int>(zeros.size()), MPI_FLOAT,
                      MPI_SUM, group.comm);
    }
    MPI_Comm_set_info(group.comm, info);
    check_tree(group.comm, group.rank, group.size);
    MPI_Info_free(&info);
});

// In any mode, the order in which ranks arrive changes nothing, and all of them get the same bits.
const Case summation_order("summation_order", 30, [](int rounds) {
    constexpr std::array terms{1e16, 1.0, -1e16, 1.0};
    for (const int count : {1, 9001}) {
        const std::vector<double> own(count, terms[world_rank() % terms.size()]);
        std::vector<double> first;
        for (int round = 0; round < rounds; ++round) {
            std::vector<double> sums(count);
            pause_sometimes(2);
            allreduce.run(all_forms[round % form_count], own.data(), sums.data(), count, MPI_DOUBLE,
                          MPI_SUM, MPI_COMM_WORLD);
            if (round == 0) {
                first = sums;
                bcast(first.data(), count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
            }
            expect(sums == first, cat("round ", round, " differs from rank 0's first"));
        }
    }
});

}  // namespace
}  // namespace qpchain::mpi_test

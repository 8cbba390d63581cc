// Derived datatypes and user operations.
#include <sys/resource.h>

#include <complex>
#include <numeric>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

// Outside reductions, each rank sends and receives with other types than its peers.
const Case derived_types("derived_types", [] {
    const Group group;
    std::size_t turn = 0;
    for (std::size_t index = 1; index < collective_count; ++index) {
        for (std::size_t layout = 1; layout < layouts.size(); ++layout) {
            for (const int words : {12, 6004}) {
                for (const bool in_place : {false, true}) {
                    ++turn;
                    const Form form = all_forms[turn % form_count];
                    Trial trial(group, {nth_collective(index), form, words, static_cast<int>(turn),
                                        in_place, Fold::sum, layout});
                    trial.run();
                    if (form == Form::persistent) trial.run();
                }
            }
        }
    }
});

const Case non_commutative("non_commutative", [] {
    for_each_size([](const Group& group) {
        std::size_t turn = 0;
        for (std::size_t index = 0; index < collective_count; ++index) {
            if (!is_reduction(nth_collective(index))) continue;
            for (const int words : {4, 10004}) {
                for (const Form form : all_forms) {
                    ++turn;
                    Trial(group, {nth_collective(index), form, words, static_cast<int>(turn),
                                  turn % 2 == 0, Fold::ordered, turn % 5 == 0 ? 2U : 0U})
                        .run();
                }
            }
        }
    });
});

using Matrix = std::array<Word, 4>;

Matrix product(const Matrix& a, const Matrix& b) {
    return {a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2],
            a[2] * b[1] + a[3] * b[3]};
}

Matrix matrix_of(Word rank, Word index) {
    return {rank + 1, 1, index + rank * rank, 1};
}

void multiply_matrices(void* in, void* in_out, int* count, MPI_Datatype* type) {
    int bytes = 0;
    MPI_Type_size(*type, &bytes);
    const auto* left = static_cast<const Matrix*>(in);
    auto* right = static_cast<Matrix*>(in_out);
    for (std::size_t index = 0; index < *count * (bytes / sizeof(Matrix)); ++index) {
        right[index] = product(left[index], right[index]);
    }
}

void check_matrix_product(int matrices_per_element, int count) {
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(4 * matrices_per_element, MPI_UNSIGNED, &type);
    MPI_Type_commit(&type);
    MPI_Op op = MPI_OP_NULL;
    MPI_Op_create(multiply_matrices, 0, &op);

    const Word total = matrices_per_element * count;
    std::vector<Matrix> own(total);
    std::vector<Matrix> wanted(total, {1, 0, 0, 1});
    for (Word index = 0; index < total; ++index) {
        own[index] = matrix_of(world_rank(), index);
        for (int rank = 0; rank < world_size(); ++rank) {
            wanted[index] = product(wanted[index], matrix_of(rank, index));
        }
    }
    for (const Form form : all_forms) {
        std::vector<Matrix> result(total);
        allreduce.run(form, own.data(), result.data(), count, type, op, MPI_COMM_WORLD);
        expect(result == wanted, name_of(Collective::allreduce, form) + " is not M0 M1 ...");
        const int root = world_size() / 2;
        result.assign(total, {});
        reduce.run(form, own.data(), result.data(), count, type, op, root, MPI_COMM_WORLD);
        expect(world_rank() != root || result == wanted,
               name_of(Collective::reduce, form) + " is not M0 M1 ...");
    }
    MPI_Op_free(&op);
    MPI_Type_free(&type);
}

const Case matrix_product("matrix_product", [] { check_matrix_product(1, 1); });

// An operation is only ever given whole elements, even ones that no buffer or fragment can hold.
const Case huge_elements("huge_elements", [] {
    check_matrix_product(700, 5);
    check_matrix_product(100'003, 2);
});

// The root sends one element of a big type, and the others receive it as many integers. Then the
// last rank gathers into every third integer.
const Case same_signature("same_signature", [] {
    constexpr int count = 300'001;
    const int rank = world_rank();
    const int last = world_size() - 1;
    MPI_Datatype whole = MPI_DATATYPE_NULL;
    MPI_Datatype every_third = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(count, MPI_INT, &whole);
    MPI_Type_create_resized(MPI_INT, 0, 3 * sizeof(int), &every_third);
    MPI_Type_commit(&whole);
    MPI_Type_commit(&every_third);
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    for (const Form form : all_forms) {
        std::vector<int> data = rank == 0 ? numbers : std::vector<int>(count);
        bcast.run(form, data.data(), rank == 0 ? 1 : count, rank == 0 ? whole : MPI_INT, 0,
                  MPI_COMM_WORLD);
        expect(data == numbers, name_of(Collective::bcast, form) + " changed the data");

        // Rank 1 sends 0, 3, 6, ... from a strided type, and the others 0, 1, 2, ...
        constexpr int each = count / 3;
        std::vector<int> gathered(std::size_t{each} * world_size());
        gather.run(form, numbers.data(), each, rank == 1 ? every_third : MPI_INT, gathered.data(),
                   each, MPI_INT, last, MPI_COMM_WORLD);
        for (int index = 0; rank == last && index < each * world_size(); ++index) {
            if (gathered[index] == index % each * (index / each == 1 ? 3 : 1)) continue;
            fail(cat(name_of(Collective::gather, form), " gave ", gathered[index], " at ", index));
            break;
        }
    }
    MPI_Type_free(&whole);
    MPI_Type_free(&every_third);
});

// Types whose displacements are addresses, that run backwards, or that hold nothing.
const Case odd_types("odd_types", [] {
    const int rank = world_rank();
    const int size = world_size();
    for (const Form form : all_forms) {
        double real = rank == 0 ? 2.5 : 0;
        std::vector<short> far_away(1, rank == 0 ? 7 : 0);
        std::array<MPI_Aint, 2> addresses{};
        MPI_Get_address(&real, addresses.data());
        MPI_Get_address(far_away.data(), &addresses[1]);
        const std::array lengths{1, 1};
        const std::array<MPI_Datatype, 2> members{MPI_DOUBLE, MPI_SHORT};
        MPI_Datatype absolute = MPI_DATATYPE_NULL;
        MPI_Datatype backwards = MPI_DATATYPE_NULL;
        MPI_Datatype nothing = MPI_DATATYPE_NULL;
        MPI_Type_create_struct(2, lengths.data(), addresses.data(), members.data(), &absolute);
        MPI_Type_create_resized(MPI_INT, 0, -MPI_Aint{sizeof(int)}, &backwards);
        MPI_Type_contiguous(0, MPI_INT, &nothing);
        for (MPI_Datatype* type : {&absolute, &backwards, &nothing}) MPI_Type_commit(type);

        bcast.run(form, MPI_BOTTOM, 1, absolute, 0, MPI_COMM_WORLD);
        expect(real == 2.5 && far_away[0] == 7, "a broadcast at MPI_BOTTOM did not arrive");

        std::vector<int> ranks(size, -1);
        allgather.run(form, &rank, 1, MPI_INT, &ranks.back(), 1, backwards, MPI_COMM_WORLD);
        for (int index = 0; index < size; ++index) {
            expect(ranks[index] == size - 1 - index, "a negative extent did not reverse the ranks");
        }

        // Open MPI answers the blocking forms itself where the count is 0, so these ranks never
        // reach the component, and the others must not wait for them.
        int kept = rank;
        MPI_Bcast(&kept, rank % 2 == 0 ? 3 : 0, nothing, 0, MPI_COMM_WORLD);
        expect(kept == rank, "an empty broadcast wrote something");
        for (MPI_Datatype* type : {&absolute, &backwards, &nothing}) MPI_Type_free(type);
    }
});

// Fragments and an algorithm's pieces cut through the doubles, which Open MPI packs only whole. The
// amount is in MiB. No rank may need a second copy of the message.
const Case long_structures("long_structures", 24, [](int mebibytes) {
    struct Record {
        char letter;
        double number;
        short digit;
        bool operator==(const Record&) const = default;
    };
    const Group group(Neighbourhood::none);
    MPI_Datatype fields = MPI_DATATYPE_NULL;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    const std::array lengths{1, 1, 1};
    const std::array<MPI_Aint, 3> offsets{offsetof(Record, letter), offsetof(Record, number),
                                          offsetof(Record, digit)};
    const std::array<MPI_Datatype, 3> types{MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    MPI_Type_create_struct(3, lengths.data(), offsets.data(), types.data(), &fields);
    MPI_Type_create_resized(fields, 0, sizeof(Record), &type);
    MPI_Type_commit(&type);
    const auto record = [](int from, int i) {
        return Record{static_cast<char>(i % 101), i / 3.0 + from, static_cast<short>(i % 30'011)};
    };
    const int block = mebibytes * (1 << 20) / 11 / group.size;
    const int count = block * group.size;
    std::vector<Record> own(count);
    std::vector<Record> all(count);
    for (int i = 0; i < count; ++i) own[i] = record(group.rank, i);
    const auto expect_all = [&](const char* call, const std::function<Record(int)>& wanted) {
        int i = 0;
        while (i < count && all[i] == wanted(i)) ++i;
        expect(i == count, cat(call, " has record ", i, " wrong"));
    };
    const auto peak_kib = [] {
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        return usage.ru_maxrss;
    };
    const long before = peak_kib();
    if (group.rank == 1) std::copy(own.begin(), own.end(), all.begin());
    bcast(all.data(), count, type, 1, group.comm);
    expect_all("bcast", [&](int i) { return record(1, i); });
    allgather(own.data(), block, type, all.data(), block, type, group.comm);
    expect_all("allgather", [&](int i) { return record(i / block, i % block); });
    alltoall.run(Form::nonblocking, own.data(), block, type, all.data(), block, type, group.comm);
    expect_all("ialltoall",
               [&](int i) { return record(i / block, group.rank * block + i % block); });
    expect(peak_kib() - before < mebibytes * 1024 * 2 / 3,
           cat("it took ", peak_kib() - before, " KiB"));
    MPI_Type_free(&type);
    MPI_Type_free(&fields);
});

// Fragments cut through these 32-byte numbers, and Open MPI overruns a buffer if it is given a
// part.
const Case widest_elements("widest_elements", [] {
    using Number = std::complex<long double>;
    constexpr int count = 10'007;
    const Group group(Neighbourhood::none);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(count, 1, 2, MPI_C_LONG_DOUBLE_COMPLEX, &type);
    MPI_Type_commit(&type);
    std::vector<Number> wanted(std::size_t{2} * count);
    for (std::size_t i = 0; i < wanted.size(); i += 2) wanted[i] = {i / 3.0L, -1.0L * i};
    std::vector<Number> numbers = group.rank == 0 ? wanted : std::vector<Number>(wanted.size());
    bcast(numbers.data(), 1, type, 0, group.comm);
    expect(numbers == wanted, "the numbers are wrong");
    MPI_Type_free(&type);
});

}  // namespace
}  // namespace qpchain::mpi_test

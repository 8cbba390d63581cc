// What a front end on public mpi.h has to work out for itself: wrong arguments, the order of a
// type's bytes, and the making and freeing of communicators.
#include <numeric>
#include <thread>
#include <utility>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

int errors_raised = 0;

void note_error(MPI_Comm* /*comm*/, int* /*code*/, ...) {
    ++errors_raised;
}

// Each gets the error that the library gives, once, and the communicator still works.
const Case wrong_arguments("wrong_arguments", [] {
    const Group group(Neighbourhood::none);
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_create_errhandler(note_error, &handler);
    // Open MPI raises some of these on MPI_COMM_WORLD.
    for (MPI_Comm comm : {group.comm, MPI_COMM_WORLD}) MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    const auto refused = [&](const char* what, int wanted, int code) {
        int found = 0;
        MPI_Error_class(code, &found);
        expect(found == wanted, cat(what, " gave the error class ", found, ", not ", wanted));
        expect(std::exchange(errors_raised, 0) == 1, cat(what, " did not call the handler once"));
        Trial(group, {}).run();
    };

    std::vector<int> in(static_cast<std::size_t>(group.size) * 2);
    std::vector<int> out(in.size());
    const std::vector<int> negative(in.size(), -1);
    MPI_Comm comm = group.comm;
    MPI_Datatype uncommitted = MPI_DATATYPE_NULL;
    MPI_Type_vector(2, 1, 1, MPI_INT, &uncommitted);
    refused("a negative count", MPI_ERR_COUNT, MPI_Bcast(in.data(), -1, MPI_INT, 0, comm));
    refused("negative counts", MPI_ERR_COUNT,
            MPI_Alltoallv(in.data(), negative.data(), in.data(), MPI_INT, out.data(),
                          negative.data(), in.data(), MPI_INT, comm));
    refused("a root past the last", MPI_ERR_ROOT,
            MPI_Bcast(in.data(), 1, MPI_INT, group.size, comm));
    refused("a null type", MPI_ERR_TYPE, MPI_Bcast(in.data(), 1, MPI_DATATYPE_NULL, 0, comm));
    refused("an uncommitted type", MPI_ERR_TYPE, MPI_Bcast(in.data(), 1, uncommitted, 0, comm));
    refused("a null operation", MPI_ERR_OP,
            MPI_Allreduce(in.data(), out.data(), 1, MPI_INT, MPI_OP_NULL, comm));
    refused("bits of a float", MPI_ERR_OP,
            MPI_Allreduce(in.data(), out.data(), 1, MPI_FLOAT, MPI_BXOR, comm));
    refused("a result in place", MPI_ERR_BUFFER,
            MPI_Allreduce(in.data(), MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm));
    MPI_Type_free(&uncommitted);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
});

// Rank 0 broadcasts one element of `type` from `words`, and the others receive plain integers.
void expect_order(const char* name, MPI_Datatype type, const std::vector<int>& order,
                  const void* address) {
    MPI_Type_commit(&type);
    std::vector<int> received(order.size(), -1);
    // The second call finds what the first has learned of the type.
    for (int call = 0; call < 2; ++call) {
        if (world_rank() == 0) {
            bcast(const_cast<void*>(address), 1, type, 0, MPI_COMM_WORLD);
        } else {
            bcast(received.data(), static_cast<int>(order.size()), MPI_INT, 0, MPI_COMM_WORLD);
            expect(received == order, cat(name, " arrived in the wrong order"));
        }
    }
    MPI_Type_free(&type);
}

// None of these types has a gap, but only some can be sent as they lie.
const Case types_without_gaps("types_without_gaps", [] {
    const std::array words{0, 1, 2, 3, 4, 5};
    constexpr MPI_Aint word = sizeof(int);
    const auto made = [](auto make, auto... arguments) {
        MPI_Datatype type = MPI_DATATYPE_NULL;
        make(arguments..., &type);
        return type;
    };
    const std::array lengths{2, 1, 1};
    const std::array ascending{1, 3, 4};
    const std::array shuffled{2, 0, 1};
    const std::array twice{0, 0, 3};
    const auto indexed = [&](const std::array<int, 3>& places) {
        return made(MPI_Type_indexed, 3, lengths.data(), places.data(), MPI_INT);
    };
    expect_order("indexed", indexed(ascending), {1, 2, 3, 4}, words.data());
    expect_order("shuffled", indexed(shuffled), {2, 3, 0, 1}, words.data());
    expect_order("repeated", indexed(twice), {0, 1, 0, 3}, words.data());
    expect_order("blocks", made(MPI_Type_create_indexed_block, 3, 1, shuffled.data(), MPI_INT),
                 {2, 0, 1}, words.data());
    expect_order("backwards", made(MPI_Type_create_hvector, 3, 2, -2 * word, MPI_INT),
                 {4, 5, 2, 3, 0, 1}, &words[4]);

    MPI_Datatype inner = indexed(shuffled);
    expect_order("nested", made(MPI_Type_contiguous, 1, inner), {2, 3, 0, 1}, words.data());
    MPI_Datatype column = made(MPI_Type_vector, 2, 1, 3, MPI_INT);
    MPI_Datatype narrow = made(MPI_Type_create_resized, column, MPI_Aint{0}, word);
    expect_order("transposed", made(MPI_Type_contiguous, 3, narrow), {0, 3, 1, 4, 2, 5},
                 words.data());
    MPI_Datatype descending = made(MPI_Type_create_resized, MPI_INT, MPI_Aint{0}, -word);
    expect_order("descending", made(MPI_Type_contiguous, 3, descending), {2, 1, 0}, &words[2]);
    for (MPI_Datatype* type : {&inner, &column, &narrow, &descending}) MPI_Type_free(type);

    const std::array<MPI_Datatype, 3> parts{MPI_INT, MPI_INT, MPI_INT};
    for (const auto& places : {ascending, shuffled}) {
        std::array<MPI_Aint, 3> addresses{};
        for (std::size_t i = 0; i < 3; ++i) MPI_Get_address(&words[places[i]], &addresses[i]);
        expect_order(
            "from MPI_BOTTOM",
            made(MPI_Type_create_struct, 3, lengths.data(), addresses.data(), parts.data()),
            {places[0], places[0] + 1, places[1], places[2]}, MPI_BOTTOM);
    }
});

// For two ranks. One element holds more bytes than MPI_Pack can count: two halves, swapped.
const Case element_past_2_gib("element_past_2_gib", [] {
    constexpr int half = (1 << 27) + 3;
    std::vector<std::uint64_t> numbers(std::size_t{2} * half);
    const std::array places{half, 0};
    MPI_Datatype swapped = MPI_DATATYPE_NULL;
    MPI_Type_create_indexed_block(2, half, places.data(), MPI_UINT64_T, &swapped);
    MPI_Type_commit(&swapped);
    if (world_rank() == 0) {
        std::iota(numbers.begin(), numbers.end(), 0);
        bcast(numbers.data(), 2 * half, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    } else {
        bcast(numbers.data(), 1, swapped, 0, MPI_COMM_WORLD);
        std::size_t wrong = 0;
        for (std::size_t i = 0; i < numbers.size(); ++i)
            wrong += numbers[i] != (i < half ? i + half : i - half) ? 1 : 0;
        expect(wrong == 0, cat(wrong, " numbers are wrong"));
    }
    MPI_Type_free(&swapped);
});

// The last rank to enter a call goes straight on to wait in the library, for ranks that send only
// once their own call has returned. To cover the first contact between ranks, run this case first.
const Case waiting_in_library("waiting_in_library", [] {
    const Group group;
    for (std::size_t index = 0; index < 3 * collective_count; ++index) {
        const int late = static_cast<int>(index) % group.size;
        const int words = std::array{1, 1500, 100'000}[index / collective_count];
        Trial trial(group, {nth_collective(index), Form::blocking, words, late + words % 2});
        if (group.rank == late) pause_for(500);
        trial.run();
        if (group.rank != late) MPI_Send(nullptr, 0, MPI_INT, late, 0, group.comm);
        for (int rank = 0; rank < group.size && group.rank == late; ++rank) {
            if (rank != late) MPI_Recv(nullptr, 0, MPI_INT, rank, 0, group.comm, MPI_STATUS_IGNORE);
        }
    }
});

// Rank 1 can join the blocking call only if rank 0, from inside it, serves a started one.
const Case started_beside_blocking("started_beside_blocking", [] {
    const Group group;
    Trial started(group, {Collective::allreduce, Form::nonblocking, 100'000});
    barrier(MPI_COMM_WORLD);
    started.start();
    if (group.rank == 1) started.finish();
    barrier(MPI_COMM_WORLD);
    if (group.rank != 1) started.finish();
});

// For a limit of 1 KiB on the bytes of a call. With 3 ranks, 86 words a block are just above it.
const Case around_a_limit("around_a_limit", [] {
    const Group group(Neighbourhood::none);
    for (std::size_t index = 0; nth_collective(index) != Collective::neighbor_allgather; ++index) {
        for (const int words : {1, 85, 86, 256, 257}) {
            for (const bool in_place : {false, true})
                Trial(group, {nth_collective(index), Form::blocking, words, words, in_place}).run();
        }
    }
});

// Whichever ranks it has, and in whichever order.
void expect_working(const char* how, MPI_Comm comm) {
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int sum = 0;
    const int own = rank + 1;
    scan(&own, &sum, 1, MPI_INT, MPI_SUM, comm);
    expect(sum == own * (own + 1) / 2, cat("a scan after ", how, " gave ", sum));
    bcast(&sum, 1, MPI_INT, size - 1, comm);
    expect(sum == size * (size + 1) / 2, cat("a broadcast after ", how, " gave ", sum));
}

// Each is freed before the next is made, so that a library hands the same handle out again.
const Case every_way_of_making("every_way_of_making", [] {
    MPI_Comm comm = MPI_COMM_NULL;
    const auto use = [&comm](const char* how, int (*end)(MPI_Comm*) = MPI_Comm_free) {
        if (comm == MPI_COMM_NULL) return;
        expect_working(how, comm);
        end(&comm);
    };
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    use("MPI_Comm_idup");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, -world_rank(), MPI_INFO_NULL, &comm);
    use("MPI_Comm_split_type", MPI_Comm_disconnect);
    PMPI_Comm_split(MPI_COMM_WORLD, world_rank() % 2, 0, &comm);
    use("PMPI_Comm_split", PMPI_Comm_free);

    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group two = MPI_GROUP_NULL;
    const std::array members{1, 0};
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 2, members.data(), &two);
    if (world_rank() < 2) MPI_Comm_create_group(MPI_COMM_WORLD, two, 0, &comm);
    use("MPI_Comm_create_group");
    MPI_Comm_create(MPI_COMM_WORLD, two, &comm);
    use("MPI_Comm_create");
    for (MPI_Group* group : {&world, &two}) MPI_Group_free(group);

    MPI_Comm half = MPI_COMM_NULL;
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank() % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - world_rank() % 2, 0, &inter);
    MPI_Intercomm_merge(inter, 1 - world_rank() % 2, &comm);
    use("MPI_Intercomm_merge");
    MPI_Comm_free(&inter);
    // This one is left for MPI_Finalize.
    expect_working("MPI_Comm_split", half);

    // The library keeps a freed communicator until its requests are complete.
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Irecv(nullptr, 0, MPI_INT, 0, 0, comm, &request);
    use("MPI_Comm_dup");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    use("a free with a request pending");
});

// Libraries clean up this way, from within MPI_Finalize.
const Case call_in_finalize("call_in_finalize", [] {
    const auto clean_up = [](MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
        int ranks = 1;
        MPI_Exscan(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        expect(world_rank() == 0 || ranks == world_rank(), cat("counted ", ranks, " ranks"));
        return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
    MPI_Comm_free_keyval(&key);
});

// So do they when a communicator is freed. The next one, of another size, may get its handle.
const Case call_in_free("call_in_free", [] {
    const auto clean_up = [](MPI_Comm comm, int /*key*/, void* /*value*/, void* /*state*/) {
        return MPI_Barrier(comm);
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, nullptr);
    for (const bool is_used : {true, false}) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_set_attr(comm, key, nullptr);
        if (is_used) expect_working("MPI_Comm_dup", comm);
        MPI_Comm_free(&comm);
        MPI_Comm_split(MPI_COMM_WORLD, world_rank() % 2, 0, &comm);
        expect_working("a barrier in a delete callback", comm);
        MPI_Comm_free(&comm);
    }
    MPI_Comm_free_keyval(&key);
});

// Rust gives an empty slice the address 1. In Open MPI that is MPI_IN_PLACE, so this is for MPICH.
const Case empty_buffer_at_1("empty_buffer_at_1", [] {
    const Group group(Neighbourhood::none);
    const int own = 41;
    int gathered = 0;
    std::vector<int> counts(static_cast<std::size_t>(group.size));
    const std::vector<int> offsets(counts.size());
    counts[0] = 1;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const void* source = group.rank == 0 ? &own : reinterpret_cast<const void*>(1);
    MPI_Gatherv(source, counts[group.rank], MPI_INT, &gathered, counts.data(), offsets.data(),
                MPI_INT, 0, group.comm);
    expect(group.rank != 0 || gathered == own, cat("gathered ", gathered));
    expect_working("an empty buffer", group.comm);
});

// Needs MPI_THREAD_MULTIPLE. Three threads make blocking calls, on communicators that come and go.
const Case blocking_threads("blocking_threads", 20, [](int rounds) {
    const std::array<Group, 3> parents;
    std::vector<std::jthread> threads;
    threads.reserve(parents.size());
    for (const Group& parent : parents) {
        threads.emplace_back([&parent, rounds, first = threads.size()] {
            for (int round = 0; round < rounds; ++round) {
                const Group group(Neighbourhood::torus, parent.comm);
                for (std::size_t turn = first + round; turn < first + round + 8; ++turn) {
                    Trial(group, {nth_collective(turn), Form::blocking, turn % 3 == 0 ? 24'000 : 12,
                                  round, false, Fold::ordered, turn % layouts.size()})
                        .run();
                }
            }
        });
    }
});

}  // namespace
}  // namespace qpchain::mpi_test

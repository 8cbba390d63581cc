// Every collective gives the result that MPI defines.
#include <algorithm>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

// A persistent request is started again, with other input.
void try_shape(const Group& group, const Shape& shape) {
    Trial trial(group, shape);
    trial.run();
    if (shape.form == Form::persistent) trial.run();
}

// Every collective in every form, in place and not. Lengths lie on both sides of the inline and
// eager limits, and are fewer than the ranks or not divisible among them.
void sweep_shapes(const Group& group) {
    int root = 0;
    for (std::size_t index = 0; index < collective_count; ++index) {
        const Collective collective = nth_collective(index);
        for (const int words : {0, 1, 5, 331, 9001}) {
            for (const Form form : all_forms) {
                try_shape(group, {collective, form, words, ++root});
                if (!has_in_place_form(collective)) continue;
                try_shape(group, {collective, form, words, root, true});
            }
        }
    }
}

const Case sweep("sweep", [] { for_each_size(sweep_shapes); });

// A tenth of the sweep, for slow transports. It still has every collective in every form.
void sample_shapes(const Group& group) {
    constexpr std::array lengths{1, 331, 5003};
    for (std::size_t index = 0; index < collective_count; ++index) {
        for (std::size_t step = 0; step < form_count; ++step) {
            const std::size_t turn = index + step + group.size;
            Trial(group, {nth_collective(index), all_forms[step], lengths[turn % lengths.size()],
                          static_cast<int>(turn), turn % 2 == 0})
                .run();
        }
    }
}

const Case sample("sample", [] { for_each_size(sample_shapes); });
const Case sample_world("sample_world", [] { sample_shapes(Group()); });

// The amount is the bytes in a fragment.
const Case last_fragment("last_fragment", 512 * KiB, [](int fragment_bytes) {
    const Group group;
    const int words = 3 * fragment_bytes / static_cast<int>(sizeof(Word)) + 1;
    for (std::size_t index = 0; index < collective_count; ++index) {
        try_shape(group, {nth_collective(index), all_forms[index % form_count], words,
                          static_cast<int>(index), index % 2 == 0});
    }
});

// Lengths around each power of two, where protocols and algorithms change. The amount is the most
// words.
const Case protocol_edges("protocol_edges", 1 << 18, [](int most) {
    const Group group(Neighbourhood::none);
    for (int power = 2; power <= most; power *= 2) {
        for (const int words : {power - 1, power, power + 1}) {
            for (const Collective collective : {Collective::allreduce, Collective::bcast}) {
                Trial(group, {collective, Form::blocking, words, words}).run();
            }
        }
    }
    // From 6 MiB, results are stored past the cache.
    for (const Collective collective : {Collective::allreduce, Collective::allgather})
        Trial(group, {collective, Form::blocking, 6 * most + 1, 1}).run();
});

const Case neighbourhoods("neighbourhoods", [] {
    for_each_size([](const Group& part) {
        for (const Neighbourhood neighbourhood : {Neighbourhood::torus, Neighbourhood::grid,
                                                  Neighbourhood::star, Neighbourhood::directed}) {
            const Group group(neighbourhood, part.comm);
            for (auto index = static_cast<std::size_t>(Collective::neighbor_allgather);
                 index < collective_count; ++index) {
                for (const Form form : all_forms) {
                    try_shape(group, {nth_collective(index), form, 3});
                    try_shape(group, {nth_collective(index), form, 4001});
                }
            }
        }
    });
});

// A barrier moves no data, so its test is that nobody leaves before the last rank has entered.
const Case barrier_holds("barrier_holds", [] {
    for_each_size([](const Group& group) {
        for (int late = 0; late < group.size && group.size > 1; ++late) {
            for (const Form form : all_forms) {
                if (group.rank == late) pause_for(1000);
                double last_entered = now();
                barrier.run(form, group.comm);
                const double left = now();
                bcast(&last_entered, 1, MPI_DOUBLE, late, group.comm);
                expect(left >= last_entered,
                       cat("left ", name_of(Collective::barrier, form), " of ", group.size,
                           " before rank ", late, " entered"));
            }
        }
    });
});

// On MPI's own communicators, where a one-rank call has no other component to go to.
const Case predefined_communicators("predefined_communicators", [] {
    int sum = world_rank();
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    expect(sum == world_rank(), cat("the sum over MPI_COMM_SELF is ", sum));
    allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect(2 * sum == world_size() * (world_size() - 1), cat("the sum of the ranks is ", sum));
});

// Open MPI makes communicators and calls collectives of its own for a window.
const Case window("window", [] {
    int* slot = nullptr;
    MPI_Win shared = MPI_WIN_NULL;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &slot, &shared);
    const int rank = world_rank();
    MPI_Win_fence(0, shared);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % world_size(), 0, 1, MPI_INT, shared);
    MPI_Win_fence(0, shared);
    expect((*slot + 1) % world_size() == rank, cat("the window holds ", *slot));
    MPI_Win_free(&shared);
});

// These calls are not counted: the component below makes them.
const Case intercommunicator("intercommunicator", [] {
    const int side = world_rank() % 2;
    MPI_Comm local = MPI_COMM_NULL;
    MPI_Comm inter = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, side, 0, &local);
    MPI_Intercomm_create(local, 0, MPI_COMM_WORLD, 1 - side, 7, &inter);
    int other_side = 0;
    for (int rank = 1 - side; rank < world_size(); rank += 2) other_side += rank + 1;
    for (const Form form : all_forms) {
        const int own = world_rank() + 1;
        int sum = 0;
        MPI_Request request = MPI_REQUEST_NULL;
        allreduce.issue(form, &request, &own, &sum, 1, MPI_INT, MPI_SUM, inter);
        if (form == Form::persistent) MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (form == Form::persistent) MPI_Request_free(&request);
        expect(sum == other_side, cat("the other side sums to ", sum, ", not ", other_side));
    }
    MPI_Barrier(inter);

    MPI_Comm merged = MPI_COMM_NULL;
    MPI_Intercomm_merge(inter, side, &merged);
    sample_shapes(Group(Neighbourhood::directed, merged));
    for (MPI_Comm* comm : {&merged, &inter, &local}) MPI_Comm_free(comm);
});

}  // namespace
}  // namespace qpchain::mpi_test

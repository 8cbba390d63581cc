// What programs do and stock Open MPI lets them, though MPI forbids it or few expect it.
#include <sys/mman.h>

#include <cfenv>
#include <numeric>
#include <vector>

#include "test/mpi/harness.hpp"
#include "test/mpi/trial.hpp"

namespace qpchain::mpi_test {
namespace {

// Any collective, on blocks of `count` integers that lie side by side.
class EvenCall {
public:
    EvenCall(const Group& group, Collective collective, Form form, int count)
        : group_(group), collective_(collective), form_(form), count_(count) {
        for (int block = 0; block < most_blocks(); ++block) {
            counts_.push_back(count);
            offsets_.push_back(block * count);
            byte_offsets_.push_back(block * count * 4);
            wide_offsets_.push_back(byte_offsets_.back());
            types_.push_back(MPI_INT);
        }
    }

    int most_blocks() const { return group_.size + 4; }

    int operator()(const void* from, void* to) const {
        using C = Collective;
        const auto call = [this](const auto& forms, auto... arguments) {
            return forms.run(form_, arguments..., group_.comm);
        };
        const auto sum = [&](const auto& forms, auto count, auto... root) {
            return call(forms, from, to, count, MPI_INT, MPI_SUM, root...);
        };
        const auto even = [&](const auto& forms, auto... root) {
            return call(forms, from, count_, MPI_INT, to, count_, MPI_INT, root...);
        };
        const int* counts = counts_.data();
        const int* offsets = offsets_.data();
        const auto gathering = [&](const auto& forms, auto... root) {
            return call(forms, from, count_, MPI_INT, to, counts, offsets, MPI_INT, root...);
        };
        const auto uneven = [&](const auto& forms, const auto* at, auto type) {
            return call(forms, from, counts, at, type, to, counts, at, type);
        };
        switch (collective_) {
            case C::barrier: return call(barrier);
            case C::bcast: return call(bcast, to, count_, MPI_INT, 0);
            case C::reduce: return sum(reduce, count_, 0);
            case C::allreduce: return sum(allreduce, count_);
            case C::scan: return sum(scan, count_);
            case C::exscan: return sum(exscan, count_);
            case C::reduce_scatter: return sum(reduce_scatter, counts);
            case C::reduce_scatter_block: return sum(reduce_scatter_block, count_);
            case C::gather: return even(gather, 0);
            case C::scatter: return even(scatter, 0);
            case C::allgather: return even(allgather);
            case C::alltoall: return even(alltoall);
            case C::neighbor_allgather: return even(neighbor_allgather);
            case C::neighbor_alltoall: return even(neighbor_alltoall);
            case C::gatherv: return gathering(gatherv, 0);
            case C::allgatherv: return gathering(allgatherv);
            case C::neighbor_allgatherv: return gathering(neighbor_allgatherv);
            case C::scatterv:
                return call(scatterv, from, counts, offsets, MPI_INT, to, count_, MPI_INT, 0);
            case C::alltoallv: return uneven(alltoallv, offsets, MPI_INT);
            case C::neighbor_alltoallv: return uneven(neighbor_alltoallv, offsets, MPI_INT);
            case C::alltoallw: return uneven(alltoallw, byte_offsets_.data(), types_.data());
            case C::neighbor_alltoallw:
                return uneven(neighbor_alltoallw, wide_offsets_.data(), types_.data());
        }
        return MPI_ERR_ARG;
    }

private:
    const Group& group_;
    Collective collective_;
    Form form_;
    int count_;
    std::vector<int> counts_;
    std::vector<int> offsets_;
    std::vector<int> byte_offsets_;
    std::vector<MPI_Aint> wide_offsets_;
    std::vector<MPI_Datatype> types_;
};

// The same call from a copy of the input says what is right, and leaves its plan in the cache.
void overlap(const Group& group, Collective collective, Form form, int count, int shift) {
    const EvenCall call(group, collective, form, count);
    std::vector<int> memory(static_cast<std::size_t>(count) * (call.most_blocks() + 2));
    std::iota(memory.begin(), memory.end(), 1'000'000 * (group.rank + 1));
    const std::vector<int> input = memory;
    std::vector<int> wanted = memory;
    for (int repeat = 0; repeat < 2; ++repeat) call(&input[count], &wanted[count + shift]);
    pause_sometimes(2);
    call(&memory[count], &memory[count + shift]);
    expect(memory == wanted,
           cat(name_of(collective, form), " of ", count, " with its output ", shift, " further"));
}

const Case overlapping_buffers("overlapping_buffers", [] {
    const Group group;
    for (std::size_t index = 2; index < collective_count; ++index) {
        for (const Form form : all_forms) {
            for (const int count : {2, 30'000}) {
                for (const int shift : {1, 1 - count})
                    overlap(group, nth_collective(index), form, count, shift);
            }
        }
    }
    // Open MPI refuses equal pointers in other calls.
    for (const Collective collective : {Collective::allreduce, Collective::scan, Collective::exscan,
                                        Collective::allgather, Collective::alltoallv}) {
        for (const Form form : all_forms) overlap(group, collective, form, 1, 0);
    }
    for (int call = 0; call < 40; ++call) {
        int sum = group.rank + call;
        pause_sometimes(3);
        allreduce(&sum, &sum, 1, MPI_INT, MPI_SUM, group.comm);
        expect(sum == group.size * (group.size - 1) / 2 + group.size * call, cat("a sum of ", sum));
    }
});

// Blocks of the two buffers take turns in one array. That is legal, and needs no copy.
const Case interleaved_buffers("interleaved_buffers", [] {
    const Group group(Neighbourhood::none);
    constexpr int count = 1 << 20;
    std::vector<int> memory(std::size_t{2} * count * group.size);
    const std::vector<int> counts(group.size, count);
    std::vector<int> sent;
    std::vector<int> received;
    for (int rank = 0; rank < group.size; ++rank) {
        sent.push_back(2 * rank * count);
        received.push_back(sent.back() + count);
        std::fill_n(&memory[sent.back()], count, 100 * group.rank + rank);
    }
    for (int call = 0; call < 3; ++call) {
        const MemoryWatch watch;
        MPI_Request request =
            alltoallv.start(memory.data(), counts.data(), sent.data(), MPI_INT, memory.data(),
                            counts.data(), received.data(), MPI_INT, group.comm);
        // The first call connects.
        if (call > 0) watch.expect_growth_under(sizeof(int) * count, "starting the call");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (int rank = 0; rank < group.size; ++rank) {
        expect(memory[received[rank] + count - 1] == 100 * rank + group.rank,
               cat("the block from rank ", rank, " is wrong"));
    }
});

// Trial passes null where MPI ignores an argument. These are the other values that programs pass.
const Case ignored_arguments("ignored_arguments", [] {
    const Group group(Neighbourhood::none);
    void* const forbidden = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const auto* no_array = static_cast<const int*>(forbidden);
    const bool is_root = group.rank == 0;
    const std::vector<int> ones(group.size, 1);
    std::vector<int> ranks(group.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    int own = 0;
    for (const Form form : all_forms) {
        for (void* unused : {MPI_IN_PLACE, forbidden, static_cast<void*>(&own)}) {
            own = group.rank + 1;
            reduce.run(form, is_root ? MPI_IN_PLACE : &own, is_root ? &own : unused, 1, MPI_INT,
                       MPI_SUM, 0, group.comm);
            expect(own == (is_root ? group.size * (group.size + 1) / 2 : group.rank + 1),
                   cat("reduce left ", own));

            own = group.rank;
            std::vector<int> all(group.size);
            void* at_root = is_root ? all.data() : unused;
            const int* counts = is_root ? ones.data() : no_array;
            const int* offsets = is_root ? ranks.data() : no_array;
            gatherv.run(form, &own, 1, MPI_INT, at_root, counts, offsets, MPI_INT, 0, group.comm);
            expect(!is_root || all == ranks, "gatherv is wrong");
            own = -1;
            scatterv.run(form, at_root, counts, offsets, MPI_INT, &own, 1, MPI_INT, 0, group.comm);
            expect(own == group.rank, cat("scatterv gave ", own));
            all.assign(all.size(), -1);
            gather.run(form, &own, 1, MPI_INT, at_root, 1, MPI_INT, 0, group.comm);
            own = -1;
            scatter.run(form, at_root, 1, MPI_INT, &own, 1, MPI_INT, 0, group.comm);
            expect(own == group.rank, cat("gather and scatter gave ", own));

            int before = -1;
            exscan.run(form, ones.data(), is_root ? unused : &before, 1, MPI_INT, MPI_SUM,
                       group.comm);
            expect(is_root || before == group.rank, cat("exscan gave ", before));
        }
    }
    munmap(forbidden, 1);
});

// One rank in turn passes another size. Whatever the call returns, it returns on every rank, and
// the next call is right.
const Case calls_after_errors("calls_after_errors", [] {
    const Group group;
    MPI_Comm_set_name(group.comm, "erring");
    MPI_Comm_set_errhandler(group.comm, MPI_ERRORS_RETURN);
    int turn = 0;
    for (std::size_t index = 1; index < collective_count; ++index) {
        const Collective collective = nth_collective(index);
        for (const Form form : all_forms) {
            for (const auto& [usual, odd] : {std::pair{2, 3}, {2, 40'000}, {40'000, 1}}) {
                const int count = group.rank == ++turn % group.size ? odd : usual;
                const EvenCall call(group, collective, form, count);
                std::vector<int> in(static_cast<std::size_t>(count) * call.most_blocks());
                std::vector<int> out(in.size());
                call(in.data(), out.data());
                Trial(group, {collective, form, 4, turn}).run();
            }
        }
    }
});

// The root's own two sizes differ, which it finds before it has sent anything.
const Case contradictory_root("contradictory_root", [] {
    const Group group(Neighbourhood::none);
    MPI_Comm_set_name(group.comm, "contradictory");
    MPI_Comm_set_errhandler(group.comm, MPI_ERRORS_RETURN);
    for (const Form form : all_forms) {
        for (const int count : {1, 50'000}) {
            std::vector<int> all(static_cast<std::size_t>(count) * 10 * group.size);
            std::vector<int> own(static_cast<std::size_t>(count) * 10);
            const int room = static_cast<int>(own.size());
            expect(scatter.attempt(form, all.data(), count, MPI_INT, own.data(), room, MPI_INT, 0,
                                   group.comm) != MPI_SUCCESS,
                   "a scatter succeeded");
            Trial(group, {Collective::scatter, form, count}).run();
            const int error = gather.attempt(form, own.data(), room, MPI_INT, all.data(), count,
                                             MPI_INT, 0, group.comm);
            expect(error != MPI_SUCCESS || group.rank != 0, "a gather succeeded");
            Trial(group, {Collective::gather, form, count}).run();
        }
    }
});

// For two ranks with progress threads. Rank 0 stays out of MPI, so its thread does the sum.
const Case rounding_modes("rounding_modes", [] {
    const double own = world_rank() == 0 ? 1 : 0x1p-60;
    int round = 0;
    for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
        for (const std::size_t count : {1, 100'000}) {
            const std::vector<double> input(count, own);
            std::vector<double> sums(count);
            const auto length = static_cast<int>(count);
            allreduce(input.data(), sums.data(), length, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            sums.assign(count, 0);
            const std::string started = cat("started.", ++round);
            if (world_rank() == 1) await_event(started);
            std::fesetround(mode);
            MPI_Request request = allreduce.start(input.data(), sums.data(), length, MPI_DOUBLE,
                                                  MPI_SUM, MPI_COMM_WORLD);
            // The mode at the start is the one that counts.
            std::fesetround(FE_DOWNWARD);
            const volatile double& last = sums.back();
            if (world_rank() == 0) {
                raise_event(started);
                expect(eventually([&] { return last != 0; }), "the thread did not do the sum");
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            expect(std::fegetround() == FE_DOWNWARD, "the caller's mode has changed");
            std::fesetround(FE_TONEAREST);
            expect(sums == std::vector(count, mode == FE_UPWARD ? 1 + 0x1p-52 : 1.0),
                   cat("round ", round, " was rounded the wrong way"));
        }
    }
});

// Ranks progress by different amounts between the calls, so each issues the duplicates' own
// allreduces in another order. The application's buffers lie as those do.
const Case idup_beside_own_calls("idup_beside_own_calls", 30, [](int rounds) {
    const Group group(Neighbourhood::none);
    for (int round = 0; round < rounds; ++round) {
        std::array<MPI_Comm, 2> copies{};
        std::array<std::array<int, 2>, 2> maxima{};
        std::array<std::array<int, 2>, 2> minima{};
        std::vector<MPI_Request> requests;
        for (std::size_t i = 0; i < copies.size(); ++i) {
            MPI_Comm_idup(group.comm, &copies[i], &requests.emplace_back());
            int done = 0;
            for (auto tests = mix(mix(round, group.rank), i) % 3 * 50; tests > 0; --tests)
                MPI_Request_get_status(requests.back(), &done, MPI_STATUS_IGNORE);
            maxima[i][1] = minima[i][0] = 1000 + group.rank;
            requests.push_back(
                allreduce.start(&maxima[i][1], maxima[i].data(), 1, MPI_INT, MPI_MAX, group.comm));
            requests.push_back(
                allreduce.start(minima[i].data(), &minima[i][1], 1, MPI_INT, MPI_MIN, group.comm));
        }
        MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
        for (std::size_t i = 0; i < copies.size(); ++i) {
            expect(maxima[i][0] == 999 + group.size && minima[i][1] == 1000,
                   cat("a maximum of ", maxima[i][0], " and a minimum of ", minima[i][1]));
            // Point-to-point shows whether the ranks mean the same duplicate.
            int which = static_cast<int>(i);
            MPI_Sendrecv_replace(&which, 1, MPI_INT, (group.rank + 1) % group.size, 0,
                                 MPI_ANY_SOURCE, 0, copies[i], MPI_STATUS_IGNORE);
            expect(which == static_cast<int>(i), "the duplicates are mixed up");
            barrier(copies[i]);
            MPI_Comm_free(&copies[i]);
        }
    }
});

// MPI_Comm_create_group copies attributes as a dup does, but on some ranks only, or at other times.
const Case idup_beside_groups("idup_beside_groups", [] {
    const Group group(Neighbourhood::none);
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Comm_group(group.comm, &all);
    MPI_Comm own = MPI_COMM_NULL;
    MPI_Group self = MPI_GROUP_NULL;
    MPI_Group_incl(all, 1, &group.rank, &self);
    if (group.rank == 0) MPI_Comm_create_group(group.comm, self, 0, &own);
    std::array<MPI_Comm, 2> made{};
    MPI_Request request = MPI_REQUEST_NULL;
    if (group.rank % 2 == 0) MPI_Comm_create_group(group.comm, all, 0, made.data());
    MPI_Comm_idup(group.comm, &made[1], &request);
    if (group.rank % 2 == 1) MPI_Comm_create_group(group.comm, all, 0, made.data());
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (MPI_Comm& comm : made) {
        int ranks = 1;
        allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, comm);
        expect(ranks == group.size, cat(ranks, " ranks took part"));
        MPI_Comm_free(&comm);
    }
    if (group.rank == 0) MPI_Comm_free(&own);
    MPI_Group_free(&self);
    MPI_Group_free(&all);
});

std::string own_info_keys(MPI_Comm comm) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Comm_get_info(comm, &info);
    int count = 0;
    MPI_Info_get_nkeys(info, &count);
    std::string keys;
    for (int index = 0; index < count; ++index) {
        std::array<char, MPI_MAX_INFO_KEY + 1> key{};
        MPI_Info_get_nthkey(info, index, key.data());
        if (std::string_view(key.data()).find("qpchain") != std::string::npos) keys += key.data();
    }
    MPI_Info_free(&info);
    return keys;
}

const Case info_keys("info_keys", [] {
    const Group group(Neighbourhood::none);
    for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF, group.comm})
        expect(own_info_keys(comm).empty(), "the info has " + own_info_keys(comm));
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "qpchain_reproducible", "false");
    MPI_Comm copy = MPI_COMM_NULL;
    MPI_Comm_dup_with_info(group.comm, info, &copy);
    MPI_Comm_set_info(group.comm, info);
    for (MPI_Comm comm : {copy, group.comm})
        expect(own_info_keys(comm) == "qpchain_reproducible", "a key that was set is missing");
    MPI_Comm_free(&copy);
    MPI_Info_free(&info);
});

}  // namespace
}  // namespace qpchain::mpi_test
